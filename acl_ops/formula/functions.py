"""The functions that formulas can call. Their accuracy is the device's: see `Device.relaxed_math`."""

from collections.abc import Callable, Sequence

from acl_ops.formula.value import Kind, Operand, Value, alike, apply, as_kind

LARGEST_INT_AS_FLOAT = 2.0**31 - 128


def _of_floats(operation: str) -> Callable[..., Value]:
    def call(*operands: Operand) -> Value:
        values = alike(*operands, least=Kind.FLOAT)
        return apply(operation, values[0].kind, *values)

    return call


exp, log, tanh, erf, sin = map(_of_floats, ("exp", "log", "tanh", "erf", "sin"))
sqrt, rsqrt, floor, ceil = map(_of_floats, ("sqrt", "rsqrt", "floor", "ceil"))
rint = _of_floats("rint")  # ties go to even
power = _of_floats("pow")  # of a base above 0


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """Both sides are worked out. To guard a load, use `Array.get`."""
    a, b = alike(if_true, if_false)
    return apply("select", a.kind, as_kind(Kind.BOOL, condition), a, b)


def minimum(a: Operand, b: Operand) -> Value:
    """Gives `a` if either is NaN."""
    a, b = alike(a, b)
    return select(b < a, b, a)


def maximum(a: Operand, b: Operand) -> Value:
    """Gives `a` if either is NaN."""
    a, b = alike(a, b)
    return select(b > a, b, a)


def clamp(x: Operand, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def is_nan(x: Value) -> Value:
    """By its bits, since a GLSL compiler may take x != x to be false. No integer is."""
    return x.reinterpreted() & 0x7FFFFFFF > 0x7F800000 if x.kind is Kind.FLOAT else x != x


def within(x: Value, limit: Operand) -> Value:
    return (x >= 0) & (x < limit)


def to_int(x: Value) -> Value:
    """Rounds toward zero, and saturates."""
    return apply("convert", Kind.INT, minimum(maximum(-(2.0**31), x), LARGEST_INT_AS_FLOAT))


def halved_high_product(a: Operand, b: Operand) -> Value:
    """`rounding_high_product` >> 1, which x86 finds sooner. For the CPU only."""
    return apply("halved_high_product", Kind.INT, as_kind(Kind.INT, a), as_kind(Kind.INT, b))


def rounding_high_product(a: Operand, b: Operand) -> Value:
    """⌊(a·b + 2³⁰) / 2³¹⌋, for integers that are not both -2³¹."""
    return apply("rounding_high_product", Kind.INT, as_kind(Kind.INT, a), as_kind(Kind.INT, b))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant comes first."""
    total = as_kind(x.kind, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def log1p(x: Value) -> Value:
    """log(1 + x) for x ≥ 0, with a small relative error near 0 too."""
    series = polynomial(x, [(-1) ** k / (k + 1) for k in range(6)])
    return select(x < 1 / 16, x * series, log(1 + x))


def unravel(position: Value, shape: Sequence[Operand]) -> tuple[Value, ...]:
    index = []
    for extent in reversed(shape[1:]):
        outer = position // extent
        index.append(position - outer * extent)
        position = outer
    return (position, *reversed(index))
