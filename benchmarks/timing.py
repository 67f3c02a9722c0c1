"""Times contenders side by side."""

import math
import statistics
import time
from collections.abc import Callable, Mapping

ROUNDS = 5
SECONDS_PER_ROUND = 0.004


def race(contenders: Mapping[str, Callable[[], object]], pause: float = 0.0) -> dict[str, float]:
    """Seconds a call: the best round's mean. Rounds alternate, so that all meet the same machine.

    `pause` lets the last contender's threads stop spinning.
    """
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            time.sleep(pause)
            call()
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < SECONDS_PER_ROUND or not calls:
                call()
                calls += 1
            best[name] = min(best[name], elapsed / calls)
    return best


def summary(ratios: Mapping[str, float]) -> str:
    worst, mean = min(ratios, key=ratios.__getitem__), statistics.geometric_mean(ratios.values())
    return f"geometric mean {mean:.2f}× of {len(ratios)}, lowest {ratios[worst]:.2f}× ({worst})"
