"""Operators that take their places from a tensor of indices."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from acl_ops.formula import Array, Index, Kind, Value, loop, minimum, select, specialised, sweep, when, within
from acl_ops.movement import Movement, shaped, spliced
from acl_ops.moves import copy, fill
from acl_ops.plan import SHORT_ROW, Plan
from acl_ops.rules import require, require_axis, require_choice, unsupported
from acl_ops.strided import Blocks
from acl_ops.tensor_info import MAX_RANK, QUANTIZED, DataType, Shape, TensorInfo, ceil_div, dense_strides
from acl_ops.view import View

FUNCTIONS = ("update", "add", "sub", "max", "min")
SIGN = -(2**31)
NOWHERE = SIGN  # as an offset
CPU_SEGMENT = 1024


def _require_indices(indices: TensorInfo) -> None:
    require(
        indices.dtype in (DataType.S32, DataType.U32), f"indices: dtype is {indices.dtype}, not S32 or U32"
    )


@dataclass(frozen=True)
class Gather(Movement):
    """Takes the positions `indices` along an axis. One that is out of range gives zero bits."""

    axis: int = 0

    inputs = ("src", "indices")

    def infer(self, src: TensorInfo, indices: TensorInfo) -> TensorInfo:
        _require_indices(indices)
        return shaped(
            src, *spliced(src.shape, require_axis("axis", self.axis, len(src.shape)), *indices.shape)
        )

    def compose(self, plan: Plan, src: View, indices: View, dst: View) -> None:
        axis = self.axis % len(src.shape)
        shape = spliced(src.shape, axis, *indices.shape)
        shape, src_steps, index_steps, dst_steps = plan.merged(
            shape,
            spliced(src.strides, axis, *[0] * len(indices.shape)),
            spliced((0,) * len(src.shape), axis, *indices.strides),
            dst.with_rank(len(shape)).strides,
        )
        src = src.as_bits().restrided((src.shape[axis], *shape), (src.strides[axis], *src_steps))
        indices, dst = (
            indices.as_bits().restrided(shape, index_steps),
            dst.as_bits().restrided(shape, dst_steps),
        )
        *outer, rows, columns = shape
        if plan.device.backend != "cpu":
            plan.launch(_gather, shape, src, indices, dst)
        elif index_steps[-1] == 0:  # one index for a whole row lets it load in vectors
            plan.launch(_gather, shape, src, indices.at(len(shape) - 1, 0), dst)
        else:
            band = 4 if index_steps[-2] == 0 and rows >= 4 else 1
            blocks = (*outer, ceil_div(rows, band), ceil_div(columns, CPU_SEGMENT), 1)
            rounds = band * min(columns, CPU_SEGMENT)
            plan.launch(_gather_elements, blocks, src, indices, dst, rounds=rounds, band=band)


@specialised(1)
def _gather_elements(at: Index, src: Array, indices: Array, dst: Array, band: int) -> None:
    """Each column has its own index, which is checked once for a `band` of rows."""
    *outer, block, segment, _ = at
    rows = [minimum(block * band + n, dst.shape[-2] - 1) for n in range(band)]
    for x in loop(*Blocks(CPU_SEGMENT, dst.shape[-1]).span(segment)):
        position = indices[*outer, rows[0], x]
        with when(inside := within(position, src.shape[0])):
            for y in rows:
                dst[*outer, y, x] = src[position, *outer, y, 0]
        with when(~inside):
            for y in rows:
                dst[*outer, y, x] = 0


@specialised(2)
def _gather(at: Index, src: Array, indices: Array, dst: Array) -> None:
    position = indices[at[: len(indices.shape)]]
    dst[at] = src.get((position, *at), within(position, src.shape[0]))


@dataclass(frozen=True)
class Scatter(Movement):
    """dst is src with `updates` applied at `indices`, in their order. Those out of range are skipped."""

    function: str = "update"
    zero_initialization: bool = False

    inputs = ("src", "updates", "indices")

    def infer(self, src: TensorInfo, updates: TensorInfo, indices: TensorInfo) -> TensorInfo:
        require_choice("function", self.function, FUNCTIONS)
        require(self.function == "add" or not self.zero_initialization, "zero_initialization: only for add")
        _require_indices(indices)
        *batch, depth = indices.shape or (1,)
        require(depth <= len(src.shape), f"indices: {depth} coordinates for {len(src.shape)} axes")
        self.check_output("updates", updates, src.like((*batch, *src.shape[depth:])))
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, updates: View, indices: View, dst: View) -> None:
        if self.function != "update" and dst.dtype in (*QUANTIZED, DataType.BF16):
            unsupported(f"src: {dst.dtype} takes no {self.function}, only update")
        if self.zero_initialization:
            fill(plan, dst, 0)
        else:
            copy(plan, src, dst)
        indices, dst = indices.with_rank(max(1, len(indices.shape))), dst.with_rank(len(src.shape))
        axes, depth = len(indices.shape) - 1, indices.shape[-1]
        updates = updates.with_rank(axes + len(dst.shape) - depth)
        table = _offsets(plan, indices, updates.strides[:axes], dst)
        shape, *steps = plan.merged(dst.shape[depth:], updates.strides[axes:], dst.strides[depth:])
        updates, dst = (
            (view.as_bits() if self.function == "update" else view).restrided((1, *shape), (1, *own))
            for view, own in zip((updates, dst), steps, strict=True)
        )
        # Each element of a slice takes all its updates in turn, so repeated indices cannot race.
        segment = min(shape[-1], CPU_SEGMENT) if plan.device.backend == "cpu" else 1
        count = table.shape[1]
        at_once = min(count, plan.device.limits.terms_per_launch)
        plan.require_launches(ceil_div(count, at_once))
        for first in range(0, count, at_once):
            plan.launch(
                _scatter,
                (*shape[:-1], ceil_div(shape[-1], segment), 1),
                table.sliced(1, first, min(at_once, count - first)),
                updates,
                dst,
                segment,
                SIGN if dst.dtype is DataType.U32 else 0,
                rounds=at_once * segment,
                combine=self.function,
                along=_first if segment == 1 else sweep if segment >= SHORT_ROW else loop,
            )


def _offsets(plan: Plan, indices: View, update_steps: Shape, dst: View) -> View:
    """(2, count): where each slice starts in `dst`, and where in the updates."""
    *batch, depth = indices.shape
    table = plan.scratch("offsets", (2, math.prod(batch)), DataType.S32)
    shape, index_steps, update_steps, table_steps = plan.merged(
        tuple(batch), indices.strides[:-1], update_steps, dense_strides(tuple(batch))
    )
    axes = tuple(zip(dst.shape[:depth], dst.strides[:depth], strict=True))
    plan.launch(
        _locate,
        shape,
        indices.as_bits().restrided((*shape, depth), (*index_steps, indices.strides[-1])),
        table.restrided((2, *shape), (table.strides[0], *table_steps)),
        axes + ((1, 0),) * (MAX_RANK - depth),
        update_steps,
    )
    return table


def _locate(at: Index, indices: Array, table: Array, axes: tuple[Index, ...], update_steps: Index) -> None:
    inside: Any = True
    offset: Any = 0
    for axis, (extent, step) in enumerate(axes):
        position = indices.get((*at, axis), indices.shape[-1] > axis)
        inside &= within(position, extent)
        offset += position * step
    table[0, *at] = select(inside, offset, NOWHERE)
    table[1, *at] = sum(map(operator.mul, at, update_steps))


def _scatter(
    at: Index,
    table: Array,
    updates: Array,
    dst: Array,
    segment: Value,
    sign: Value,
    combine: str,
    along: Callable[..., Iterator[Value]],
) -> None:
    *outer, part, _ = at
    for k in loop(table.shape[1]):
        target, source = table[0, k], table[1, k]
        with when(target != NOWHERE):
            for x in along(*Blocks(segment, dst.shape[-1]).span(part)):
                place, new = (target, *outer, x), updates[source, *outer, x]
                dst[place] = new if combine == "update" else _combined(combine, dst[place], new, sign)


def _first(start: Value, stop: Value) -> Iterator[Value]:
    yield start


def _combined(function: str, old: Value, new: Value, sign: Value) -> Value:
    """Flipping the `sign` bit orders unsigned words."""
    if function in ("add", "sub"):
        return old + new if function == "add" else old - new
    a, b = (old ^ sign, new ^ sign) if old.kind is Kind.INT else (old, new)
    return select(b > a if function == "max" else b < a, new, old)
