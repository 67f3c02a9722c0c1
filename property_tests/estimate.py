"""Interval arithmetic for references: the true value, what a correct device may return, and its usual error.

A correct device may sum in any order, fuse or not, round in any direction, flush subnormal numbers, and
round to the tensor's type between the steps of an operator. The intervals admit just that.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import ArrayLike

from property_tests.precision import Accuracy, Precision

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]  # bilinear, mapped over a leading axis of both

# Mean square of the relative error of one rounding to nearest, in units of ulp(1), for log-uniform values.
ROUNDING_VARIANCE = 0.045
_EXPONENT_BITS = np.uint64(0x7FF << 52)
MONOTONIC: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


@dataclass(frozen=True)
class Format:
    epsilon: float  # ulp(1)
    tiny: float  # the smallest normal number
    largest: float

    def ulp(self, x: np.ndarray) -> np.ndarray:
        binade = (x.view(np.uint64) & _EXPONENT_BITS).view(np.float64)
        return np.minimum(np.maximum(binade, self.tiny), self.largest) * self.epsilon

    def round_down(self, x: np.ndarray) -> np.ndarray:
        """The least that `x` can become when stored, under any rounding mode and with flushing to zero."""
        step = self.ulp(x)
        low = np.floor(x / step) * step
        low[(low > 0) & (low < self.tiny)] = 0
        low[low < -self.largest] = -np.inf
        return np.minimum(low, self.largest)


FORMATS = {
    "F32": Format(2.0**-23, 2.0**-126, float(np.finfo(np.float32).max)),
    "F16": Format(2.0**-10, 2.0**-14, 65504.0),
}


@dataclass(frozen=True)
class Estimate:
    """NaN bounds admit anything: the result overflowed on the way, or is undefined."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    variance: np.ndarray  # of the error of the least accurate summation order under round-to-nearest

    @staticmethod
    def exactly(array: ArrayLike) -> "Estimate":
        value = np.array(array, np.float64, ndmin=1)
        return Estimate(value, value, value, np.zeros(value.shape))

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Estimate":
        """After a reshape, transposition or other change of places."""
        value = move(self.value)
        low, high = (value, value) if self.is_point else (move(self.low), move(self.high))
        return Estimate(value, low, high, move(self.variance))

    def reshaped(self, shape: tuple[int, ...]) -> "Estimate":
        return self.moved(lambda array: array.reshape(shape))

    def scaled(self, factor: float) -> "Estimate":
        low, high = (self.low, self.high) if factor >= 0 else (self.high, self.low)
        return Estimate(self.value * factor, low * factor, high * factor, self.variance * factor**2)

    @property
    def is_point(self) -> bool:
        return self.low is self.high

    @property
    def radius(self) -> np.ndarray:
        return np.maximum(self.high - self.value, self.value - self.low)

    @property
    def is_integer(self) -> bool:
        return bool((np.floor(self.low) == np.ceil(self.high)).all())


class Arithmetic:
    """The steps that operators are made of, for one data type and one promise of precision."""

    def __init__(self, dtype: str, precision: Precision, *, measure_subnormals: bool = False) -> None:
        self.precision = precision
        self.stored = FORMATS[dtype]
        self.working = self.stored if precision.half_accumulator else FORMATS["F32"]
        self._measure_subnormals = measure_subnormals

    def read(self, x: Estimate) -> Estimate:
        """An operand as the device may see it: a subnormal number may read as zero."""
        subnormal = (np.abs(x.value) < self.stored.tiny) & (x.value != 0)
        if not subnormal.any():
            return x
        low = np.where(subnormal, np.minimum(x.low, 0), x.low)
        return Estimate(x.value, low, np.where(subnormal, np.maximum(x.high, 0), x.high), x.variance)

    def compared(self, x: Estimate, *rivals: Estimate) -> Estimate:
        """The candidates for a maximum or minimum. All subnormal ones may compare as 0, so any may win."""
        tiny, values = self.working.tiny, np.concatenate([each.value.ravel() for each in (x, *rivals)])
        if not (equals := values[np.abs(values) < tiny]).any():
            return x
        low, high = np.minimum(x.low, equals.min()), np.maximum(x.high, equals.max())
        return either(np.abs(x.value) < tiny, replace(x, low=low, high=high), x)

    def store(self, x: Estimate) -> Estimate:
        stored = self.stored
        step = stored.ulp(x.value)
        variance = x.variance + np.where(x.value % step == 0, 0, step * step / 12)
        if not self._measure_subnormals:  # flushing is measured apart, so that it is not blamed on sums
            variance[(np.abs(x.value) < stored.tiny) & (x.value != 0)] = np.nan
        return Estimate(x.value, stored.round_down(x.low), -stored.round_down(-x.high), variance)

    def add(self, x: Estimate, y: Estimate) -> Estimate:
        x, y = self.read(x), self.read(y)
        return self.store(
            Estimate(x.value + y.value, x.low + y.low, x.high + y.high, x.variance + y.variance)
        )

    def subtract(self, x: Estimate, y: Estimate) -> Estimate:
        return self.add(x, y.scaled(-1))

    def multiply(self, x: Estimate, y: Estimate) -> Estimate:
        x, y = self.read(x), self.read(y)
        corners = np.stack([a * b for a in (x.low, x.high) for b in (y.low, y.high)])
        variance = x.variance * y.value**2 + y.variance * x.value**2
        return self.store(Estimate(x.value * y.value, corners.min(axis=0), corners.max(axis=0), variance))

    def divide(self, x: Estimate, y: Estimate) -> Estimate:
        """Anything may come of a divisor that may be 0, or whose inverse may be subnormal."""
        x, y = self.read(x), self.read(y)
        corners = np.stack([a / b for a in (x.low, x.high) for b in (y.low, y.high)])
        undefined = (y.low <= 0) & (y.high >= 0) | (np.abs(y.value) > 1 / FORMATS["F32"].tiny)
        corners, value = np.where(undefined, np.nan, corners), x.value / y.value
        variance = (x.variance + y.variance * value**2) / y.value**2
        return self._widened("divide", Estimate(value, corners.min(axis=0), corners.max(axis=0), variance), 0)

    def builtin(self, name: str, x: Estimate) -> Estimate:
        """One of `MONOTONIC`."""
        x = self.read(x)
        value, *ends = (MONOTONIC[name](part) for part in (x.value, x.low, x.high))
        low, high = np.minimum(*ends), np.maximum(*ends)
        slope = np.where(x.high > x.low, (high - low) / (x.high - x.low), 0)
        return self._widened(name, Estimate(value, low, high, slope * slope * x.variance), x.value)

    def power(self, x: Estimate, y: Estimate) -> Estimate:
        """For an exact `y`. A device may work it out as 2^(y·log₂x), so its error grows with that product."""
        x = self.read(x)
        value, *ends = (np.power(part, y.value) for part in (x.value, x.low, x.high))
        logarithm = np.nan_to_num(y.value * np.log(np.abs(x.value)), posinf=0, neginf=0)
        variance = (
            x.variance * (y.value * value / x.value) ** 2 + (self.working.epsilon * logarithm * value) ** 2
        )
        result = Estimate(value, np.minimum(*ends), np.maximum(*ends), variance)
        return self._widened("pow", result, np.abs(logarithm) + np.abs(y.value) / 2)

    def sin(self, x: Estimate) -> Estimate:
        x = self.read(x)
        value, spread = np.sin(x.value), x.radius  # its slope is at most 1
        return self._widened("sin", Estimate(value, value - spread, value + spread, x.variance), x.value)

    def _widened(self, name: str, y: Estimate, argument: np.ndarray | float) -> Estimate:
        """By the error that the library function of this name may make."""
        accuracy: Accuracy = getattr(self.precision.builtins, name)
        relative = (
            accuracy.ulps + accuracy.ulps_per_unit * np.minimum(np.abs(argument), 128)
        ) * self.working.epsilon
        low = y.low * (1 - relative * np.sign(y.low)) - accuracy.absolute
        high = y.high * (1 + relative * np.sign(y.high)) + accuracy.absolute
        return self.store(
            Estimate(y.value, low, high, y.variance + (self.working.epsilon * y.value / 2) ** 2)
        )

    def total(self, x: Estimate, axis: int) -> Estimate:
        """The sums along an axis, which stays with a length of 1."""
        terms = x.value.shape[axis]
        rows = x.moved(lambda a: np.moveaxis(a, axis, -1).reshape(-1, terms))
        sums = self.contract(np.matmul, rows, Estimate.exactly(np.ones((terms, 1))), terms)
        sums = replace(sums, variance=sums.variance + rows.variance.sum(axis=1, keepdims=True))
        return sums.reshaped(np.take(x.value, [0], axis).shape)

    @property
    def unstored(self) -> "Arithmetic":
        """For the inner steps of an operator, which stay in the working type. End with `store`."""
        inner = copy.copy(self)
        inner.stored = self.working
        return inner

    def gamma(self, roundings: int) -> float:
        """The relative error that so many roundings, in any direction, can add up to."""
        return math.expm1(min(roundings * math.log1p(self.working.epsilon), 50))

    def contract(
        self,
        product: Product,
        x: Estimate,
        w: Estimate,
        terms: int,
        bias: Estimate | None = None,
        method_error: np.ndarray | float = 0.0,
        bias_magnitude: np.ndarray | float = 0.0,
    ) -> Estimate:
        """Sums of at most `terms` products of `x` and `w`, plus `bias` as one more term or added after.

        If the bias is itself a sum that may be interleaved with this one, `bias_magnitude` is its Σ|terms|.
        """
        x, w = self.read(x), self.read(w)
        x_size, w_size = np.abs(x.value), np.abs(w.value)
        pairs = [(x.value, w.value), (x_size, w_size), (x_size * x_size, w_size * w_size)]
        if not (x.is_point and w.is_point):
            pairs += [(x.radius, w_size), (x_size + x.radius, w.radius)]
        total, magnitude, squares, *inherited = product(*map(np.stack, zip(*pairs, strict=True)))

        working = self.working
        offset = 0.0 if bias is None else np.abs(bias.value)
        radius = sum(inherited, np.zeros(total.shape) + method_error)
        magnitude = magnitude + radius + offset + bias_magnitude
        operands = (x, w) if bias is None else (x, w, bias)
        if radius.any() or magnitude.max() > 2 / working.epsilon or not all(o.is_integer for o in operands):
            radius = radius + self.gamma(terms + 2) * magnitude + 2 * terms * working.tiny * (magnitude > 0)
            radius[magnitude + radius > working.largest] = np.nan
            # One term at a time is the worst healthy order. Its partial sums are a random walk that is tied
            # to the bias at one end and to the result at the other.
            partial_sums = terms * (squares / 6 + total * total / 3 + offset * (offset + np.abs(total)))
            variance = ROUNDING_VARIANCE * working.epsilon**2 * (partial_sums + squares) * (squares > 0)
            variance += terms * (working.tiny * working.epsilon) ** 2 / 12 * (squares > 0)
        else:  # small integers: every partial sum is representable
            variance = radius
        dot = self.store(Estimate(total, total - radius, total + radius, variance))
        return dot if bias is None else self.add(dot, bias)


def either(condition: np.ndarray, x: Estimate, y: Estimate) -> Estimate:
    return Estimate(*(np.where(condition, getattr(x, f.name), getattr(y, f.name)) for f in fields(Estimate)))
