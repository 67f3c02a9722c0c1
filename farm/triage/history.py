"""Failures that need earlier cases to have run in the same process."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise

from property_tests.case import Case


def shorten(
    history: Sequence[Case], still_fails: Callable[[Sequence[Case]], bool], seconds: float
) -> list[Case]:
    """Drop halves, then quarters and so on, while the failure stays. Each try costs a new sandbox."""
    deadline, kept = time.monotonic() + seconds, list(history)
    parts = 2
    while len(kept) > 1 and parts <= 8 and time.monotonic() < deadline:
        cuts = sorted({len(kept) * i // parts for i in range(parts + 1)})
        shorter = (kept[:start] + kept[end:] for start, end in pairwise(cuts))
        found = next((rest for rest in shorter if time.monotonic() < deadline and still_fails(rest)), None)
        kept, parts = (kept, parts * 2) if found is None else (found, 2)
    return kept
