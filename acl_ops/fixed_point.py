"""ACL's requantisation of 32-bit sums. It is all integer arithmetic, so every device gets the same bits."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from acl_ops.activation import ActivationInfo, Clamp, activate
from acl_ops.formula import (
    Array,
    Index,
    Operand,
    Value,
    clamp,
    halved_high_product,
    maximum,
    rounding_high_product,
    specialised,
)
from acl_ops.plan import Plan
from acl_ops.tensor_info import DataType
from acl_ops.view import View

MULTIPLIER, SHIFT, ADDEND = range(3)  # the rows of a table of columns


def fixed_point(factors: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Multipliers and shifts such that factor = multiplier · 2^-31 · 2^-shift, for factors in F32."""
    fractions, exponents = np.frexp(np.minimum(np.asarray(factors, np.float64), 2.0**30))
    vanishes = exponents < -31
    return np.where(vanishes, 0, fractions * 2**31).astype(np.int32), np.where(vanishes, 31, -exponents)


def rounding_shift(value: Value, distance: Operand) -> Value:
    """value / 2^distance, with ties away from zero."""
    mask = (1 << distance) - 1  # type: ignore[operator]
    return (value >> distance) + ((value & mask) > (mask >> 1) + (value < 0))


def rescale(value: Value, multiplier: Operand, shift: Value, may_grow: bool = True) -> Value:
    """value · factor with ACL's two roundings. A negative shift, which needs `may_grow`, saturates."""
    if may_grow:
        left = maximum(-shift, 0)
        most = 0x7FFFFFFF >> left
        value, shift = clamp(value, ~most, most) << left, maximum(shift, 0)
    return rounding_shift(rounding_high_product(value, multiplier), shift)


class OutputStage(NamedTuple):
    """An argument for a formula, which can call it on a sum to get the integer to store."""

    table: View  # (3, groups, columns)
    offset: int
    lowest: int  # before the offset is added
    highest: int
    # "any"; "small" if all are below 1/4; "rectified" if also lowest >= 0; or "none" for sums that stay S32
    factors: str

    def __call__(self, total: Value, group: Operand, column: Value) -> Value:
        return self.of_column(group, column)(total)

    def of_column(self, group: Operand, column: Value) -> Callable[[Value], Value]:
        """Reads the table once, for many sums."""
        table: Array = self.table  # type: ignore[assignment]
        addend, lowest, highest = table[ADDEND, group, column], self.lowest, self.highest
        if self.factors == "none":
            return lambda total: total + addend
        multiplier, shift = table[MULTIPLIER, group, column], table[SHIFT, group, column]

        def of_any(total: Value) -> Value:
            return clamp(rescale(total + addend, multiplier, shift), lowest, highest) + self.offset

        def of_halves(halves: Value) -> Value:
            return clamp((halves + (2 * self.offset + 1)) >> 1, lowest + self.offset, highest + self.offset)

        def of_small(total: Value) -> Value:
            """The same in fewer steps: two bits are shifted out, which leaves room to add."""
            product = rounding_high_product(total + addend, multiplier)
            return of_halves((product + (product >> 31)) >> (shift - 1))

        def of_rectified(total: Value) -> Value:
            """What is negative is clamped, however its ties are rounded."""
            return of_halves(halved_high_product(total + addend, multiplier) >> (shift - 2))

        return {"any": of_any, "small": of_small, "rectified": of_rectified}[self.factors]

    @property
    def addends(self) -> View:
        """(1, groups, columns)"""
        return self.table.sliced(0, ADDEND, 1)


def output_stage(
    plan: Plan, src: View, weights: View, dst: View, groups: int, columns: int, activation: ActivationInfo
) -> OutputStage:
    """For sums of src · weights. Its addends start as 0. Follow it with `finish_activation`."""
    with np.errstate(over="ignore"):
        factors = np.float32(src.scale) * np.array(weights.quantization.scales, "f4") / np.float32(dst.scale)

    def rows() -> np.ndarray:
        table = np.zeros((3, groups * columns), np.int32)
        table[MULTIPLIER], table[SHIFT] = fixed_point(factors)
        return table

    table = plan.constant("requantisation", (3, groups, columns), DataType.S32, rows)
    if dst.dtype == DataType.S32:
        return OutputStage(table, 0, 0, 0, "none")
    lowest, highest = (limit - dst.zero_point for limit in dst.dtype.limits)
    if isinstance(limits := activation.resolved(), Clamp):
        lowest, highest = (_steps(limit, dst.scale, lowest, highest) for limit in limits)
    small = "rectified" if lowest >= 0 and plan.device.backend == "cpu" else "small"
    return OutputStage(table, dst.zero_point, lowest, highest, small if factors.max() < 0.25 else "any")


def _steps(real: float, scale: float, lowest: int, highest: int) -> int:
    """Rounds half away from zero."""
    with np.errstate(over="ignore"):
        steps = min(max(float(np.float32(real) / np.float32(scale)), lowest), highest)
    return int(math.copysign(math.floor(abs(steps) + 0.5), steps))


def finish_activation(plan: Plan, dst: View, activation: ActivationInfo) -> None:
    """An activation that does more than clamp works on the quantized result, as in ACL."""
    if not isinstance(curve := activation.resolved(), Clamp):
        plan.map(activate, dst, dst, curve)


@specialised(vectors=2)
def requantize(at: Index, sums: Array, dst: Array, stage: OutputStage) -> None:
    """Over (groups, ..., columns)."""
    dst[at] = stage(sums[at], at[0], at[-1])
