"""Functions for which the built-ins of some devices promise too little."""

import functools
import math

from acl_ops.formula import (
    Array,
    Index,
    Kind,
    Value,
    Variable,
    floor,
    is_nan,
    polynomial,
    power,
    select,
    when,
    within,
)
from acl_ops.integers import wide_product
from acl_ops.plan import Plan
from acl_ops.tensor_info import DataType
from acl_ops.view import View

SIGN = -(2**31)
EXPONENTS, LIMBS, LIMB_BITS = 256, 3, 31
PI_BITS = 320


def signed_power(x: Value, y: Value) -> Value:
    """As C's pow. The built-in is undefined unless x > 0."""
    result = Variable(power(abs(x), y))
    with when(~(_is_ordinary(x) & _is_ordinary(abs(y)) & (x != 1) & (y != 1))):
        result.set(_special_power(x, y, result.now()))
    return result.now()


def _is_ordinary(x: Value) -> Value:
    """Positive, normal and finite."""
    return within(x.reinterpreted() - 0x800000, 0x7F000000)


def _special_power(x: Value, y: Value, of_size: Value) -> Value:
    size = abs(x)
    at_the_ends = select(size == 1, 1.0, select((size > 1) ^ (y < 0), math.inf, 0.0))
    result = select(
        (size == 0) | (size == 1) | (size == math.inf), at_the_ends, select(y == 1, size, of_size)
    )
    is_whole = floor(y) == y
    result = select(is_whole & (floor(0.5 * y) != 0.5 * y), _times_sign(result, x.reinterpreted()), result)
    is_undefined = is_nan(x) | is_nan(y) | (x < 0) & (size < math.inf) & ~is_whole
    return select((y == 0) | (x == 1), 1.0, select(is_undefined, math.nan, result))


def _times_sign(x: Value, bits: Value) -> Value:
    return (x.reinterpreted() ^ bits & SIGN).reinterpreted()


def accurate_sin(plan: Plan, src: View, dst: View) -> None:
    """Within 4 ULP for every argument, with no built-in."""
    table = plan.constant("turns", (EXPONENTS, LIMBS), DataType.S32, _turns_per_unit)
    plan.map(_sin, src, dst, (table,))  # in a tuple, the table is not broadcast


def _sin(at: Index, src: Array, dst: Array, tables: tuple[Array]) -> None:
    """Payne and Hanek's reduction: the fraction of a turn is worked out to 62 bits, in integers."""
    x = src[at]
    bits = x.reinterpreted()
    exponent, significand = bits >> 23 & 0xFF, bits & 0x7FFFFF | 0x800000
    first, second, third = (tables[0][exponent, limb] for limb in range(LIMBS))
    carry, fine = wide_product(significand, second)
    coarse, fine = significand * first + carry, fine + wide_product(significand, third)[0]
    half_turns = coarse + 2**29 >> 30
    reduced = (coarse - (half_turns << 30) + fine.to(Kind.FLOAT) * 2.0**-31) * (math.tau * 2.0**-31)
    r = select(abs(x) < 1.5, x, _times_sign(reduced, bits ^ half_turns << 31))
    series = polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 7)])
    dst[at] = select(exponent == 0xFF, math.nan, r + r * (r * r * series))


@functools.cache
def _turns_per_unit() -> list[list[int]]:
    """For each exponent of F32, the fraction of a turn that the last bit of a significand is worth."""

    def arctan_of_inverse(n: int) -> int:
        return sum((-1 if k % 2 else 1) * (2**PI_BITS // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(80))

    tau = 32 * arctan_of_inverse(5) - 8 * arctan_of_inverse(239)  # Machin's formula
    turns = [(1 << PI_BITS + LIMBS * LIMB_BITS + exponent - 150) // tau for exponent in range(EXPONENTS)]
    return [[t >> LIMB_BITS * limb & 2**LIMB_BITS - 1 for limb in reversed(range(LIMBS))] for t in turns]
