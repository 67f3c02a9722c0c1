"""The activation functions and their parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from acl_ops.rules import invalid, require

FLOAT32_MAX = float.fromhex("0x1.fffffep127")


class ActivationFunction(IntEnum):
    """In ACL's order. Kernels receive the number at run time."""

    LOGISTIC = 0  # 1 / (1 + e^-x)
    TANH = 1  # a tanh(b x)
    RELU = 2  # max(0, x)
    BOUNDED_RELU = 3  # min(a, max(0, x))
    LU_BOUNDED_RELU = 4  # min(a, max(b, x))
    LEAKY_RELU = 5  # x if x > 0 else a x
    SOFT_RELU = 6  # ln(1 + e^x)
    ELU = 7  # x if x >= 0 else a (e^x - 1)
    ABS = 8
    SQUARE = 9
    SQRT = 10
    LINEAR = 11  # a x + b
    IDENTITY = 12
    HARD_SWISH = 13  # x clamp(x + 3, 0, 6) / 6
    SWISH = 14  # x / (1 + e^(-a x))
    GELU = 15  # x (1 + erf(x / √2)) / 2


_BY_NAME = {function.name.lower(): function for function in ActivationFunction}
_DEFAULTS = {
    "tanh": (1.0, 1.0),
    "bounded_relu": (6.0, 0.0),
    "lu_bounded_relu": (1.0, -1.0),
    "leaky_relu": (0.01, 0.0),
}


@dataclass(frozen=True, slots=True)
class ActivationInfo:
    """`function` is a lower-case name, such as "relu". `a` and `b` default to the textbook function."""

    function: str = "identity"
    a: float | None = None
    b: float | None = None

    @classmethod
    def from_params(cls, params: Mapping[str, Any] | None) -> Self:
        return cls(**params) if params else cls()

    def resolved(self) -> tuple[int, float, float]:
        """What a kernel takes: the function's number, a and b."""
        a, b = _DEFAULTS.get(self.function, (1.0, 0.0))
        a, b = a if self.a is None else self.a, b if self.b is None else self.b
        return _BY_NAME[self.function].value, float(a), float(b)

    def clamp_range(self) -> tuple[float, float] | None:
        """The lower and upper limit, for a function that only clamps."""
        _, a, b = self.resolved()
        return {
            "identity": (-math.inf, math.inf),
            "relu": (0.0, math.inf),
            "bounded_relu": (0.0, a),
            "lu_bounded_relu": (b, a),
        }.get(self.function)

    def check(self) -> None:
        if self.function not in _BY_NAME:
            invalid(f"activation: {self.function!r} is not one of {', '.join(_BY_NAME)}")
        _, a, b = self.resolved()
        require_float32("activation", a, b)
        if self.function == "lu_bounded_relu" and b > a:
            invalid(f"activation: the lower bound b = {b} is above the upper bound a = {a}")


def require_float32(name: str, *values: float) -> None:
    require(all(abs(value) <= FLOAT32_MAX for value in values), f"{name}: must be finite in F32")


IDENTITY = ActivationInfo()
