"""Whether errors stand out. Each test asks for a size that matters as well as for significance.

Errors are in units of those of the worst healthy summation order under round-to-nearest, so a healthy
device has 1 or less, and the tests against that model and against peers are one-sided. A case, not an
element, is one observation.
"""

import math
from dataclasses import dataclass

import numpy as np

from reports.model import ErrorStatistics

FALSE_ALARM_RATE = 1e-4  # for a whole run, shared among its comparisons
# For a case's root mean square error: a level, and a generous chance that a healthy case is above it.
LEVELS = ((8.0, 1e-5), (3.0, 1e-3), (1.8, 0.02))
MIN_SHARE = 0.01  # of the cases that must be above a level
MIN_BIAS = {"sums": 0.2}
MIN_BUILTIN_BIAS = 0.6  # an approximation may be off in one direction by a part of an ULP
MIN_RATIO = 1.5  # to peers, or to an earlier run
MIN_CASES = 12
RMS_FLOOR = 0.05  # an exact result must not dominate a geometric mean


@dataclass(frozen=True)
class Signal:
    against: str
    size: float
    cases: np.ndarray  # a mask of those that stand out


def logs(rms: np.ndarray) -> np.ndarray:
    return np.log(np.clip(rms.astype(float), RMS_FLOOR, 1e30))


def against_model(rms: np.ndarray, bias: np.ndarray, aspect: str, comparisons: int) -> Signal | None:
    for level, chance in LEVELS:
        above = rms > level
        share = above.mean()
        if share > max(MIN_SHARE, 3 * chance) and len(rms) * _divergence(share, chance) > _surprise(
            comparisons
        ):
            return Signal("round-to-nearest", float(np.median(rms[above])), above)
    if direction(bias, aspect, comparisons) != "unbiased":
        return Signal("round-to-nearest", float(np.exp(logs(rms).mean())), bias * np.median(bias) >= 0)
    return None


def as_probed(rms: np.ndarray) -> Signal | None:
    """Where a probe has shown the cause already, one clear case is enough."""
    above = rms > LEVELS[0][0]
    return Signal("round-to-nearest", float(np.median(rms[above])), above) if above.any() else None


def direction(bias: np.ndarray, aspect: str, comparisons: int) -> str:
    clipped = np.clip(bias.astype(float), -3, 3)
    mean = clipped.mean()
    error = max(clipped.std(), 0.2) / math.sqrt(len(bias))
    if abs(mean) < MIN_BIAS.get(aspect, MIN_BUILTIN_BIAS) or not _significant(
        mean, error, len(bias), comparisons
    ):
        return "unbiased"
    return "toward zero" if mean < 0 else "away from zero"


def against_peers(rms: np.ndarray, peers_log: np.ndarray, comparisons: int) -> Signal | None:
    """`peers_log` is their mean on the same cases, or NaN. Being worse than a better order is no drift."""
    shared = ~np.isnan(peers_log)
    if shared.sum() < MIN_CASES:
        return None
    own = logs(rms[shared])
    excess = own - peers_log[shared]
    root = math.sqrt(len(own))
    beyond_healthy = own.mean() > math.log(1.15) and _significant(
        own.mean(), own.std() / root, len(own), comparisons
    )
    worse = excess.mean() > math.log(MIN_RATIO) and _significant(
        excess.mean(), excess.std() / root, len(own), comparisons
    )
    return Signal("its peers", math.exp(excess.mean()), shared) if beyond_healthy and worse else None


def against_past(now: ErrorStatistics, then: ErrorStatistics, comparisons: int) -> Signal | None:
    """Two-sided: any marked change of a device's arithmetic is news."""
    change = math.log(now.rms / then.rms)
    error = math.hypot(*(max(s.spread, 0.1) / math.sqrt(s.cases) for s in (now, then)))
    if abs(change) > math.log(MIN_RATIO) and _significant(
        change, error, min(now.cases, then.cases), comparisons
    ):
        return Signal("an earlier run", math.exp(change), np.ones(now.cases, bool))
    return None


def _surprise(comparisons: int) -> float:
    """Minus the logarithm of the chance allowed to one test (Bonferroni, with six tests a comparison)."""
    return math.log(6 * max(1, comparisons) / FALSE_ALARM_RATE)


def _divergence(share: float, chance: float) -> float:
    """Times n, it bounds minus the logarithm of a binomial tail (Chernoff)."""
    return sum(p * math.log(p / q) for p, q in ((share, chance), (1 - share, 1 - chance)) if p > 0)


def _significant(mean: float, standard_error: float, cases: int, comparisons: int) -> bool:
    """Student's t, whose two tails are below (1 + t²/ν)^(-ν/2)."""
    if cases < MIN_CASES:
        return False
    t, freedom = mean / max(standard_error, 1e-9), cases - 1
    return freedom / 2 * math.log1p(t * t / freedom) > _surprise(comparisons)
