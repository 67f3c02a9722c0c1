"""Matrix products and convolutions in any type: packs the weights, adapts the image and adds the kernel."""

import math
from typing import Any

from acl_ops.activation import IDENTITY, Activation, ActivationInfo, Clamp
from acl_ops.fixed_point import OutputStage, finish_activation, output_stage, requantize
from acl_ops.formula import (
    Array,
    Formula,
    Index,
    Kind,
    Value,
    Variable,
    loop,
    select,
    specialised,
    sum_of,
    unravel,
    when,
    within,
)
from acl_ops.formula.tracing import Total
from acl_ops.kernels import Contraction, Plain, Window
from acl_ops.memory import Lifetime
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.tensor_info import DataType, Shape, ceil_div, round_up, with_rank
from acl_ops.view import View, merge_axes

POINTWISE = Window()
BYTES_PER_WORD = 4


def contract(
    plan: Plan,
    a: View,
    b: View,
    c: View | None,
    dst: View,
    window: Window = POINTWISE,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: ActivationInfo = IDENTITY,
    constant: bool = True,
    indirect: bool = False,
    fast_math: bool = False,
) -> None:
    """dst = activation(alpha · Σ a·b + beta · c), over the window's taps and the channels.

    `a` is (groups, N, H, W, channels) and `dst` (groups, N, H, W, columns); leading axes may be left out.
    `b` is (groups, window height, window width, channels, columns), or (groups, channels, columns) for a 1x1
    window. If it is `constant`, it is packed once. `c` broadcasts to `dst`.

    With integer operands there is no alpha or beta, `c` has one S32 for each group and column, and `dst` is
    requantised unless it is S32. Under `fast_math`, F16 is summed in F16 by a device that can.
    """
    a, dst = a.with_rank(5), dst.with_rank(5)
    b = b if len(b.shape) == 5 else b.with_rank(3).split(1, 1, 1, b.shape[-2])
    c = c and c.broadcast(dst.shape)
    if window == POINTWISE and a.shape[1:4] == dst.shape[1:4]:
        a, dst, *addends = _with_longest_rows(a, dst, *[c] if c else [])
        c = next(iter(addends), None)
    product = Product(plan, window, dst.shape, indirect, constant)
    if a.dtype.storage.kind != "f" and a.dtype != DataType.BF16:
        return _contract_integers(product, a, b, c, dst, activation)
    is_native = fast_math and a.dtype == b.dtype == DataType.F16 and plan.device.has_half_arithmetic
    dtype = DataType.F16 if is_native else DataType.F32
    if a.dtype != dtype or not _can_be_read_in_place(a):
        given, a = a, plan.scratch("widened", a.shape, dtype)
        copy(plan, given, a)
    applied = activation.resolved()
    is_plain = (
        isinstance(applied, Clamp) and alpha == 1 and (c is None or beta == 1) and dtype == DataType.F32
    )
    is_plain &= all(view.dtype == DataType.F32 and _has_adjacent_columns(view) for view in (dst, c or dst))
    arguments = (
        c or dst,
        dst,
        c is not None,
        float(alpha),
        float(beta),
        applied,
    )  # one kernel, with c or without
    plain = Plain(c, dst, applied) if is_plain else None  # type: ignore[arg-type]
    product.add(a, product.packed(b, dtype), scale_and_activate, *arguments, plain=plain)


def _with_longest_rows(*images: View) -> list[View]:
    pixels, *steps = merge_axes(images[0].shape[1:4], *[image.strides[1:4] for image in images])
    return [
        image.restrided(
            (image.shape[0], *with_rank(pixels, 3), image.shape[4]),
            (image.strides[0], *with_rank(own, 3, 0), image.strides[4]),
        )
        for image, own in zip(images, steps, strict=True)
    ]


def _contract_integers(
    product: "Product", a: View, b: View, c: View | None, dst: View, activation: ActivationInfo
) -> None:
    plan, (groups, *_, columns) = product.plan, dst.shape
    stage = output_stage(plan, a, b, dst, groups, columns, activation)
    biases = c and c.sliced(1, 0, 1).permuted(1, 0, 4)
    is_compact = math.prod(_padded_shape(a, product.window, dst)[2:4]) <= 4 * math.prod(a.shape[2:4]) + 1024
    if (byte := plan.device.dot_product_type) and a.dtype.size == b.dtype.size == 1 and is_compact:
        _contract_bytes(product, a, b, biases, dst, stage, byte)
    else:
        widened = plan.scratch("widened", a.shape, DataType.S32)
        plan.map(subtract, a.as_integers(), widened, a.zero_point)
        if biases:
            with plan.preparing(product.constant):
                copy(plan, biases, stage.addends)
        packed = product.packed(b.as_integers(), DataType.S32, b.zero_point)
        product.add(widened, packed, requantize, dst.as_integers(), stage)
    finish_activation(plan, dst, activation)


def _contract_bytes(
    product: "Product", a: View, b: View, biases: View | None, dst: View, stage: OutputStage, byte: DataType
) -> None:
    """Dot-product instructions multiply `byte` by S8, with no room for offsets. So those come off after:

    Σ (a - za)(b - zb) = Σ a·b - zb Σ a - za Σ (b - zb)
    """
    plan, a, b = product.plan, a.as_integers(), b.as_integers()
    b_shift = b.dtype.limits[0] - DataType.S8.limits[0]
    za, zb = a.zero_point - a.dtype.limits[0] + byte.limits[0], b.zero_point - b_shift
    if a.shape[4] % BYTES_PER_WORD and a.shape[0] == product.window.dilation_x == 1 < product.window.width:
        a, b = _with_joined_taps(product, a, b, dst, byte)
    else:
        a = _padded_bytes(product, a, _padded_shape(a, product.window, dst), byte)
    with plan.preparing(product.constant):
        terms = math.prod(b.shape[1:4])
        shape = stage.addends.shape[1:]
        plan.launch(column_offsets, shape, b, biases, stage.addends, za, b.zero_point, rounds=terms)
    packed = product.packed(b, DataType.S32, b_shift, BYTES_PER_WORD)
    if not zb:
        return product.add(a, packed, requantize, dst.as_integers(), stage)
    summing = Product(plan, product.window, (*dst.shape[:4], 1))
    minus_one = plan.constant("ones", (1,), DataType.S8, lambda: -1).broadcast((*b.shape[:4], 1))
    row_sums = plan.scratch("row_sums", summing.shape, DataType.S32)
    ones = summing.packed(minus_one, DataType.S32, 0, BYTES_PER_WORD)
    summing.add(a, ones, store, row_sums)
    arguments = row_sums.broadcast(dst.shape), zb, dst.as_integers(), stage
    product.add(a, packed, requantize_with_rows, *arguments)


def _padded_bytes(product: "Product", a: View, shape: Shape, byte: DataType) -> View:
    """`a` as `byte`, with its zero point in the padding, which the product's window then no longer has."""
    plan, window, shift = product.plan, product.window, a.dtype.limits[0] - byte.limits[0]
    if not (shift or window.top or window.left) and shape == a.shape and _can_be_read_in_place(a):
        return a
    padded = plan.scratch("bytes", shape, byte)
    inside = padded.sliced(4, 0, a.shape[4])
    for axis, before in ((2, window.top), (3, window.left)):
        start, end = (min(max(0, edge), shape[axis]) for edge in (before, before + a.shape[axis]))
        inside, a = inside.sliced(axis, start, end - start), a.sliced(axis, start - before, end - start)
    if inside.shape != shape:
        plan.map(fill, padded, a.zero_point - shift)
    if all(inside.shape):
        plan.map(subtract, a, inside, shift)
    product.window = window._replace(top=0, left=0)
    return padded


def _with_joined_taps(product: "Product", a: View, b: View, dst: View, byte: DataType) -> tuple[View, View]:
    """Few channels would leave words part empty, so each row of the window becomes one tap."""
    plan, taps, (*outer, width, _) = product.plan, product.window.width, _padded_shape(a, product.window, dst)
    a = _padded_bytes(product, a, (*outer, width + BYTES_PER_WORD - 1, a.shape[4]), byte)
    product.window, channels = product.window._replace(width=1), taps * a.shape[4]
    with plan.preparing(product.constant):
        joined = plan.scratch("joined", b.shape, b.dtype, Lifetime.PREPARE if product.constant else None)
        joined = joined._replace(quantization=b.quantization)
        copy(plan, b, joined)
    return (
        a.restrided((*outer, width - taps + 1, round_up(channels, BYTES_PER_WORD)), a.strides),
        joined.restrided((*b.shape[:2], 1, channels, b.shape[4]), joined.strides),
    )


def _padded_shape(a: View, window: Window, dst: View) -> Shape:
    """Of all that the windows span, in whole words."""
    rows = (dst.shape[2] - 1) * window.stride_y + (window.height - 1) * window.dilation_y + 1
    columns = (dst.shape[3] - 1) * window.stride_x + (window.width - 1) * window.dilation_x + 1
    return (
        *a.shape[:2],
        max(rows, a.shape[2]),
        max(columns, a.shape[3]),
        round_up(a.shape[4], BYTES_PER_WORD),
    )


def _can_be_read_in_place(a: View) -> bool:
    return min(a.strides) >= 0 and _has_adjacent_columns(a)


def _has_adjacent_columns(view: View) -> bool:
    return view.strides[4] == 1 or view.shape[4] == 1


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


def fill(at: Index, dst: Array, value: Value) -> None:
    dst[at] = value


def subtract(at: Index, src: Array, dst: Array, offset: Value) -> None:
    dst[at] = src[at] - offset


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


def column_offsets(at: Index, b: Array, biases: Array | None, addends: Array, za: Value, zb: Value) -> None:
    group, column = at
    total = Variable(0)
    for ky in loop(b.shape[1]):
        for kx in loop(b.shape[2]):
            total += sum_of(b.shape[3], lambda channel: b[group, ky, kx, channel, column] - zb, 0)  # noqa: B023
    addends[0, group, column] = (biases[0, group, column] if biases else 0) - za * total


def scale_and_activate(
    at: Index,
    sums: Array,
    c: Array,
    dst: Array,
    has_c: Value,
    alpha: Value,
    beta: Value,
    activation: Activation,
) -> None:
    total = Variable(alpha * sums[at])
    with when(has_c):
        total += beta * c[at]
    dst[at] = activation(total.now())


def store(at: Index, sums: Array, dst: Array) -> None:
    dst[at] = sums[at]


def join_shares(at: Index, shares: Array, finish: Any, *arguments: Any) -> None:
    zero = 0 if shares.kind is Kind.INT else 0.0
    finish(at, Total(sum_of(shares.shape[0], lambda share: shares[share, *at], zero)), *arguments)


@specialised(vectors=2)
def requantize_with_rows(
    at: Index, sums: Array, negated_rows: Array, zb: Value, dst: Array, stage: OutputStage
) -> None:
    dst[at] = stage(sums[at] + zb * negated_rows[at], at[0], at[-1])
