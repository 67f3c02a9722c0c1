"""Boxes as intervals: decoding them, and the picks of non-maximum suppression on which all devices agree."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from property_tests.case import Case
from property_tests.detection import chance, unjudged, unmodelled
from property_tests.estimate import Arithmetic, Estimate
from property_tests.fills import INTEGER_FILLS
from property_tests.resampling import stacked

FIRST, SECOND = np.s_[..., :2], np.s_[..., 2:]  # the two pairs in a box
MOST_PICKS = 2**13
PICK_WORK = 2000


def likely_scores(case: Case, filled: np.ndarray) -> np.ndarray:
    """From -1/8 to 7/8. With an integer fill they have many ties, also with thresholds."""
    steps = 16 if case.fill in INTEGER_FILLS else 2**16
    return np.floor(chance(case, filled, filled.size) * steps) / steps - 0.125


def corners(low: Estimate, high: Estimate) -> Estimate:
    return stacked([low, high], -2).moved(lambda both: both.reshape(*both.shape[:-2], 4))


def decode(
    arithmetic: Arithmetic, centre: Estimate, size: Estimate, shift: Estimate, growth: Estimate
) -> tuple[Estimate, Estimate]:
    """The low and the high corner."""
    offset = arithmetic.multiply(shift, size)
    half = arithmetic.multiply(arithmetic.builtin("exp", growth), size).scaled(0.5)
    slack = arithmetic.gamma(2) * (abs(centre.value) + abs(offset.value) + abs(half.value))  # of any order
    middle = Estimate(
        centre.value + offset.value, centre.low + offset.low - slack, centre.high + offset.high + slack, slack
    )
    return arithmetic.subtract(middle, half), arithmetic.add(middle, half)


class Candidates(NamedTuple):
    """Best first. Whether one is eligible may be too close to call."""

    boxes: np.ndarray
    classes: np.ndarray  # only boxes of one class suppress each other
    surely: np.ndarray
    maybe: np.ndarray


class Picks(NamedTuple):
    """If a decision after these was too close to call, up to `open` more may follow."""

    places: list[int]  # among the candidates
    open: int

    def listed(self, rows: Estimate, slots: int, each: int = 1) -> Estimate:
        """`each` rows for each pick, and then zeros."""
        known, slot = len(self.places) * each, np.arange(slots).reshape(-1, *[1] * (rows.value.ndim - 1))
        padded = rows.moved(lambda a: np.concatenate([a, np.zeros((slots - known, *a.shape[1:]))]))
        return unmodelled(unjudged(padded, (slot >= known) & (slot < known + self.open * each)))

    def counted(self, each: int = 1) -> Estimate:
        fewest, most = (np.array([float(each * (len(self.places) + more))]) for more in (0, self.open))
        return Estimate(fewest, fewest, most, np.zeros(1))


def suppress(
    arithmetic: Arithmetic,
    boxes: Estimate,
    candidates: Candidates,
    threshold: float,
    most: int,
    per_class: int,
    pixel: int = 0,
) -> Picks:
    """Greedy: a box goes if its intersection with a pick, over their union, is above the threshold."""
    low, high = boxes.low[candidates.boxes], boxes.high[candidates.boxes]
    inner, outer = np.hstack([high[FIRST], low[SECOND]]), np.hstack([low[FIRST], high[SECOND]])
    error = arithmetic.gamma(16)  # of the sides, areas and sums, and of a division

    def area(box: np.ndarray, sign: int) -> np.ndarray:
        sides = box[SECOND] - box[FIRST]
        return np.maximum(sides + pixel + sign * arithmetic.gamma(1) * abs(sides), 0).prod(axis=-1)

    def common(box: np.ndarray, place: int, sign: int) -> np.ndarray:
        both = [np.maximum(box[FIRST], box[place, :2]), np.minimum(box[SECOND], box[place, 2:])]
        return area(np.hstack(both), sign) * (1 + threshold) * (1 + sign * error)

    least, largest = area(inner, -1), area(outer, 1)
    surely, maybe, taken = candidates.surely.copy(), candidates.maybe.copy(), Counter[int]()
    places: list[int] = []
    while len(places) < most and maybe.any():
        if not surely[place := int(maybe.argmax())]:
            return Picks(places, min(most - len(places), int(maybe.sum())))
        places.append(place)
        taken[own := candidates.classes[place]] += 1
        rivals, is_full = candidates.classes == own, taken[own] >= per_class
        maybe &= ~(rivals & (is_full | (common(inner, place, -1) > threshold * (largest + largest[place]))))
        surely &= ~rivals | (common(outer, place, 1) <= threshold * (least + least[place]))
        maybe[place] = False
    return Picks(places, 0)
