"""Knobs: the independent choices that make a case. Drawing, shrinking, regions and coverage share them."""

from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

Settings = dict[str, Any]  # a value for each knob

# Tails live at 1 to 3 and on either side of a vector or tile width.
_SIZE_WEIGHTS = (
    dict.fromkeys((*range(1, 26), 47, 48, 49, 63, 64, 65), 1)
    | dict.fromkeys((6, 11, 12, 13, 24, 31, 32, 33), 3)
    | dict.fromkeys((5, 7, 9, 15, 16, 17), 7)
    | dict.fromkeys((1, 2, 3, 4, 8), 12)
)
LONG_SIZES = (63, 64, 65, 96, 100, 127, 128, 129, 130, 191, 217, 255, 256, 257, 300, 511, 512, 513)
VERY_LONG_SIZES = (1023, 1024, 1025, 2049, 4099)
PAST_16_BITS = 66_051


class Knob:
    """Values, simplest first, with the weight at which each is drawn."""

    def __init__(self, weights: Mapping[Any, float], *, covered: bool = True) -> None:
        self.values = tuple(weights)
        self.covered = covered  # whether it counts in the coverage report
        ends = list(accumulate(weights.values()))
        self._table = [self.values[bisect(ends, (byte + 0.5) / 256 * ends[-1])] for byte in range(256)]

    def pick(self, byte: int) -> Any:
        return self._table[byte]

    def ladder(self, value: Any) -> list[Any]:
        """The simpler values, then `value` itself."""
        if value in self.values:
            return list(self.values[: self.values.index(value) + 1])
        return [*(v for v in self.values if not isinstance(value, int) or v < value), value]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(map(str, self.values))

    def classify(self, value: Any) -> int:
        return len(self.ladder(value)) - (1 if value in self.values else 2)


class Size(Knob):
    """The length of an axis. Lengths above `top` are drawn only for the one long axis of a case."""

    classes = ("1", "2", "3", "4k+1", "4k+2", "4k+3", "4k", "8k", "16k", "long")

    def __init__(self, top: int = 65, weights: Mapping[int, float] | None = None) -> None:
        super().__init__(weights or {size: w for size, w in sorted(_SIZE_WEIGHTS.items()) if size <= top})
        self.values = tuple(sorted({*_SIZE_WEIGHTS, *LONG_SIZES, *VERY_LONG_SIZES}))

    def classify(self, value: int) -> int:
        if value <= 3:
            return max(value, 1) - 1
        if value > 65:
            return 9
        return 2 + value % 4 if value % 4 else 6 + (value % 8 == 0) + (value % 16 == 0)


def flag(share: float) -> Knob:
    return Knob({False: 1 - share, True: share})
