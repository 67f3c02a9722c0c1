"""The errors of convolutions that go through Winograd's or Fourier's transforms."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.polynomial import polynomial

from property_tests.estimate import Arithmetic

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # the usual ones; infinity is always added
# The largest output tile in use for each kernel length, in two dimensions and in one.
TILES_2D = {3: 4, 5: 4, 7: 2}
TILES_1D = {1: 1, 3: 6, 5: 4, 7: 2}
WINOGRAD_ROUNDINGS = 40  # three transforms along two axes, each a short sum


def method_error(
    arithmetic: Arithmetic, src: np.ndarray, weights: np.ndarray, pad: Sequence[int]
) -> np.ndarray | float:
    """What the promised method adds to the error of a plain sum, for an NHWC `src` and OHWI `weights`.

    Both methods mix neighbouring pixels, so an output's error depends on the whole of each input channel.
    """
    if not (arithmetic.precision.fft or arithmetic.precision.winograd):
        return 0.0
    filters, kernel_y, kernel_x, channels = weights.shape
    underflow = arithmetic.stored.tiny / arithmetic.working.epsilon
    if arithmetic.precision.fft:  # each transform errs by about 8u·log₂N, relative to the 2-norm
        points = 4 * (src.shape[1] + kernel_y + sum(pad[:2])) * (src.shape[2] + kernel_x + sum(pad[2:]))
        sizes, gains = np.linalg.norm(src, axis=(1, 2)), np.ones((kernel_y, kernel_x))
        roundings = 3 * 4 * points.bit_length()
    else:
        sizes, gains = np.abs(src).max(axis=(1, 2)), tap_gains((kernel_y, kernel_x))
        roundings = WINOGRAD_ROUNDINGS
    by_group = (sizes + underflow).reshape(len(src), -1, channels)
    spread = np.einsum("oyxc,yx->oc", np.abs(weights), gains).reshape(by_group.shape[1], -1, channels)
    magnitude = np.einsum("ngc,goc->ngo", by_group, spread).reshape(len(src), 1, 1, filters)
    error = arithmetic.gamma(channels + roundings) * magnitude
    return np.where(magnitude > arithmetic.working.largest, np.nan, error)


def winograd_applies_to(kernel: tuple[int, int]) -> bool:
    rows, columns = kernel
    return rows == columns in TILES_2D or (min(kernel) == 1 and max(kernel) in TILES_2D)


def tap_gains(kernel: tuple[int, int]) -> np.ndarray:
    """G such that the terms that make up one output add up to at most max|x|·Σ G|w| in magnitude."""
    tiles = TILES_1D if min(kernel) == 1 else TILES_2D
    return np.outer(*(_gains(tiles[length], length) for length in kernel))


@cache
def _gains(outputs: int, taps: int) -> np.ndarray:
    """For y = Aᵀ((Gw) ⊙ (Bᵀx)): the largest Σⱼ |Aⱼᵢ| |Gⱼₜ| ‖Bⱼ‖₁ over the outputs i, for each tap t."""
    points = np.array(POINTS[: outputs + taps - 2], float)
    input_norms = []
    for j, point in enumerate(points):  # a row of B is a Lagrange polynomial
        others = np.delete(points, j)
        input_norms.append(np.abs(polynomial.polyfromroots(others)).sum() / np.abs(point - others).prod())
    input_norms.append(np.abs(polynomial.polyfromroots(points)).sum())

    def powers(count: int) -> np.ndarray:
        return np.abs(np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]]))

    return np.einsum("ji,jt,j->it", powers(outputs), powers(taps), input_norms).max(axis=0)
