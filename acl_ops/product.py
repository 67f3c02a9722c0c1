"""Packs a contraction's weights for the device, and adds its kernel to a plan."""

import math
from typing import Any

from acl_ops.formula import (
    Array,
    Formula,
    Index,
    Kind,
    Value,
    select,
    sum_of,
    unravel,
    within,
)
from acl_ops.formula.tracing import Total
from acl_ops.kernels import Contraction, Plain, Window
from acl_ops.plan import Plan
from acl_ops.tensor_info import DataType, Shape, ceil_div
from acl_ops.view import View


class Product:
    """The part of a contraction that does not depend on the types."""

    def __init__(
        self, plan: Plan, window: Window, shape: Shape, indirect: bool = False, constant: bool = True
    ) -> None:
        self.plan, self.window, self.shape = plan, window, shape
        self.indirect, self.constant = indirect, constant

    def packed(self, b: View, dtype: DataType, offset: int = 0, per_word: int = 1) -> View:
        groups, height, width, channels, columns = b.shape
        lanes = self.plan.device.panel_width(columns, dtype)
        shape = (groups, ceil_div(columns, lanes), height * width, ceil_div(channels, per_word), lanes)
        with self.plan.preparing(self.constant):
            packed = self.plan.scratch("packed", shape, dtype)
            by_tap = packed.split(2, height, width)
            self.plan.launch(pack, by_tap.shape, b, by_tap, offset, per_word=per_word)
        return packed

    def add(self, a: View, packed: View, finish: Any, *arguments: Any, plain: Plain | None = None) -> None:
        plan, (groups, *rest) = self.plan, self.shape
        table = self._indirection(a) if self.indirect else None
        shares = plan.device.shares(self.shape, math.prod(packed.shape[2:4]), self.indirect)
        if shares == 1:
            whole = Formula(finish, self.shape, (None, *arguments))
            return plan.add(Contraction(a, packed, self.window, 1, table, whole, plain))
        parts = plan.scratch(
            "shares", (shares * groups, *rest), DataType.S32 if a.dtype == DataType.S32 else DataType.F32
        )
        plan.add(
            Contraction(a, packed, self.window, shares, table, Formula(store, parts.shape, (None, parts)))
        )
        plan.launch(
            join_shares, self.shape, parts.split(0, shares, groups), finish, *arguments, rounds=shares
        )

    def _indirection(self, a: View) -> View:
        plan, window, rows = self.plan, self.window, self.plan.device.tile_rows
        shape = (ceil_div(math.prod(self.shape[1:4]), rows), window.height, window.width, rows)
        with plan.preparing():
            table = plan.scratch("indirection", shape, DataType.S32)
            plan.launch(locate_taps, shape, table, a.shape[1:4], a.strides[1:4], self.shape[1:4], window)
        return table


def can_be_read_in_place(a: View) -> bool:
    return min(a.strides) >= 0 and has_adjacent_columns(a)


def has_adjacent_columns(view: View) -> bool:
    return view.strides[4] == 1 or view.shape[4] == 1


def pack(at: Index, b: Array, packed: Array, offset: Value, *, per_word: int) -> None:
    group, panel, ky, kx, word, lane = at
    column = panel * packed.shape[5] + lane

    def weight(channel: Value) -> Value:
        inside = (column < b.shape[4]) & (channel < b.shape[3])
        return b.get((group, ky, kx, channel, column), inside, offset) - offset

    if per_word == 1:
        packed[at] = weight(word)
    else:
        packed[at] = sum((weight(per_word * word + n) & 0xFF) << 8 * n for n in range(per_word))


def locate_taps(at: Index, table: Array, image: Index, steps: Index, output: Index, window: Any) -> None:
    tile, ky, kx, row = at
    n, y, x = unravel(tile * table.shape[3] + row, output)
    y = y * window.stride_y - window.top + ky * window.dilation_y
    x = x * window.stride_x - window.left + kx * window.dilation_x
    inside = (n < image[0]) & within(y, image[1]) & within(x, image[2])
    table[at] = select(inside, n * steps[0] + y * steps[1] + x * steps[2], -1)


def store(at: Index, sums: Array, dst: Array) -> None:
    dst[at] = sums[at]


def join_shares(at: Index, shares: Array, finish: Any, *arguments: Any) -> None:
    zero = 0 if shares.kind is Kind.INT else 0.0
    finish(at, Total(sum_of(shares.shape[0], lambda share: shares[share, *at], zero)), *arguments)
