"""Stockham's mixed-radix FFT, which sorts itself and so needs no digit reversal."""

import cmath
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from acl_ops.formula import Array, Index, Value, specialised
from acl_ops.plan import SHORT_ROW, Plan
from acl_ops.rules import unsupported
from acl_ops.tensor_info import DataType, dense_strides
from acl_ops.view import View

RADICES = (8, 7, 5, 4, 3, 2)


def radices(length: int) -> list[int]:
    found, rest = [], length
    for radix in RADICES:
        while rest % radix == 0:
            found.append(radix)
            rest //= radix
    if rest != 1:
        unsupported(f"src: the length {length} has a prime factor above 7")
    return found


def transform(plan: Plan, data: View, spare: View, axes: Sequence[int], inverse: bool = False) -> View:
    """Unscaled. Overwrites both views, and gives the one that holds the result.

    They are dense, with the real and imaginary parts along axis 0.
    """
    for axis in axes:
        outer, length, inner = (
            math.prod(data.shape[1:axis]),
            data.shape[axis],
            math.prod(data.shape[axis + 1 :]),
        )
        for radix in radices(length):
            length //= radix
            src = _reshaped(data, 2, outer, radix, length, inner).permuted(0, 2, 1, 3, 4)
            dst = _reshaped(spare, 2, outer, length, radix, inner).permuted(0, 3, 1, 2, 4)
            if inverse:  # which is the forward transform with the parts exchanged
                src, dst = src.flipped(0), dst.flipped(0)
            values = functools.partial(_twiddles, radix, length)
            twiddles = plan.constant("twiddles", (2, radix, 1, length, 1), DataType.F32, values)
            order = (2, 3, 4) if inner >= min(length, SHORT_ROW) else (2, 4, 3)
            views = [view.permuted(0, 1, *order) for view in (src, twiddles.broadcast(src.shape), dst)]
            plan.launch(radix_stage, views[0].shape[2:], *views, radix=radix)
            data, spare, inner = spare, data, inner * radix
    return data


def _reshaped(dense: View, *shape: int) -> View:
    return dense.restrided(shape, dense_strides(shape))


def _twiddles(radix: int, length: int) -> np.ndarray:
    angles = np.outer(np.arange(radix), np.arange(length)) * (-2 * np.pi / (radix * length))
    return np.stack([np.cos(angles), np.sin(angles)])


class Complex(NamedTuple):
    real: Value
    imag: Value

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def scaled(self, factor: float) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def times(self, other: "Complex | complex") -> "Complex":
        return Complex(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )

    def turned(self) -> "Complex":
        """Times -i."""
        return Complex(self.imag, -self.real)


@specialised(1, [{"radix": radix} for radix in RADICES])
def radix_stage(at: Index, src: Array, twiddles: Array, dst: Array, *, radix: int) -> None:
    def read(array: Array, k: int) -> Complex:
        return Complex(array[0, k, *at], array[1, k, *at])

    for k, point in enumerate(_butterfly([read(src, k) for k in range(radix)])):
        dst[0, k, *at], dst[1, k, *at] = point.times(read(twiddles, k)) if k else point


def _butterfly(points: list[Complex]) -> list[Complex]:
    count = len(points)
    if count % 2:
        return _odd_butterfly(points)
    even, odd = _butterfly(points[::2]), _butterfly(points[1::2])
    for k in range(1, count // 2):
        odd[k] = odd[k].turned() if 4 * k == count else odd[k].times(cmath.rect(1, -math.tau * k / count))
    return [*map(Complex.plus, even, odd), *map(Complex.minus, even, odd)]


def _odd_butterfly(points: list[Complex]) -> list[Complex]:
    """Outputs k and -k share their cosine and sine sums."""
    half = range(1, len(points) // 2 + 1)
    sums = {j: points[j].plus(points[-j]) for j in half}
    differences = {j: points[j].minus(points[-j]) for j in half}
    result = [functools.reduce(Complex.plus, sums.values(), points[0])] * len(points)
    for k in half:
        angle = math.tau * k / len(points)
        cosines = functools.reduce(
            Complex.plus, [sums[j].scaled(math.cos(j * angle)) for j in half], points[0]
        )
        sines = functools.reduce(Complex.plus, [differences[j].scaled(math.sin(j * angle)) for j in half])
        result[k], result[-k] = cosines.plus(sines.turned()), cosines.minus(sines.turned())
    return result
