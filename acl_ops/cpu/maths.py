"""exp, log and the like in vectors, within the errors that OpenCL's full profile allows."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from numpy.polynomial.polynomial import polyfit

from acl_ops.formula import Kind, Value, Variable, clamp, minimum, polynomial, rint, select, sqrt, when
from acl_ops.formula.value import apply

LN2 = math.log(2)
LN2_HIGH = 0.693359375  # its products with small integers are exact
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
ROUNDER_BITS, SQRT_HALF_BITS, SIGN = 0x4B400000, 0x3F3504F3, -(2**31)
PI_HIGH = float.fromhex("0x1.921fb54p1")
PI_LOW = math.sin(PI_HIGH)
SIN_REDUCES_UP_TO = 2.0**22
ERF_SATURATES = 4.0


def _with_sign_of(x: Value, magnitude: Value) -> Value:
    return (magnitude.reinterpreted() | x.reinterpreted() & SIGN).reinterpreted()


def _power_of_two(n: Value) -> Value:
    return (n + 127 << 23).reinterpreted()


def _reduce(x: Value) -> tuple[Value, Value]:
    """n and p such that e^x = 2^n (1 + p)."""
    shifted = (x.to(Kind.FLOAT) if x.kind is Kind.DOUBLE else x) * (1 / LN2) + ROUNDER
    whole = shifted - ROUNDER
    r = (
        (x - whole.to(Kind.DOUBLE) * LN2).to(Kind.FLOAT)
        if x.kind is Kind.DOUBLE
        else x - whole * LN2_HIGH - whole * (LN2 - LN2_HIGH)
    )
    rest = polynomial(r, [1 / math.factorial(k) for k in range(2, 8)])
    return shifted.reinterpreted() - ROUNDER_BITS, r + r * r * rest


def exp(x: Value) -> Value:
    n, p = _reduce(clamp(x, -110, 89))
    return (1 + p) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))  # 2^n alone may be out of range


def tanh(x: Value) -> Value:
    n, p = _reduce(2 * minimum(abs(x), 10))
    expm1 = _power_of_two(n) * p + (_power_of_two(n) - 1)
    return _with_sign_of(x, expm1 / (expm1 + 2))


def _log_of_positive(x: Value, kind: Kind, terms: int) -> Value:
    """x = 2^n (1 + f), and log(1 + f) = 2 artanh(s) with s = f / (2 + f)."""
    is_tiny = x < 2.0**-126
    bits = select(is_tiny, x * 2.0**24, x).reinterpreted()
    n = bits - SQRT_HALF_BITS >> 23
    f = ((bits - (n << 23)).reinterpreted() - 1).to(kind)
    s, whole = f / (2 + f), select(is_tiny, n - 24, n).to(kind)
    rest = s * s * polynomial(s * s, [2 / (2 * k + 3) for k in range(terms)])
    return whole * LN2_HIGH + (f - (s * (f - rest) - whole * (LN2 - LN2_HIGH)))


def log(x: Value) -> Value:
    special = select(x == 0, -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), _log_of_positive(x, Kind.FLOAT, 4), special)


def power(x: Value, y: Value) -> Value:
    """In F32, the error of y·log(x) alone would be up to 88 ULP of the result."""
    result = Variable(exp(y * _log_of_positive(x, Kind.DOUBLE, 5)))
    with when(~((x > 0) & (x < math.inf))):
        result.set(exp(y * log(x)))
    return result.now()


@functools.cache
def _erf_polynomials() -> tuple[list[float], list[float]]:
    """erf(x) / x in x² up to 1, and from there log erfc(x) in x - 1, fitted for the error of erf."""
    nodes = (1 + chebpts1(64)) / 2
    near, far = np.sqrt(nodes), 1 + (ERF_SATURATES - 1) * nodes
    erfc = np.array([math.erfc(x) for x in far])
    fits = (
        polyfit(nodes, [math.erf(x) / x for x in near], 6),
        polyfit(far - 1, np.log(erfc), 6, w=erfc + 1e-6),
    )
    first, second = ([float(np.float32(coefficient)) for coefficient in fit] for fit in fits)
    return first, second


def erf(x: Value) -> Value:
    (near, far), size = _erf_polynomials(), minimum(abs(x), ERF_SATURATES)
    n, p = _reduce(polynomial(size - 1, far))
    return select(size < 1, x * polynomial(x * x, near), _with_sign_of(x, 1 - (1 + p) * _power_of_two(n)))


def sin(x: Value) -> Value:
    wide = x.to(Kind.DOUBLE)
    turns = rint(wide * (1 / math.pi))
    r = wide - turns * PI_HIGH - turns * PI_LOW
    sine = (r * polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])).to(Kind.FLOAT)
    odd = (turns.to(Kind.FLOAT) + ROUNDER).reinterpreted() << 31
    result = Variable(select(x == 0, x, (sine.reinterpreted() ^ odd).reinterpreted()))
    with when(abs(x) > SIN_REDUCES_UP_TO):
        result.set(apply("libm_sin", Kind.FLOAT, x))
    return result.now()


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "log": log,
    "tanh": tanh,
    "erf": erf,
    "sin": sin,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow": power,
}
