"""The 16 activations by their textbook formulas, with the error that each formula can make."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from property_tests.estimate import Arithmetic, Estimate, Format
from property_tests.knobs import Knob, Settings
from property_tests.precision import Accuracy, Builtins

Array = np.ndarray
_erfc = np.vectorize(math.erfc, otypes=[float])

# What a good maths library achieves. Drift is measured against it.
GOOD_LIBRARY = Builtins(
    exp=Accuracy(1), log=Accuracy(1), tanh=Accuracy(2), erf=Accuracy(2), sqrt=Accuracy(1), divide=Accuracy(1)
)


def _sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


@dataclass(frozen=True)
class Errors:
    """The largest error of each formula at x, where its value is y, given the accuracy of its parts."""

    builtins: Builtins
    working: Format

    def _of(self, accuracy: Accuracy, x: Array, result: Array) -> Array:
        ulps = accuracy.ulps + accuracy.ulps_per_unit * np.minimum(np.abs(x), 128)  # beyond, exp saturates
        return ulps * self.working.epsilon * np.abs(result) + accuracy.absolute

    def _rounding(self, *steps: Array) -> Array:
        return self.working.epsilon * sum(map(np.abs, steps), np.zeros(())) + self.working.tiny

    def none(self, x: Array, y: Array, a: float, b: float) -> Array:
        return np.zeros(x.shape)

    def product(self, x: Array, y: Array, a: float, b: float) -> Array:
        return self._rounding(y, y)

    def linear(self, x: Array, y: Array, a: float, b: float) -> Array:
        return self._rounding(2 * a * x, np.array(b), y)

    def hard_swish(self, x: Array, y: Array, a: float, b: float) -> Array:
        return self._of(self.builtins.divide, x, y) + self._rounding(2 * y, x * (np.abs(x) < 4))

    def sqrt(self, x: Array, y: Array, a: float, b: float) -> Array:
        return self._of(self.builtins.sqrt, x, y)

    def tanh(self, x: Array, y: Array, a: float, b: float) -> Array:
        return abs(a) * self._of(self.builtins.tanh, x, np.tanh(b * x)) + self._rounding(y, y)

    def logistic(self, x: Array, y: Array, a: float, b: float) -> Array:
        through_exp = self._of(self.builtins.exp, x, y * (1 - y)) + self._of(self.builtins.divide, x, y)
        through_tanh = self.builtins.tanh.absolute / 2  # as (1 + tanh(x / 2)) / 2
        return through_exp + through_tanh + self._rounding(y) + 4 * self.working.tiny  # exp may overflow

    def swish(self, x: Array, y: Array, a: float, b: float) -> Array:
        gate = _sigmoid(a * x)
        gate_error = self.logistic(a * x, gate, a, b) + self._rounding(2 * a * x * gate * (1 - gate))
        return np.abs(x) * gate_error + self._rounding(y)

    def soft_relu(self, x: Array, y: Array, a: float, b: float) -> Array:
        inner = self._of(self.builtins.exp, x, _sigmoid(x)) + self.working.epsilon
        return inner + self._of(self.builtins.log, x, y)

    def elu(self, x: Array, y: Array, a: float, b: float) -> Array:
        negative = abs(a) * self._of(self.builtins.exp, x, np.exp(np.minimum(x, 0))) + self._rounding(3 * y)
        return np.where(x > 0, 0, negative)

    def gelu(self, x: Array, y: Array, a: float, b: float) -> Array:
        erf_error = self._of(self.builtins.erf, x, np.minimum(np.abs(x), 1)) + self.working.epsilon
        return np.abs(x) / 2 * erf_error + self._rounding(3 * y)


@dataclass(frozen=True)
class Function:
    formula: Callable[[Array, float, float], Array]
    error: Callable[[Errors, Array, Array, float, float], Array] = Errors.none
    coefficients: tuple[dict[str, float], ...] = field(default=({},))  # those drawn; the default comes first
    builtin: str = "none"  # the library function that decides its accuracy
    turning_point: Callable[[float], float] | None = None
    exact_on_integers: bool = False


def _each(names: str, *rows: tuple[float, ...]) -> tuple[dict[str, float], ...]:
    return tuple(dict(zip(names, map(float, row), strict=True)) for row in rows)


FUNCTIONS = {
    "identity": Function(lambda x, a, b: x),
    "relu": Function(lambda x, a, b: np.maximum(x, 0)),
    "bounded_relu": Function(
        lambda x, a, b: np.minimum(np.maximum(x, 0), a), coefficients=_each("a", (6,), (1.5,), (48,))
    ),
    "lu_bounded_relu": Function(
        lambda x, a, b: np.minimum(np.maximum(x, b), a),
        coefficients=_each("ab", (1, -1), (6, 0.5), (40, -24)),
    ),
    "abs": Function(lambda x, a, b: np.abs(x), turning_point=lambda a: 0),
    "leaky_relu": Function(
        lambda x, a, b: np.where(x > 0, x, a * x),
        Errors.product,
        _each("a", (0.01,), (0.25,), (2,)),
        turning_point=lambda a: 0,
        exact_on_integers=True,
    ),
    "linear": Function(
        lambda x, a, b: a * x + b,
        Errors.linear,
        _each("ab", (1, 0), (2, -3), (-0.5, 1)),
        exact_on_integers=True,
    ),
    "square": Function(
        lambda x, a, b: x * x, Errors.product, turning_point=lambda a: 0, exact_on_integers=True
    ),
    "hard_swish": Function(
        lambda x, a, b: x * np.minimum(np.maximum(x + 3, 0), 6) / 6,
        Errors.hard_swish,
        builtin="divide",
        turning_point=lambda a: -1.5,
    ),
    "sqrt": Function(lambda x, a, b: np.sqrt(x), Errors.sqrt, builtin="sqrt"),
    "tanh": Function(
        lambda x, a, b: a * np.tanh(b * x), Errors.tanh, _each("ab", (1, 1), (2, 0.5), (1.75, 0.625)), "tanh"
    ),
    "logistic": Function(lambda x, a, b: _sigmoid(x), Errors.logistic, builtin="exp"),
    "elu": Function(
        lambda x, a, b: np.where(x >= 0, x, a * np.expm1(np.minimum(x, 0))),
        Errors.elu,
        _each("a", (1,), (0.5,), (1.5,)),
        "exp",
        lambda a: 0,
    ),
    "swish": Function(
        lambda x, a, b: x * _sigmoid(a * x),
        Errors.swish,
        _each("a", (1,), (0.5,), (2,)),
        "exp",
        lambda a: -1.2784645427610738 / a if a else 0,
    ),
    "soft_relu": Function(lambda x, a, b: np.logaddexp(0, x), Errors.soft_relu, builtin="log"),
    "gelu": Function(
        lambda x, a, b: x * _erfc(-x / math.sqrt(2)) / 2,
        Errors.gelu,
        builtin="erf",
        turning_point=lambda a: -0.7517915246935645,
    ),
}


def builtin_of(activation: Mapping[str, Any] | None) -> str:
    return FUNCTIONS[activation["function"]].builtin if activation else "none"


def activate(arithmetic: Arithmetic, x: Estimate, activation: Mapping[str, Any] | None) -> Estimate:
    if activation is None:
        return x
    function = FUNCTIONS[activation["function"]]
    a, b = (float(np.float32(activation.get(name, 0))) for name in "ab")
    x = arithmetic.read(x)
    ends = [x.value, x.low, x.high]
    if function.turning_point:
        ends.append(np.minimum(np.maximum(function.turning_point(a), x.low), x.high))
    points = np.stack(ends)
    results = function.formula(points, a, b)

    error = function.error
    if function.exact_on_integers and _stays_exact(arithmetic, x, a, b):
        error = Errors.none
    allowed = error(Errors(arithmetic.precision.builtins, arithmetic.working), points, results, a, b).max(
        axis=0
    )
    usual = error(Errors(GOOD_LIBRARY, arithmetic.working), x.value, results[0], a, b) / 2
    if function.builtin in ("exp", "erf"):  # a formula that cancels is healthy when it is worked in float64
        usual += 2.0**-45 * np.maximum(np.abs(x.value), 1)
    low, high = results.min(axis=0), results.max(axis=0)
    slope = np.where(x.high > x.low, (high - low) / (x.high - x.low), 0)
    variance = slope * slope * x.variance + usual * usual
    return arithmetic.store(Estimate(results[0], low - allowed, high + allowed, variance))


def _stays_exact(arithmetic: Arithmetic, x: Estimate, a: float, b: float) -> bool:
    short = all(abs(c) <= 64 and (c * 8).is_integer() for c in (a, b))
    in_fp32 = not arithmetic.precision.half_accumulator
    return short and in_fp32 and x.is_integer and bool(np.abs(x.value).max() <= 2**11)


def activation_knobs(none: float) -> dict[str, Knob]:
    """`none` weighs against the 16 functions, which weigh 24 together."""
    weights = {"none": none} | dict.fromkeys(FUNCTIONS, 1.0) | {"relu": 4, "tanh": 3}
    weights |= dict.fromkeys(("bounded_relu", "lu_bounded_relu", "logistic"), 2)
    return {"activation": Knob(weights), "coefficients": Knob({0: 1, 1: 1, 2: 1}, covered=False)}


def activation_params(settings: Settings) -> dict[str, Any]:
    if (name := settings["activation"]) == "none":
        return {}
    choices = FUNCTIONS[name].coefficients
    return {"activation": {"function": name, **choices[settings["coefficients"] % len(choices)]}}


def activation_settings(activation: Mapping[str, Any] | None) -> Settings:
    if activation is None:
        return {"activation": "none", "coefficients": 0}
    choices = FUNCTIONS[activation["function"]].coefficients
    chosen = (i for i, choice in enumerate(choices) if choice.items() <= activation.items())
    return {"activation": activation["function"], "coefficients": next(chosen, 0)}
