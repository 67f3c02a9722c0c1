"""From one data type to another."""

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from acl_ops.formula import Value, Variable, clamp, is_nan, select, to_int, when
from acl_ops.image import channel_axis
from acl_ops.integers import POLICIES
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.pointwise import ANY, DescribedByDst, along, apply, output_type
from acl_ops.rules import require, require_axis, require_choice
from acl_ops.tensor_info import (
    ASYMMETRIC,
    FLOATS,
    MAX_RANK,
    QUANTIZED,
    DataType,
    QuantizationInfo,
    TensorInfo,
    with_rank,
)
from acl_ops.view import View

PER_TENSOR = tuple(dtype for dtype in QUANTIZED if dtype in ANY)
FLOATING = (*FLOATS, DataType.BF16)


@dataclass(frozen=True)
class QuantizationLayer(DescribedByDst):
    """dst = src in dst's scale and offset, with the same bits on every device"""

    dtype: str | None = None

    inputs = ("src",)
    dtypes = (*FLOATS, *ASYMMETRIC)

    def infer(self, src: TensorInfo) -> TensorInfo:
        dtype = output_type(self.dtype, PER_TENSOR)
        return src.like(src.shape) if dtype == src.dtype else TensorInfo(src.shape, dtype, src.layout)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        if src.dtype in QUANTIZED:  # one factor, as a compiler may reorder the products with two
            src, dst = _with_scale(src, src.scale / dst.scale), _with_scale(dst, 1.0)
        copy(plan, src, dst)


def _with_scale(view: View, scale: float) -> View:
    return view._replace(quantization=QuantizationInfo((scale,), view.zero_point))


@dataclass(frozen=True)
class DequantizationLayer(DescribedByDst):
    """dst = scale · (src - offset), with the same bits on every device"""

    dtype: str | None = None
    axis: int | None = None  # of the scales; by default the layout's channels

    inputs = ("src",)
    dtypes = QUANTIZED

    def infer(self, src: TensorInfo) -> TensorInfo:
        rank = len(src.shape)
        if self.axis is not None:
            require_axis("axis", self.axis, rank)
        channels = with_rank(src.shape, max(rank, MAX_RANK))[self._axis(src)]
        scales = len(src.quantization.scales)
        require(scales in (1, channels), f"src: {scales} scales for {channels} channels")
        return TensorInfo(src.shape, output_type(self.dtype, FLOATS), src.layout)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        scales = src.quantization.scales
        if len(scales) == 1:
            return copy(plan, src, dst)
        table = plan.constant("scales", (len(scales),), DataType.F32, lambda: scales)
        apply(plan, operator.mul, src.as_integers(), along(table, self._axis(src)), dst)

    def _axis(self, src: TensorInfo | View) -> int:
        return channel_axis(src.layout) if self.axis is None else self.axis % len(src.shape) - len(src.shape)


class Integer(NamedTuple):
    """An integer type. The upper half of U32 is held as negative numbers."""

    is_u32: Any
    lowest: int
    highest: int

    @classmethod
    def of(cls, view: View) -> Self:
        return cls(view.dtype == DataType.U32, *view.dtype.limits)

    def shifted_right(self, x: Value, distance: Value | int) -> Value:
        return x >> distance ^ select(self.is_u32, (x & -(2**31)) >> distance << 1, 0)


def _resize(source: Integer, target: Integer, left: Value, right: Value, saturates: Value, x: Value) -> Value:
    x = source.shifted_right(x, right) << left
    past_s32 = select(target.is_u32, x, target.highest)
    return select(
        saturates, select(source.is_u32 & (x < 0), past_s32, clamp(x, target.lowest, target.highest)), x
    )


def _to_float(source: Integer, x: Value) -> Value:
    return source.shifted_right(x, 16) * 65536.0 + (x & 0xFFFF)


def _truncate(target: Integer, x: Value) -> Value:
    result = Variable(clamp(to_int(x), target.lowest, target.highest))
    with when(is_nan(x) | (x >= 2.0**31)):
        as_u32 = select(x < 2.0**32, to_int(x - 2.0**32), -1)
        result.set(select(is_nan(x), 0, select(target.is_u32, as_u32, target.highest)))
    return result.now()


@dataclass(frozen=True)
class Cast(DescribedByDst):
    """dst = src in another type. Quantized types count as the integers that they store."""

    policy: str = "saturate"
    dtype: str | None = None

    inputs = ("src",)
    dtypes = ANY

    def infer(self, src: TensorInfo) -> TensorInfo:
        require_choice("policy", self.policy, POLICIES)
        return TensorInfo(src.shape, output_type(self.dtype, ANY), src.layout)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        convert(plan, src, dst, self.policy)


@dataclass(frozen=True)
class DepthConvertLayer(DescribedByDst):
    """As Cast, with a shift: to the left if an integer widens, and otherwise to the right"""

    policy: str = "saturate"
    shift: int = 0
    dtype: str | None = None

    inputs = ("src",)
    dtypes = ANY

    def infer(self, src: TensorInfo) -> TensorInfo:
        dst = Cast(self.policy, self.dtype).infer(src)
        require(self.shift in range(8), f"shift: {self.shift} is not from 0 to 7")
        require(not self.shift or {src.dtype, dst.dtype}.isdisjoint(FLOATING), "shift: floats take none")
        return dst

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        convert(plan, src, dst, self.policy, int(self.shift))


def convert(plan: Plan, src: View, dst: View, policy: str, shift: int = 0) -> None:
    src, dst = (view if view.dtype in FLOATING else view.as_integers() for view in (src, dst))
    match src.dtype in FLOATING, dst.dtype in FLOATING:
        case True, True:
            copy(plan, src, dst)
        case True, False:
            apply(plan, _truncate, Integer.of(dst), src, dst.as_bits())
        case False, True:
            apply(plan, _to_float, Integer.of(src), src, dst)
        case _ if dst.dtype.size > src.dtype.size and (
            policy == "wrap" or src.dtype.limits[0] >= dst.dtype.limits[0]
        ):
            apply(plan, operator.lshift, src, shift, dst.as_bits())  # nothing can saturate
        case _:
            shifts = (shift, 0) if dst.dtype.size > src.dtype.size else (0, shift)
            apply(
                plan,
                _resize,
                Integer.of(src),
                Integer.of(dst),
                *shifts,
                policy == "saturate",
                src,
                dst.as_bits(),
            )
