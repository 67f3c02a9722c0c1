"""The geometry of the page's pictures and plots."""

import base64
import math
import struct
import zlib
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from reports.model import ErrorStatistics

RED = (224, 49, 49)
FAINTEST = 90  # the opacity, of 255, of a cell with a single wrong element
DECADES = (-2, 4)  # of the error axis
USUAL_BIAS, LARGEST_BIAS = 0.2, 30  # to either side of zero
COLUMNS = ("Sums", "Denormals", "Built-in functions", "Bias of sums")


def heat_map(percentages: ArrayLike) -> str:
    """A PNG with a pixel for each cell, as a URL: far smaller and quicker than an element for each."""
    cells = np.atleast_2d(np.asarray(percentages, np.uint8))
    opacity = bytes([0, *(FAINTEST + (255 - FAINTEST) * percent // 100 for percent in range(1, 101))])
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", cells.shape[1], cells.shape[0], 8, 3, 0, 0, 0),
        b"PLTE" + bytes(RED) * (int(cells.max()) + 1),
        b"tRNS" + opacity[: int(cells.max()) + 1],
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in cells)),
        b"IEND",
    )
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return "data:image/png;base64," + base64.b64encode(png).decode()


def error_position(rms: float) -> int:
    """In percent of a logarithmic axis."""
    low, high = DECADES
    return _percent((math.log10(max(rms, 10.0**low)) - low) / (high - low))


def bias_position(bias: float) -> int:
    """In percent of an axis that is linear near zero and logarithmic far from it."""
    return _percent(0.5 + math.asinh(bias / USUAL_BIAS) / math.asinh(LARGEST_BIAS / USUAL_BIAS) / 2)


def _percent(share: float) -> int:
    return round(4 + 92 * max(0, min(1, share)))


@dataclass
class Strip:
    """Dots along one axis. Of those that fall on one spot, the one with the most cases stands for all."""

    dots: dict[tuple[bool, int], ErrorStatistics] = field(default_factory=dict)  # by (flagged, position)

    def add(self, position: int, row: ErrorStatistics) -> None:
        spot = (row.flagged, position)
        if spot not in self.dots or self.dots[spot].cases < row.cases:
            self.dots[spot] = row


def drift_strips(statistics: list[ErrorStatistics]) -> dict[str, list[Strip]]:
    """For each device, a strip for each of COLUMNS."""
    strips: dict[str, list[Strip]] = defaultdict(lambda: [Strip() for _ in COLUMNS])
    for row in statistics:
        sums, denormals, builtins, bias = strips[row.device]
        {"sums": sums, "denormals": denormals}.get(row.aspect, builtins).add(error_position(row.rms), row)
        if row.aspect == "sums":
            bias.add(bias_position(row.bias), row)
    return dict(strips)
