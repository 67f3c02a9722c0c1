"""A small record of where an output is wrong, for `farm repro` and the report's pictures."""

from typing import Any

import numpy as np

from property_tests.trial import Expected

SAMPLES = 8
MAX_CELLS = 48  # along an axis of a picture


def describe(
    name: str, axes: tuple[str, ...], wrong: np.ndarray, actual: np.ndarray, expected: Expected
) -> dict[str, Any]:
    """JSON data. `profiles` and `plane` hold the percentage of wrong elements in each cell.

    Numbers in `samples` are text, since JSON has no NaN.
    """
    shape = ((1,) * len(axes) + wrong.shape)[-max(len(axes), wrong.ndim) :]
    names = tuple(f"axis {i}" for i in range(len(shape) - len(axes))) + axes
    places = np.argwhere(wrong)
    samples = [
        {
            "index": place.tolist(),
            "expected": f"{expected.value[tuple(place)]:.9g}",
            "low": f"{expected.low[tuple(place)]:.9g}",
            "high": f"{expected.high[tuple(place)]:.9g}",
            "actual": f"{float(actual[tuple(place)]):.9g}",
        }
        for place in places[:SAMPLES]
    ]
    cube = wrong.reshape(shape)
    plane = (names.index("y"), names.index("x")) if "y" in names else (len(shape) - 2, len(shape) - 1)
    return {
        "tensor": name,
        "shape": list(shape),
        "axes": list(names),
        "wrong": len(places),
        "samples": samples,
        "profiles": [_shares(cube, (axis,)) for axis in range(len(shape))],
        "plane_axes": list(plane),
        "plane": _shares(cube, plane),
    }


def _shares(wrong: np.ndarray, kept: tuple[int, ...]) -> Any:
    shares = wrong.mean(axis=tuple(axis for axis in range(wrong.ndim) if axis not in kept))
    for axis, length in enumerate(shares.shape):
        if length > MAX_CELLS:
            shares = np.maximum.reduceat(shares, np.arange(MAX_CELLS) * length // MAX_CELLS, axis)
    return np.ceil(100 * shares).astype(int).tolist()
