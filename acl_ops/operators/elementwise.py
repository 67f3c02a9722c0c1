"""Copies, activations and arithmetic, element by element."""

import math
import operator
from dataclasses import dataclass
from typing import ClassVar

from acl_ops import integers
from acl_ops.activation import IDENTITY, ActivationInfo, Clamp, activate, require_float32
from acl_ops.elementary import signed_power
from acl_ops.fixed_point import finish_activation
from acl_ops.formula import Value, is_nan, maximum, minimum, select
from acl_ops.integers import POLICIES, Overflow, Rounding
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.pointwise import ANY, INTEGERS, REALS, Binary, Elementwise, Function, apply, broadcast_shape
from acl_ops.rules import require, require_choice, require_dtype, require_shape, unsupported
from acl_ops.tensor_info import FLOATS, DataType, TensorInfo
from acl_ops.view import View

NUMBERS = (*REALS, *INTEGERS)


@dataclass(frozen=True)
class Copy(Elementwise):
    """dst = src"""

    dtypes = ANY

    def compose(self, plan: Plan, *views: View) -> None:
        copy(plan, *views)


@dataclass(frozen=True)
class ActivationLayer(Elementwise):
    """dst = activation(src)"""

    activation: ActivationInfo = IDENTITY

    dtypes = REALS

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        self.activation.check()
        return super().infer(*inputs)

    def compose(self, plan: Plan, *views: View) -> None:
        plan.map(activate, *views, self.activation.resolved())


class Arithmetic(Binary, abstract=True):
    """A function of two numbers, and for real numbers an activation. Integers wrap around."""

    activation: ActivationInfo
    dtypes: ClassVar[tuple[DataType, ...]] = NUMBERS

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        self.activation.check()
        return super().infer(*inputs)

    def compose(self, plan: Plan, *views: View) -> None:
        if views[-1].dtype not in INTEGERS:
            self.on_reals(plan, *views)
        elif self.activation.function == "identity":
            self.on_integers(plan, *views)
        else:
            unsupported("activation: integers take none")

    def on_reals(self, plan: Plan, src0: View, src1: View, dst: View) -> None:
        activated(plan, self.activation, type(self).function, src0, src1, dst)

    def on_integers(self, plan: Plan, src0: View, src1: View, dst: View) -> None:
        apply(plan, type(self).function, src0, src1, dst)


def activated(
    plan: Plan, activation: ActivationInfo, function: Function, *operands_and_dst: View | float
) -> None:
    """As `apply`. A clamp is fused, and any other activation follows in the kernel that all share."""
    limits, dst = activation.resolved(), operands_and_dst[-1]
    assert isinstance(dst, View)
    if isinstance(limits, Clamp) and activation.function != "identity":
        apply(plan, _clamped, limits, function, *operands_and_dst)
    else:
        apply(plan, function, *operands_and_dst)
    finish_activation(plan, dst, activation)


def _clamped(limits: Clamp, function: Function, *operands: Value) -> Value:
    return limits(function(*operands))


@dataclass(frozen=True)
class WithActivation(Arithmetic, abstract=True):
    activation: ActivationInfo = IDENTITY


@dataclass(frozen=True)
class WithPolicy(Arithmetic, abstract=True):
    policy: str = "saturate"
    activation: ActivationInfo = IDENTITY

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        require_choice("policy", self.policy, POLICIES)
        return super().infer(*inputs)

    def on_integers(self, plan: Plan, src0: View, src1: View, dst: View) -> None:
        integers.apply_with_policy(plan, self.policy, type(self).function, src0, src1, dst)


class ArithmeticAddition(WithPolicy):
    """dst = src0 + src1"""

    function = operator.add


class ArithmeticSubtraction(WithPolicy):
    """dst = src0 - src1"""

    function = operator.sub


def _unless_nan(a: Value, b: Value, result: Value) -> Value:
    return select(is_nan(a), a, select(is_nan(b), b, result))


class ElementwiseMax(WithActivation):
    """dst = max(src0, src1)"""

    function = staticmethod(lambda a, b: _unless_nan(a, b, maximum(a, b)))


class ElementwiseMin(WithActivation):
    """dst = min(src0, src1)"""

    function = staticmethod(lambda a, b: _unless_nan(a, b, minimum(a, b)))


class ElementwiseSquaredDiff(WithActivation):
    """dst = (src0 - src1)²"""

    function = staticmethod(lambda a, b: (a - b) * (a - b))


class ElementwiseDivision(WithActivation):
    """dst = src0 / src1"""

    dtypes, function = FLOATS, operator.truediv


class ElementwisePower(WithActivation):
    """dst = src0 to the power of src1"""

    dtypes, function = FLOATS, signed_power


@dataclass(frozen=True)
class PReluLayer(Binary):
    """dst = src0 where it is positive, and elsewhere src0 · src1"""

    dtypes, function = NUMBERS, lambda x, alpha: select(x > 0, x, x * alpha)


@dataclass(frozen=True)
class AbsoluteDifference(Binary):
    """dst = abs(src0 - src1), saturated"""

    dtypes, function = NUMBERS, lambda a, b: select(a > b, a - b, b - a)

    def compose(self, plan: Plan, *views: View) -> None:
        if views[-1].dtype in INTEGERS:
            apply(plan, integers.distance, Overflow.of("saturate", views[-1].dtype), *views)
        else:
            super().compose(plan, *views)


@dataclass(frozen=True)
class PixelWiseMultiplication(Arithmetic):
    """dst = src0 · src1 · scale"""

    scale: float = 1.0
    policy: str = "saturate"
    rounding: str = "to_zero"
    activation: ActivationInfo = IDENTITY

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        src0, src1 = inputs
        require_choice("policy", self.policy, POLICIES)
        require_choice("rounding", self.rounding, integers.ROUNDINGS)
        require_float32("scale", self.scale)
        require(self.scale >= 0, f"scale: {self.scale} is negative")
        if src0.dtype in INTEGERS and self._shift() is None:
            fits = src0.dtype not in (DataType.U16, DataType.S32) and abs(self.scale * 255 - 1) < 1e-6
            require(fits, f"scale: {self.scale} is not 2^-n for n up to 15, or 1/255 on U8, S8 or S16")
        if {src0.dtype, src1.dtype} != {DataType.U8, DataType.S16}:
            return super().infer(*inputs)
        self.activation.check()
        return TensorInfo(broadcast_shape(src0=src0, src1=src1), DataType.S16, src0.layout)

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        if (expected.dtype, given.dtype) != (DataType.U8, DataType.S16):
            require_dtype(expected.dtype, dst=given)
        require_shape(name, given, expected.shape)

    def on_reals(self, plan: Plan, src0: View, src1: View, dst: View) -> None:
        activated(plan, self.activation, _scaled_product, src0, src1, float(self.scale), dst)

    def on_integers(self, plan: Plan, src0: View, src1: View, dst: View) -> None:
        overflow, rounding = Overflow.of(self.policy, dst.dtype), Rounding.of(self.rounding)
        if (shift := self._shift()) is None:
            apply(plan, integers.product_over_255, overflow, rounding, src0, src1, dst)
        elif shift:
            apply(plan, integers.shifted_product, overflow, rounding, shift, src0, src1, dst)
        else:
            integers.apply_with_policy(plan, self.policy, operator.mul, src0, src1, dst)

    def _shift(self) -> int | None:
        fraction, exponent = math.frexp(self.scale)
        return 1 - exponent if fraction == 0.5 and 0 <= 1 - exponent <= 15 else None


def _scaled_product(a: Value, b: Value, scale: Value) -> Value:
    return a * b * scale
