"""Input data. SHAKE-128 and exact scaling give a case the same bytes on every machine and numpy version."""

import hashlib
from enum import Enum
from functools import cache

import numpy as np

from property_tests.case import STORAGE, Case, TensorSpec, limits_of
from property_tests.estimate import FORMATS

# Each fill with the weight at which it is drawn, simplest first.
FILLS = {
    "exact": 34,  # small integers other than 0
    "uniform": 26,  # in [-1, 1]
    "positive": 6,  # in [0, 1]: rounding errors of one sign add up
    "sparse": 3,  # exact, with half of the values 0
    "cancel": 4,  # large terms that nearly cancel in pairs
    "saturating": 9,  # results of about 3 to 130, where activations flatten and exp overflows
    "small": 8,  # results far below 1
    "large": 5,  # results towards the top of the type's range, and for F16 past it
    "tiny": 5,  # a quarter of the values subnormal
}
INTEGER_FILLS = ("exact", "sparse")
_EXPONENTS: dict[str, dict[str, tuple[int, ...]]] = {
    "saturating": {"F32": (3, 5, 7, 8), "F16": (3, 5, 7, 8)},
    "small": {"F32": (-6, -10, -14, -60), "F16": (-4, -6, -8)},
    "large": {"F32": (12, 20, 60, 100), "F16": (11, 14, 18)},
    "tiny": {"F32": (-124,), "F16": (-12,)},
}


class Role(Enum):
    DATA = "data"  # may change between runs
    STATE = "state"  # data that the operator also writes
    WEIGHTS = "weights"  # may be captured at the first run
    FACTOR = "factor"  # changes like data, scaled like weights
    BIAS = "bias"  # captured like weights, scaled like data


def fill(case: Case, name: str, role: Role, terms: int, step: int = 0) -> np.ndarray:
    """The contents of input `name`, for an operator that sums `terms` products.

    Every other step negates the data of the step before, so that an output which a ReLU zeroed now counts.
    A factor is drawn anew instead, or the signs would cancel.
    """
    tensor = case.tensors[name]
    draw, later = divmod(step, 2)
    if role is Role.FACTOR:
        draw, later, role = step, 0, Role.WEIGHTS
    stream = hashlib.shake_128(f"{case.seed}/{name}{draw or ''}".encode()).digest(4 * tensor.size)
    words = np.frombuffer(stream, "<i4")
    if tensor.dtype not in (*FORMATS, "BF16"):
        values = _integers(~words if later else words, tensor, case.fill, role)
        return values.astype(STORAGE[tensor.dtype]).reshape(tensor.shape)
    dtype = "F16" if tensor.dtype == "F16" else "F32"
    if case.fill in INTEGER_FILLS:
        values = _small_integers(words, 2 if dtype == "F16" else 3, case.fill)
    else:
        values = _shape_reals(words * 2.0**-31, case, dtype, role, terms)
    floats = values.astype(STORAGE[dtype]).reshape(tensor.shape)
    floats = -floats if later else floats
    return (floats.view("<u4") >> 16).astype("<u2") if tensor.dtype == "BF16" else floats


def _small_integers(words: np.ndarray, most: int, fill: str) -> np.ndarray:
    values = ((words >> 8) % most + 1) * np.where(words & 1, 1, -1)
    return values * (words >> 1 & 1) if fill == "sparse" else values


def _integers(words: np.ndarray, tensor: TensorSpec, fill: str, role: Role) -> np.ndarray:
    """Near the offset, at the ends of the type's range, or anywhere in it. A bias is like a few products."""
    lowest, highest = limits_of(tensor.dtype)
    if fill in (*INTEGER_FILLS, "small", "tiny"):
        steps = _small_integers(words, 3 if fill in INTEGER_FILLS else 12, fill).astype(np.int64)
        return tensor.offset + np.where(
            (steps < lowest - tensor.offset) | (steps > highest - tensor.offset), -steps, steps
        )
    if role is Role.BIAS and tensor.dtype == "S32":
        return words >> 17
    if fill in ("large", "saturating"):
        return np.where(
            words & 1, lowest + (words >> 8 & 1).astype(np.int64), highest - (words >> 8 & 1).astype(np.int64)
        )
    first = tensor.offset if fill == "positive" and tensor.offset < highest else lowest
    return first + words.view("<u4").astype(np.int64) % (highest - first + 1)


def moments(tensor: TensorSpec, fill: str) -> tuple[float, float]:
    """The mean and the mean square of an integer tensor's distance from its offset."""
    return _moments(TensorSpec((), tensor.dtype, offset=tensor.offset), fill)


@cache
def _moments(tensor: TensorSpec, fill: str) -> tuple[float, float]:
    steps = _integers(np.arange(256 * 24, dtype="<i4"), tensor, fill, Role.DATA) - tensor.offset
    return int(steps.sum()) / steps.size, int(steps @ steps) / steps.size


def _shape_reals(values: np.ndarray, case: Case, dtype: str, role: Role, terms: int) -> np.ndarray:
    if case.fill == "positive":
        values = np.abs(values)
    elif case.fill == "cancel" and role is Role.WEIGHTS:
        values[1::2] = -values[:-1:2]
    elif case.fill == "cancel" and role is not Role.BIAS:
        values += 64
    elif case.fill in _EXPONENTS and role is not Role.WEIGHTS:
        exponents = _EXPONENTS[case.fill][dtype]
        exponent = exponents[case.seed % len(exponents)]
        if exponent > 0 and role is not Role.BIAS:
            exponent -= terms.bit_length() // 2  # a sum grows as the root of its length
        values *= min(2.0**exponent, FORMATS[dtype].largest)
    if case.fill == "tiny":
        return values
    return np.copysign(np.maximum(np.abs(values), FORMATS[dtype].tiny), values)  # no subnormal by chance
