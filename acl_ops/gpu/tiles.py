"""Which contraction kernel a GPU gets, and into how many shares its sums are split."""

import math
from typing import NamedTuple

from acl_ops.device import Limits
from acl_ops.tensor_info import Shape, ceil_div

GROUPS_PER_UNIT = 2  # work-groups that keep a compute unit busy
FEWEST_TERMS = 64  # in a share


class Tiling(NamedTuple):
    """An invocation sums `rows` by 4 · `strips`. A team of `down` by `across` of them shares its operands."""

    source: str
    rows: int
    strips: int
    down: int = 1
    across: int = 1

    @property
    def team(self) -> int:
        return self.down * self.across

    @property
    def name(self) -> str:
        return f"{self.source.replace('_', ' ')} of {self.down * self.rows}x{4 * self.across * self.strips}"

    def teams(self, shape: Shape) -> int:
        blocks = ceil_div(math.prod(shape[1:4]), self.down * self.rows)
        return shape[0] * blocks * ceil_div(shape[4], 4 * self.across * self.strips)


REGISTERS = Tiling("register_tiles", 4, 1)
NARROW, WIDE = (Tiling("local_tiles", 8, strips, 8, 16) for strips in (1, 2))


def tiling_for(limits: Limits, shape: Shape, indirect: bool) -> Tiling:
    """For sums of (groups, N, H, W, columns)."""
    if indirect or not limits.units_with_local_memory or shape[4] < 16:
        return REGISTERS
    is_full = 2 * WIDE.teams(shape) <= 1.15 * NARROW.teams(shape)
    return (
        WIDE if is_full and WIDE.teams(shape) >= GROUPS_PER_UNIT * limits.units_with_local_memory else NARROW
    )


def shares_for(limits: Limits, shape: Shape, terms: int, indirect: bool) -> int:
    """More than one if loops would be too long, or if there are too few outputs to keep the device busy."""
    tiling = tiling_for(limits, shape, indirect)
    wanted = (
        GROUPS_PER_UNIT * limits.units_with_local_memory * NARROW.team // (tiling.teams(shape) * tiling.team)
    )
    return max(ceil_div(terms, limits.terms_per_launch), min(wanted, terms // FEWEST_TERMS))
