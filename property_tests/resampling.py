"""Weighted sums of pixels whose weights are themselves uncertain, one axis at a time."""

from typing import Any, NamedTuple

import numpy as np

from property_tests.estimate import Arithmetic, Estimate


class Weights(NamedTuple):
    """Both are (outputs, pixels)."""

    value: np.ndarray
    doubt: np.ndarray


def spread(outputs: int, pixels: int, places: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Adds up amounts that are (outputs, samples) by pixel."""
    places, amounts = np.broadcast_arrays(places.astype(int) + pixels * np.arange(outputs)[:, None], amounts)
    return np.bincount(places.ravel(), amounts.ravel(), outputs * pixels).reshape(outputs, pixels)


def linear(positions: np.ndarray, slack: float, counts: np.ndarray | float, pixels: int) -> Weights:
    """For sums of samples, each times its count, at positions in the image that may be off by `slack`."""

    def taps(places: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return spread(len(positions), pixels, np.clip(places, 0, pixels - 1), amounts * counts)

    before = np.floor(positions)
    value = taps(before, 1 - (positions - before)) + taps(before + 1, positions - before)
    reach = np.ceil(slack) + 1
    near = (before + step for step in np.arange(-reach, reach + 1))
    doubt: Any = sum(taps(at, slack * (np.abs(at - positions) <= 1 + slack)) for at in near)
    return Weights(value, doubt)


def resampled(
    arithmetic: Arithmetic, image: Estimate, rows: Weights, columns: Weights, terms: int
) -> Estimate:
    """Of an image that is (y, x, channels), where an output sums at most `terms` products."""

    def apply(down: np.ndarray, across: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        return across @ np.tensordot(down, pixels, 1)

    value, size = apply(rows.value, columns.value, image.value), np.abs(image.value)
    most = apply(rows.value + rows.doubt, columns.value + columns.doubt, size + image.radius)
    radius = most * (1 + arithmetic.gamma(terms + 8)) - apply(rows.value, columns.value, size)
    radius += 2 * (terms + 1) * arithmetic.working.tiny * (most > 0)
    return Estimate(value, value - radius, value + radius, np.full(value.shape, np.nan))


def stacked(estimates: list[Estimate], axis: int = 0) -> Estimate:
    parts = zip(*((e.value, e.low, e.high, e.variance) for e in estimates), strict=True)
    value, low, high, variance = (np.stack(np.broadcast_arrays(*part), axis) for part in parts)
    return Estimate(value, low, high, variance)


def may_fall_short(parts: int, length: int) -> np.ndarray:
    """For each i up to `parts`: whether i · length / parts is whole, but in floats may come out below it."""
    i = np.arange(parts + 1)
    return (i * length % parts == 0) & (i % parts > 0) & (parts & parts - 1 > 0)
