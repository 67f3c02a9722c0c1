"""How much Winograd's transforms can amplify rounding errors."""

from functools import cache

import numpy as np
from numpy.polynomial import polynomial

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # the usual ones; infinity is always added
# The largest output tile in use for each kernel length, in two dimensions and in one.
TILES_2D = {3: 4, 5: 4, 7: 2}
TILES_1D = {1: 1, 3: 6, 5: 4, 7: 2}
TRANSFORM_ROUNDINGS = 40  # three transforms along two axes, each a short sum


def applies_to(kernel: tuple[int, int]) -> bool:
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
