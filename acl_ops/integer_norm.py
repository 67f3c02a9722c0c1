"""The layer normalisation of QLSTMLayer. ACL works it in 64 bits; this gets the same results in 32."""

from acl_ops.fixed_point import rescale, rounding_shift
from acl_ops.formula import (
    Array,
    Index,
    Value,
    Variable,
    clamp,
    fold,
    loop,
    maximum,
    minimum,
    rounding_high_product,
    select,
    sweep,
)

MAX_UNITS = 2**15  # beyond, the sums would overflow
LIMB = 10  # bits; also those of the mean's fraction
MASK = 2**LIMB - 1
ONE = 2**28  # in Newton's iteration
ROOT_HALF = 1518500250  # of 2^31
NEWTON_ROUNDS = 5


def saturated_16(value: Value) -> Value:
    return clamp(value, -(2**15), 2**15 - 1)


def normalise(at: Index, gate: Array, weights: Array, biases: Array, factor: tuple[Value, Value]) -> None:
    """One row, in place. `factor` takes the weights' scale to that of the result."""
    row = at[0]
    mean, variance = _moments(gate, row)
    multiplier, shift = _inverse_root(variance)
    for k in sweep(gate.shape[1]):
        scaled = rescale((gate[row, k] << LIMB) - mean, multiplier, shift, may_grow=False)
        weight, bias = weights[0, k], biases[0, k]
        fraction = (scaled & MASK) * weight + (bias & MASK) + 2 ** (LIMB - 1)
        weighted = (scaled >> LIMB) * weight + (bias >> LIMB) + (fraction >> LIMB)
        gate[row, k] = saturated_16(rescale(weighted, *factor))


def _moments(gate: Array, row: Value) -> tuple[Value, Value]:
    """mean = 2^10 Σx / n toward zero, and variance = (⌊2^20 / n⌋ Σx² - mean²) / 2^20, summed limb by limb."""

    def term(k: Value) -> tuple[Value, ...]:
        square = (x := gate[row, k]) * x
        return x, square >> 2 * LIMB, square >> LIMB & MASK, square & MASK

    n = gate.shape[1]
    total, *limbs = fold(n, term, lambda a, b: tuple(x + y for x, y in zip(a, b, strict=True)), (0,) * 4)
    size = (abs(total) // n << LIMB) + (abs(total) % n << LIMB) // n
    upper, lower, share = size >> LIMB, size & MASK, 2 ** (2 * LIMB) // n
    squared = upper * upper, 2 * upper * lower, lower * lower
    high, middle, low = (limb * share - part for limb, part in zip(limbs, squared, strict=True))
    return select(total < 0, -size, size), high + (middle + (low >> LIMB) >> LIMB)


def _inverse_root(variance: Value) -> tuple[Value, Value]:
    """As a multiplier and a right shift. A variance below 2 counts as 1."""
    is_large = variance >= 2**29
    scaled, shift = select(is_large, variance >> 2, maximum(variance, 2)), 11 + is_large
    for pairs in (8, 4, 2, 1):  # of bits, until it is from 2^27 to 2^29
        fits = scaled < 2 ** (29 - 2 * pairs)
        scaled, shift = select(fits, scaled << 2 * pairs, scaled), shift - pairs * fits
    times, half, x = rounding_high_product, rounding_shift(scaled >> 1, 1), Variable(ONE)
    for _ in loop(NEWTON_ROUNDS):
        cube = times(times(x, x), x)
        cube = select(cube >= 2**25, 2**31 - 1, cube << 6)
        x.set(times(x, 3 * ONE // 2) - times(half, cube) << 3)
    multiplier = times(x, ROOT_HALF) << -minimum(shift, 0)
    return select(variance < 2, 2**31 - 1, multiplier), select(variance < 2, 0, maximum(shift, 0))
