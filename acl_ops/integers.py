"""Integer arithmetic that saturates and rounds, in the 32 bits that every device has."""

from typing import Any, NamedTuple, Self

from acl_ops.formula import Kind, Value, clamp, rounding_high_product, select
from acl_ops.plan import Plan
from acl_ops.pointwise import Function, apply
from acl_ops.tensor_info import DataType
from acl_ops.view import View

POLICIES = ("saturate", "wrap")
ROUNDINGS = ("to_zero", "to_nearest_up", "to_nearest_even")


class Overflow(NamedTuple):
    saturates: Any
    lowest: int
    highest: int

    @classmethod
    def of(cls, policy: str, dtype: DataType) -> Self:
        return cls(policy == "saturate", *dtype.limits)

    def __call__(self, wrapped: Value, roughly: Value) -> Value:
        """A float near the true result tells whether `wrapped` has left the 32 bits."""
        is_negative, size = roughly < 0, abs(roughly)
        lost = (size > 1.5 * 2**31) | (size > 2.0**30) & (is_negative ^ (wrapped < 0))
        limit = select(is_negative, self.lowest, self.highest)
        return select(self.saturates, select(lost, limit, clamp(wrapped, self.lowest, self.highest)), wrapped)


class Rounding(NamedTuple):
    to_zero: Any
    ties_up: Any

    @classmethod
    def of(cls, name: str) -> Self:
        return cls(name == "to_zero", name == "to_nearest_up")


def apply_with_policy(plan: Plan, policy: str, function: Function, src0: View, src1: View, dst: View) -> None:
    if policy == "wrap":
        apply(plan, function, src0, src1, dst)
    else:
        apply(plan, _saturated, Overflow.of(policy, dst.dtype), function, src0, src1, dst)


def _saturated(overflow: Overflow, function: Function, a: Value, b: Value) -> Value:
    return overflow(function(a, b), function(a.to(Kind.FLOAT), b.to(Kind.FLOAT)))


def distance(overflow: Overflow, a: Value, b: Value) -> Value:
    return overflow(select(a > b, a - b, b - a), abs(a.to(Kind.FLOAT) - b))


def wide_product(a: Value, b: Value) -> tuple[Value, Value]:
    """a · b = high · 2³¹ + low, where -2³⁰ ≤ low < 2³⁰."""
    return rounding_high_product(a, b), a * b << 1 >> 1


def shifted_product(overflow: Overflow, rounding: Rounding, shift: Value, a: Value, b: Value) -> Value:
    """a · b / 2^shift, for a shift of 1 to 15."""
    high, low = wide_product(a, b)
    floor, unit = (high << 31 - shift) + (low >> shift), 1 << shift
    roughly, rest = a.to(Kind.FLOAT) * b / unit, low & unit - 1
    to_nearest = 2 * rest + select(rounding.ties_up, 1, floor & 1) > unit
    return overflow(floor + select(rounding.to_zero, (roughly < 0) & (rest > 0), to_nearest), roughly)


def product_over_255(overflow: Overflow, rounding: Rounding, a: Value, b: Value) -> Value:
    """For a product that fits. There are no ties, as 255 is odd."""
    size = (abs(a * b) + select(rounding.to_zero, 0, 127)) // 255
    result = select(a * b < 0, -size, size)
    return overflow(result, result.to(Kind.FLOAT))
