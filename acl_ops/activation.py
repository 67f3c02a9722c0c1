"""The activation functions and their parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from acl_ops.formula import (
    Array,
    Index,
    Value,
    Variable,
    clamp,
    erf,
    exp,
    is_nan,
    log1p,
    select,
    sqrt,
    tanh,
    when,
)
from acl_ops.formula.emitter import EMITTER
from acl_ops.rules import invalid, require

FLOAT32_MAX = float.fromhex("0x1.fffffep127")
SOFT_RELU_IS_LINEAR = 20.0  # beyond this, e^-x is lost in rounding


def times_logistic(factor: Value | float, x: Value) -> Value:
    """factor / (1 + e^-x), with no overflow."""
    small = exp(-clamp(abs(x), 0, 110))
    return select(x >= 0, factor, factor * small) / (1 + small)


def safe_tanh(x: Value) -> Value:
    """Arguments are limited to where the result still changes, since built-ins may give inf / inf beyond."""
    return tanh(clamp(x, -10, 10))


def _limited_exp(x: Value) -> Value:
    return exp(clamp(x, -110, SOFT_RELU_IS_LINEAR))


# The lower and upper limit of those that only clamp, given a and b.
CLAMPS: dict[str, Callable[[float, float], tuple[float, float]]] = {
    "identity": lambda a, b: (-math.inf, math.inf),
    "relu": lambda a, b: (0.0, math.inf),
    "bounded_relu": lambda a, b: (0.0, a),
    "lu_bounded_relu": lambda a, b: (b, a),
}
CURVES: dict[str, Callable[[Value, Value, Value], Value]] = {
    "logistic": lambda x, a, b: times_logistic(1.0, x),
    "tanh": lambda x, a, b: a * safe_tanh(b * x),
    "leaky_relu": lambda x, a, b: select(x > 0, x, a * x),
    "soft_relu": lambda x, a, b: select(x > SOFT_RELU_IS_LINEAR, x, log1p(_limited_exp(x))),
    "elu": lambda x, a, b: select(x >= 0, x, a * (_limited_exp(x) - 1)),
    "abs": lambda x, a, b: abs(x),
    "square": lambda x, a, b: x * x,
    "sqrt": lambda x, a, b: sqrt(x),
    "linear": lambda x, a, b: a * x + b,
    "hard_swish": lambda x, a, b: x * clamp(x + 3, 0, 6) / 6,
    "swish": lambda x, a, b: times_logistic(x, a * x),
    "gelu": lambda x, a, b: 0.5 * x * (1 + erf(clamp(x * math.sqrt(0.5), -10, 10))),
}
ACTIVATIONS = (*CLAMPS, *CURVES)
_DEFAULTS = {
    "tanh": (1.0, 1.0),
    "bounded_relu": (6.0, 0.0),
    "lu_bounded_relu": (1.0, -1.0),
    "leaky_relu": (0.01, 0.0),
}


class Clamp(NamedTuple):
    low: float
    high: float

    def __call__(self, x: Value) -> Value:
        """NaN passes through. On a GPU, a negative denormal may compare equal to 0, and must not."""
        if not EMITTER.get().may_flush:
            return clamp(x, self.low, self.high)
        raised = select(x <= self.low, self.low, x)  # GLSL compilers make this a max(), which loses NaN
        return select(is_nan(x), x, select(raised > self.high, self.high, raised))


class Curve(NamedTuple):
    number: Any  # its place in CURVES: they share a compiled kernel
    a: Any
    b: Any

    def __call__(self, x: Value) -> Value:
        result = Variable(x)
        for number, curve in enumerate(CURVES.values()):
            with when(self.number == number):
                result.set(curve(x, self.a, self.b))
        return result.now()


Activation = Clamp | Curve


def activate(at: Index, src: Array, dst: Array, activation: Activation) -> None:
    dst[at] = activation(src[at])


@dataclass(frozen=True, slots=True)
class ActivationInfo:
    """`function` is one of `ACTIVATIONS`. `a` and `b` default to the textbook function."""

    function: str = "identity"
    a: float | None = None
    b: float | None = None

    @classmethod
    def from_params(cls, params: Mapping[str, Any] | None) -> Self:
        return cls(**params) if params else cls()

    def _coefficients(self) -> tuple[float, float]:
        a, b = _DEFAULTS.get(self.function, (1.0, 0.0))
        return float(a if self.a is None else self.a), float(b if self.b is None else self.b)

    def resolved(self) -> Activation:
        """An argument for a formula, which can call it."""
        if self.function in CLAMPS:
            return Clamp(*CLAMPS[self.function](*self._coefficients()))
        return Curve(list(CURVES).index(self.function), *self._coefficients())

    def check(self) -> None:
        if self.function not in ACTIVATIONS:
            invalid(f"activation: {self.function!r} is not one of {', '.join(ACTIVATIONS)}")
        a, b = self._coefficients()
        require_float32("activation", a, b)
        if self.function == "lu_bounded_relu" and b > a:
            invalid(f"activation: the lower bound b = {b} is above the upper bound a = {a}")


def require_float32(name: str, *values: float) -> None:
    require(all(abs(value) <= FLOAT32_MAX for value in values), f"{name}: must be finite in F32")


IDENTITY = ActivationInfo()
