"""The 8-bit matrix product, and the stages that scale 32-bit sums down."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from acl_ops.activation import IDENTITY, ActivationInfo, require_float32
from acl_ops.contraction import contract
from acl_ops.definition import Definition
from acl_ops.fixed_point import rescale
from acl_ops.formula import Array, Index, Value, clamp, floor, to_int
from acl_ops.operators.gemm import product_shape
from acl_ops.plan import Plan
from acl_ops.rules import dimensions, require, require_dtype, require_shape, require_weighted_dtypes
from acl_ops.tensor_info import ASYMMETRIC, DataType, TensorInfo
from acl_ops.view import View

KINDS = ("quantize_down", "quantize_down_fixedpoint", "quantize_down_float")
LARGEST_OFFSET = 2**20


@dataclass(frozen=True)
class GEMMLowpMatrixMultiplyCore(Definition):
    """dst = a @ b + c in 8 bits, as 32-bit sums or requantised"""

    dtype: str = "S32"
    activation: ActivationInfo = IDENTITY
    reshape_b_only_on_first_run: bool = False

    inputs = ("a", "b", "c")
    optional = ("c",)
    dtypes = ASYMMETRIC

    def infer(self, a: TensorInfo, b: TensorInfo, c: TensorInfo | None) -> TensorInfo:
        self.activation.check()
        dtype, shape = _output_type(self.dtype, DataType.S32, *ASYMMETRIC), product_shape(a, b)
        require(dtype != DataType.S32 or self.activation.function == "identity", "activation: S32 takes none")
        require_weighted_dtypes(a, b, c, shape[-1])
        require_shape("c", c, shape[-1:])
        return a.like(shape) if dtype == a.dtype else TensorInfo(shape, dtype, a.layout)

    def compose(self, plan: Plan, a: View, b: View, c: View | None, dst: View) -> None:
        constant = self.reshape_b_only_on_first_run
        contract(plan, a, b.with_rank(3), c, dst, activation=self.activation, constant=constant)


def _output_type(name: str, *allowed: DataType) -> DataType:
    require(name in allowed, f"dtype: {name!r} is not one of {', '.join(allowed)}")
    return DataType(name)


class Scaling(NamedTuple):
    """An argument for a formula, which can call it on a sum to get the integer to store."""

    kind: str
    offset: Any
    multiplier: Any
    shift: Any
    real_multiplier: Any
    lowest: Any
    highest: Any

    def __call__(self, total: Value) -> Value:
        if self.kind == "quantize_down":
            return clamp((total + self.offset) * self.multiplier >> self.shift, self.lowest, self.highest)
        limits = self.lowest - self.offset, self.highest - self.offset
        if self.kind == "quantize_down_fixedpoint":
            return clamp(rescale(total, self.multiplier, self.shift), *limits) + self.offset
        # The product is only compared, so no device can fuse it with a sum. Ties go away from zero.
        real = clamp(total * self.real_multiplier, *limits)
        below = floor(real)
        whole = to_int(below) + self.offset
        return whole + ((real > below + 0.5) | (real == below + 0.5) & (whole >= 0))


@dataclass(frozen=True)
class GEMMLowpOutputStage(Definition):
    """Scales 32-bit sums plus biases down to 8 or 16 bits, by integers, fixed point or floats"""

    kind: str = "quantize_down_fixedpoint"
    dtype: str = "QASYMM8"
    offset: int = 0
    multiplier: int = 1
    shift: int = 0
    real_multiplier: float = 1.0
    min_bound: int = -(2**15)
    max_bound: int = 2**15 - 1

    inputs = ("src", "biases")
    optional = ("biases",)
    dtypes = (DataType.S32,)

    def infer(self, src: TensorInfo, biases: TensorInfo | None) -> TensorInfo:
        require(self.kind in KINDS, f"kind: {self.kind!r} is not one of {', '.join(KINDS)}")
        least = -30 if self.kind == "quantize_down_fixedpoint" else 0
        require(least <= self.shift <= 31, f"shift: {self.shift} is not from {least} to 31")
        require(0 <= self.multiplier < 2**31, "multiplier: must be from 0 to 2^31 - 1")
        require(abs(self.offset) <= LARGEST_OFFSET, "offset: must be from -2^20 to 2^20")
        require(self.min_bound <= self.max_bound, "min_bound: is above max_bound")
        require_float32("real_multiplier", self.real_multiplier)
        require_dtype(src.dtype, biases=biases)
        require_shape("biases", biases, dimensions("src", src, 3)[-1:])
        return TensorInfo(src.shape, _output_type(self.dtype, *ASYMMETRIC, DataType.QSYMM16), src.layout)

    def compose(self, plan: Plan, src: View, biases: View | None, dst: View) -> None:
        lowest, highest = dst.dtype.limits
        bounds = [min(max(int(bound), lowest), highest) for bound in (self.min_bound, self.max_bound)]
        integers = int(self.offset), int(self.multiplier), int(self.shift)
        scaling = Scaling(self.kind, *integers, float(self.real_multiplier), *bounds)
        plan.map(scale_down, src, biases, dst.as_integers(), scaling)


def scale_down(at: Index, src: Array, biases: Array | None, dst: Array, scaling: Scaling) -> None:
    dst[at] = scaling(src[at] + biases[at] if biases else src[at])
