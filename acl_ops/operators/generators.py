"""Operators whose outputs depend on an element's place, or on nothing."""

import math
import operator
from dataclasses import dataclass

from acl_ops.activation import require_float32
from acl_ops.definition import Definition
from acl_ops.formula import Array, Index, Value, select
from acl_ops.moves import assign
from acl_ops.plan import Plan
from acl_ops.pointwise import ALL_INTEGERS, ANY, DescribedByDst, apply, output_type
from acl_ops.rules import dimensions, require, require_dtype, require_shape
from acl_ops.tensor_info import FLOATS, MAX_RANK, DataLayout, DataType, Shape, TensorInfo, dense_strides
from acl_ops.view import View

SMALLEST_STEP = 2.0**-126
RANDOM_BITS = 24


def _require_storable(name: str, dtype: DataType, number: float) -> None:
    require_float32(name, number)
    if dtype in ALL_INTEGERS:
        lowest, highest = (0, 2**32 - 1) if dtype == DataType.U32 else dtype.limits
        require(number % 1 == 0 and lowest <= number <= highest, f"{name}: {dtype} does not hold {number}")


def _operand(dst: View, number: float) -> float:
    return int(number) if dst.dtype in ALL_INTEGERS else float(number)


@dataclass(frozen=True)
class Fill(DescribedByDst):
    """dst = value"""

    value: float = 0.0
    shape: Shape | None = None
    dtype: str | None = None

    inputs = ()
    dtypes = ANY

    def infer(self) -> TensorInfo:
        require(self.shape is not None, "shape: missing, and there is no dst")
        dst = TensorInfo(self.shape or (), output_type(self.dtype, ANY))
        require(min(dimensions("dst", dst, MAX_RANK)) > 0, f"shape: {dst.shape} is empty")
        _require_storable("value", dst.dtype, self.value)
        return dst

    def compose(self, plan: Plan, dst: View) -> None:
        assign(plan, dst, _operand(dst, self.value))


@dataclass(frozen=True)
class Range(DescribedByDst):
    """dst = start, start + step and so on, short of end"""

    start: float = 0.0
    end: float = 1.0
    step: float = 1.0
    dtype: str | None = None

    inputs = ()
    dtypes = (*FLOATS, *ALL_INTEGERS)

    def infer(self) -> TensorInfo:
        dtype = output_type(self.dtype, self.dtypes)
        require_float32("start, end and step", self.start, self.end, self.step)
        leads_there = abs(self.step) >= SMALLEST_STEP and (self.end - self.start) / self.step > 0
        require(leads_there, f"step: {self.step} does not lead from {self.start} to {self.end}")
        require(dtype in FLOATS or self.step % 1 == 0, f"step: {self.step} is no integer")
        count = math.ceil((self.end - self.start) / self.step)
        _require_storable("start", dtype, self.start)
        _require_storable("end", dtype, self.start + (count - 1) * self.step)
        return TensorInfo((count,), dtype)

    def compose(self, plan: Plan, dst: View) -> None:
        dst = dst.with_rank(1)
        plan.launch(_progression, dst.shape, dst, _operand(dst, self.start), _operand(dst, self.step))


def _progression(at: Index, dst: Array, start: Value, step: Value) -> None:
    dst[at] = start + at[0] * step


@dataclass(frozen=True)
class DropoutLayer(Definition):
    """dst = src · mask / (1 - ratio). Forward it draws the mask, and backward it is given `forward_mask`."""

    ratio: float = 0.5
    seed: int = 0

    inputs = ("src", "forward_mask")
    optional = ("forward_mask",)
    outputs = ("dst", "mask")
    layouts = tuple(DataLayout)

    def infer(self, src: TensorInfo, forward_mask: TensorInfo | None) -> dict[str, TensorInfo]:
        require(0 <= self.ratio < 1, f"ratio: {self.ratio} is not at least 0 and below 1")
        require_dtype(src.dtype, forward_mask=forward_mask)
        require_shape("forward_mask", forward_mask, src.shape)
        return dict.fromkeys(("dst",) if forward_mask else self.outputs, src.like(src.shape))

    def compose(self, plan: Plan, src: View, forward_mask: View | None, dst: View, mask: View) -> None:
        gain = 1 / (1 - self.ratio)
        if forward_mask:
            return apply(plan, _masked, src, forward_mask, gain, dst)
        views = [view.broadcast(dst.shape) for view in (src, dst, mask)]
        shape, steps, *strides = plan.merged(dst.shape, dense_strides(dst.shape), *[v.strides for v in views])
        views = [view.restrided(shape, own) for view, own in zip(views, strides, strict=True)]
        threshold = math.floor(self.ratio * 2**RANDOM_BITS)
        plan.launch(_drop, shape, *views, steps, operator.index(self.seed), threshold, gain)


def _masked(x: Value, mask: Value, gain: Value) -> Value:
    return x * mask * gain


def _drop(
    at: Index, src: Array, dst: Array, mask: Array, steps: Index, seed: Value, threshold: Value, gain: Value
) -> None:
    place = sum(map(operator.mul, at, steps))
    kept = _top_bits(_scrambled(place + _scrambled(seed + 1)), RANDOM_BITS) >= threshold
    dst[at], mask[at] = select(kept, src[at] * gain, 0.0), kept


def _top_bits(x: Value, count: int) -> Value:
    return x >> 32 - count & 2**count - 1


def _scrambled(x: Value) -> Value:
    """The finaliser of MurmurHash3."""
    x = (x ^ _top_bits(x, 16)) * (0x85EBCA6B - 2**32)
    x = (x ^ _top_bits(x, 19)) * (0xC2B2AE35 - 2**32)
    return x ^ _top_bits(x, 16)
