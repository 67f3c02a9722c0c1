"""Normalisation by statistics of the input itself: softmax, and by moments, norms and neighbourhoods."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from acl_ops.activation import require_float32
from acl_ops.definition import Definition
from acl_ops.formula import Array, Index, Value, exp, log, log1p, maximum, minimum, rsqrt, select
from acl_ops.image import ImageOperator, channel_axis, spatial_axes
from acl_ops.plan import Plan
from acl_ops.reduction import MAX, SUM, Reducer, normalise, square
from acl_ops.rules import dimensions, require, require_axis, require_choice
from acl_ops.sliding import Span, Spans, over_window, slide
from acl_ops.tensor_info import ASYMMETRIC, FLOATS, QuantizationInfo, TensorInfo
from acl_ops.view import View

EXP_VANISHES = -110.0
PEAK = -(2.0**-100)  # stands for the weight 1 of a largest element


def require_epsilon(epsilon: float) -> None:
    require_float32("epsilon", epsilon)
    require(epsilon >= 0, f"epsilon: {epsilon} is negative")


def _add_beside_peak(a: Value, b: Value) -> Value:
    """A negative total stands for 1 plus its size, so that small weights are not rounded away beside 1."""
    size = abs(a) + abs(b)
    return select(minimum(a, b) < 0, select(maximum(a, b) < 0, -1.0, 0.0) - size, size)


SUM_BESIDE_PEAK = Reducer(_add_beside_peak, 0.0, 0)


class Softmax(NamedTuple):
    sign: Any
    gain: Any  # beta = sign · gain
    output: str  # "probability" or "logarithm"

    @property
    def reducers(self) -> tuple[Reducer, ...]:
        return MAX, SUM_BESIDE_PEAK if self.output == "logarithm" else SUM

    def __call__(self, x: Value, *known: Value) -> Value:
        if not known:
            return self.sign * x
        exponent = self.gain * (self.sign * x - known[0])
        if known[1:] and self.output == "logarithm":
            return exponent - log1p(abs(known[1]) + PEAK)
        weight = exp(maximum(exponent, EXP_VANISHES))
        if self.output == "logarithm":
            return select(exponent == 0, PEAK, weight)
        return weight * (1 / known[1]) if known[1:] else weight


class Standardise(NamedTuple):
    """The mean first and then the squares about it, so that a large mean does not swamp the variance."""

    length: Any
    epsilon: Any
    gamma: Any = 1.0
    beta: Any = 0.0

    @property
    def reducers(self) -> tuple[Reducer, ...]:
        return SUM, SUM

    def __call__(self, x: Value, *known: Value) -> Value:
        if not known:
            return x
        centred = x - known[0] / self.length
        if not known[1:]:
            return square(centred)
        return centred * (self.gamma * rsqrt(known[1] / self.length + self.epsilon)) + self.beta


class UnitLength(NamedTuple):
    epsilon: Any

    @property
    def reducers(self) -> tuple[Reducer, ...]:
        return (SUM,)

    def __call__(self, x: Value, *known: Value) -> Value:
        return x * rsqrt(maximum(known[0], self.epsilon)) if known else square(x)


@dataclass(frozen=True)
class SoftmaxLayer(Definition):
    """dst = exp(beta · src) / Σ exp(beta · src), along an axis"""

    beta: float = 1.0
    axis: int = -1

    inputs = ("src",)
    dtypes = (*FLOATS, *ASYMMETRIC)
    output: ClassVar[str] = "probability"

    def infer(self, src: TensorInfo) -> TensorInfo:
        require_float32("beta", self.beta)
        require_axis("axis", self.axis, len(src.shape))
        if src.dtype not in ASYMMETRIC:
            return src.like(src.shape)
        lowest, highest = src.dtype.limits
        scale, offset = (1 / 256, lowest) if self.output == "probability" else (1 / 16, highest)
        return replace(src.like(src.shape), quantization=QuantizationInfo((scale,), offset))

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        super().check_output(name, given, expected)
        fixed = expected.quantization
        require(
            given.dtype not in ASYMMETRIC or given.quantization == fixed,
            f"{name}: the scale must be {fixed.scales[0]} and the offset {fixed.offset}",
        )

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        softmax = Softmax(math.copysign(1, self.beta), float(abs(self.beta)), self.output)
        normalise(plan, softmax, src, (self.axis % len(src.shape),), dst)


class LogSoftmaxLayer(SoftmaxLayer):
    """dst = beta · src - log Σ exp(beta · src), along an axis"""

    output = "logarithm"


@dataclass(frozen=True)
class L2NormalizeLayer(Definition):
    """dst = src / √max(Σ src², epsilon), along an axis"""

    axis: int = -1
    epsilon: float = 1e-12

    inputs = ("src",)

    def infer(self, src: TensorInfo) -> TensorInfo:
        require_epsilon(self.epsilon)
        require_axis("axis", self.axis, len(src.shape))
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        normalise(plan, UnitLength(float(self.epsilon)), src, (self.axis % len(src.shape),), dst)


@dataclass(frozen=True)
class MeanStdDevNormalizationLayer(Definition):
    """dst = (src - mean) / √(variance + epsilon), along the last axis"""

    epsilon: float = 1e-8

    inputs = ("src",)

    def infer(self, src: TensorInfo) -> TensorInfo:
        require_epsilon(self.epsilon)
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        src = src.with_rank(max(1, len(src.shape)))
        normalise(
            plan, Standardise(float(src.shape[-1]), float(self.epsilon)), src, (len(src.shape) - 1,), dst
        )


@dataclass(frozen=True)
class InstanceNormalizationLayer(ImageOperator):
    """dst = gamma · (src - mean) / √(variance + epsilon) + beta, over each plane"""

    gamma: float = 1.0
    beta: float = 0.0
    epsilon: float = 1e-12

    def infer(self, src: TensorInfo) -> TensorInfo:
        require_epsilon(self.epsilon)
        require_float32("gamma and beta", self.gamma, self.beta)
        dimensions("src", src, 4)
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        src, axes = src.with_rank(4), spatial_axes(src.layout)
        numbers = (math.prod(src.shape[axis] for axis in axes), self.epsilon, self.gamma, self.beta)
        normalise(plan, Standardise(*map(float, numbers)), src, axes, dst)


@dataclass(frozen=True)
class NormalizationLayer(ImageOperator):
    """Local response normalisation: dst = src / (kappa + alpha · mean of the squares nearby) ^ beta"""

    norm_type: str = "cross_map"
    norm_size: int = 5
    alpha: float = 0.0001
    beta: float = 0.5
    kappa: float = 1.0
    is_scaled: bool = True  # else alpha weighs the sum of the squares, not their mean

    def infer(self, src: TensorInfo) -> TensorInfo:
        require_choice("norm_type", self.norm_type, ("cross_map", "in_map_1d", "in_map_2d"))
        require(
            self.norm_size > 0 and self.norm_size % 2 == 1, f"norm_size: {self.norm_size} is not 1, 3, 5..."
        )
        require_float32("alpha, beta and kappa", self.alpha, self.beta, self.kappa)
        dimensions("src", src, 4)
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        src, plane = src.with_rank(4), spatial_axes(src.layout)
        axes = {"cross_map": (channel_axis(src.layout) % 4,), "in_map_1d": plane[1:]}.get(
            self.norm_type, plane
        )
        reach = int(self.norm_size) // 2
        spans = tuple([Span(2 * reach + 1, 1, reach, reach) if axis in axes else None for axis in range(4)])
        weight = self.alpha / (self.norm_size ** len(axes) if self.is_scaled else 1)
        numbers = map(float, (weight, self.kappa, -self.beta))
        slide(plan, _normalise_locally, src, dst.with_rank(4), spans, *numbers)


def _normalise_locally(
    at: Index, src: Array, dst: Array, spans: Spans, weight: Value, kappa: Value, exponent: Value
) -> None:
    (squares,) = over_window(at, src, spans, SUM, lambda index: (square(src[index]),))
    dst[at] = src[at] * exp(exponent * log(kappa + weight * squares))
