"""Copies from view to view, of which data movement is made."""

from typing import Any, NamedTuple

from acl_ops.formula import Array, Index, Value, within
from acl_ops.plan import Plan
from acl_ops.strided import copy_in_blocks
from acl_ops.tensor_info import QUANTIZED, Shape
from acl_ops.view import View, in_memory_order, merge_axes


class Bound(NamedTuple):
    """Holds at an index where 0 <= start + index · steps < limit."""

    start: int
    steps: Shape
    limit: int


def copy(plan: Plan, src: View, dst: View) -> None:
    """Broadcasts. Bits move unchanged, unless real numbers must be converted to another type or scale."""
    src, dst = _operands(src.broadcast(dst.shape), dst)
    may_convert_in_place = dst.dtype.size == src.dtype.size and _meaning(src) != _meaning(dst)
    if plan.device.backend == "cpu" and not may_convert_in_place:  # blocks write some elements twice
        shape, src_steps, dst_steps = merge_axes(*in_memory_order(dst, dst.shape, src.strides, dst.strides))
        copy_in_blocks(plan, src.restrided(shape, src_steps), dst.restrided(shape, dst_steps))
    else:
        plan.map(_copy, src, dst)


def reshape(plan: Plan, src: View, dst: View) -> None:
    """As `copy` for views of one size, whose elements pair up in order."""
    if (flat := _flat(src)) is not None:
        copy(plan, flat.split(0, *dst.shape), dst)
    elif (flat := _flat(dst)) is not None:
        copy(plan, src, flat.split(0, *src.shape))
    else:
        copy(plan, src, dense := plan.scratch_like("dense", src.shape, src))
        reshape(plan, dense, dst)


def _flat(view: View) -> View | None:
    shape, strides = merge_axes(view.shape, view.strides)
    return view.restrided(shape, strides) if len(shape) == 1 else None


def fill(plan: Plan, dst: View, bits: int) -> None:
    assign(plan, dst.as_bits(), bits)


def assign(plan: Plan, dst: View, number: float) -> None:
    plan.map(_assign, dst, number)


def _assign(at: Index, dst: Array, number: Value) -> None:
    dst[at] = number


def copy_within(plan: Plan, src: View, dst: View, bounds: tuple[Bound, ...]) -> None:
    """As `copy` for views of one shape. Where a bound fails `src` is not read, and `dst` gets a real 0."""
    src, moved = _operands(src, dst)
    zero = dst.zero_point if moved.dtype != dst.dtype and dst.dtype in QUANTIZED else 0
    shape, src_steps, dst_steps, *steps = plan.merged(
        dst.shape, src.strides, dst.strides, *[bound.steps for bound in bounds]
    )
    bounds = tuple([bound._replace(steps=own) for bound, own in zip(bounds, steps, strict=True)])
    plan.launch(
        _copy_within, shape, src.restrided(shape, src_steps), moved.restrided(shape, dst_steps), bounds, zero
    )


def _operands(src: View, dst: View) -> tuple[View, View]:
    return (src.as_bits(), dst.as_bits()) if _meaning(src) == _meaning(dst) else (src, dst)


def _meaning(view: View) -> object:
    return view.dtype, view.dtype in QUANTIZED and view.quantization


def _copy(at: Index, src: Array, dst: Array) -> None:
    dst[at] = src[at]


def _copy_within(at: Index, src: Array, dst: Array, bounds: tuple[Any, ...], zero: Value) -> None:
    inside: Any = True
    for start, steps, limit in bounds:
        inside &= within(sum((i * step for i, step in zip(at, steps, strict=True)), start), limit)
    dst[at] = src.get(at, inside, zero)
