"""The error of a convolution that goes through Winograd's transforms."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import polynomial

from property_tests.estimate import Arithmetic

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # the usual ones; infinity is always added
# The largest output tile in use for each kernel length, in two dimensions and in one.
TILES_2D = {3: 4, 5: 4, 7: 2}
TILES_1D = {1: 1, 3: 6, 5: 4, 7: 2}
ROUNDINGS = 40  # three transforms along two axes, each a short sum


class Matrices(NamedTuple):
    """y = a @ ((g @ w) * (b @ x)). How their rows are scaled makes no difference to the errors."""

    a: np.ndarray
    g: np.ndarray
    b: np.ndarray


def applies_to(kernel: tuple[int, int]) -> bool:
    rows, columns = kernel
    return rows == columns in TILES_2D or (min(kernel) == 1 and max(kernel) in TILES_2D)


@cache
def _matrices(outputs: int, taps: int) -> Matrices:
    """Evaluation at the points, and the transpose of interpolation."""
    points = np.array(POINTS[: outputs + taps - 2], float)

    def evaluation(count: int) -> np.ndarray:
        return np.vstack([polynomial.polyvander(points, count - 1), np.eye(count)[-1]])

    return Matrices(
        evaluation(outputs).T, evaluation(taps), np.linalg.inv(evaluation(outputs + taps - 1)).T.round(12)
    )


def error_of_any_tiles(arithmetic: Arithmetic, src: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For an NHWC `src` and OHWI `weights`. Any pixel of a channel may share a tile with an output."""
    kernel, channels = weights.shape[1:3], weights.shape[3]
    tiles = TILES_1D if min(kernel) == 1 else TILES_2D
    gains = [
        np.einsum("ij,jt,jx->it", *map(np.abs, _matrices(tiles[length], length))).max(axis=0)
        for length in kernel
    ]
    sizes = np.abs(src).max(axis=(1, 2)) + arithmetic.stored.tiny / arithmetic.working.epsilon
    magnitude = (sizes @ np.einsum("oyxc,y,x->co", np.abs(weights), *gains))[:, None, None]
    return np.where(
        magnitude > arithmetic.working.largest, np.nan, arithmetic.gamma(channels + ROUNDINGS) * magnitude
    )


def error_of_known_tiles(
    arithmetic: Arithmetic,
    src: np.ndarray,
    weights: np.ndarray,
    corner: tuple[int, int],
    plane: tuple[int, int],
) -> np.ndarray:
    """Follows each step of the promised tiles, which start at the first output.

    `corner` is the padding above and to the left, and `plane` the height and width of the output.
    """
    tile, (filters, *kernel, channels) = arithmetic.precision.winograd_tile, weights.shape
    assert tile
    a, g, b = map(np.kron, *(_matrices(*sizes) for sizes in zip(tile, kernel, strict=True)))
    counts = [-(-length // step) for length, step in zip(plane, tile, strict=True)]
    span = [step + taps - 1 for step, taps in zip(tile, kernel, strict=True)]
    after = [count * step + taps for count, step, taps in zip(counts, tile, kernel, strict=True)]
    padded = np.pad(src, ((0, 0), *zip(corner, after, strict=True), (0, 0)))
    windows = sliding_window_view(padded, span, (1, 2))[:, :: tile[0], :: tile[1]][
        :, : counts[0], : counts[1]
    ]
    x = windows.reshape(-1, channels, len(b)).transpose(2, 0, 1)
    w = weights.reshape(filters, -1, channels).transpose(1, 2, 0)

    def transformed(matrix: np.ndarray, values: np.ndarray, roundings: int) -> tuple[np.ndarray, np.ndarray]:
        """With its error, which includes subnormal numbers that were flushed on the way."""
        sizes = arithmetic.gamma(roundings) * np.abs(values) + roundings * arithmetic.stored.tiny * (
            values != 0
        )
        return np.tensordot(matrix, values, 1), np.tensordot(np.abs(matrix), sizes, 1)

    (v, v_error), (u, u_error) = transformed(b, x, sum(span)), transformed(g, w, len(w) + 1)
    v_size, u_size = np.abs(v) + v_error, np.abs(u) + u_error
    magnitude = v_size @ u_size
    error = v_error @ u_size + v_size @ u_error + arithmetic.gamma(channels + 1) * magnitude
    error += (
        arithmetic.gamma(sum(span) + 1) * (np.abs(v @ u) + error)
        + 2 * (channels + 8) * arithmetic.working.tiny
    )
    error[
        np.tensordot(np.abs(a).max(axis=0), magnitude, 1)[None].repeat(len(b), 0)
        > arithmetic.working.largest / 2**10
    ] = np.nan
    by_tile = np.tensordot(np.abs(a), error, 1).reshape(*tile, len(src), *counts, filters)
    image = by_tile.transpose(2, 3, 0, 4, 1, 5).reshape(
        len(src), counts[0] * tile[0], counts[1] * tile[1], filters
    )
    return image[:, : plane[0], : plane[1]]
