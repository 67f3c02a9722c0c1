"""Failures that need earlier cases to have run in the same process."""

import time
from collections.abc import Sequence
from itertools import pairwise

from farm.triage.lab import Lab
from reports.findings import Finding
from reports.store import Failure, Store

RECENT = 64  # cases, which are tried before the whole history
CONFIRMATIONS = 3
MAX_PARTS = 8


def blame_history(
    store: Store, lab: Lab, failure: Failure, seconds: float, to_shorten: float
) -> Finding | None:
    """A finding with the cases that lead up to the failure, if replaying them brings it back each time."""
    case, deadline = store.case(failure.number), time.monotonic() + seconds

    def fails_after(history: Sequence[int]) -> bool:
        lab.restart()
        for number in history:
            if time.monotonic() > deadline:
                return False
            lab.run(store.case(number))
        return lab.run(case).symptom == failure.fault.symptom

    whole = range(max(0, failure.number - failure.age), failure.number)
    for history in dict.fromkeys((whole[-RECENT:], whole)):
        if history and all(fails_after(history) for _ in range(CONFIRMATIONS)) and not fails_after(()):
            break
    else:
        return None
    deadline, kept, parts = time.monotonic() + to_shorten, list(history), 2
    while len(kept) > 1 and parts <= MAX_PARTS:  # drop halves, then quarters and so on
        cuts = sorted({len(kept) * i // parts for i in range(parts + 1)})
        shorter = (kept[:start] + kept[end:] for start, end in pairwise(cuts) if time.monotonic() < deadline)
        kept, parts = next(((rest, 2) for rest in shorter if fails_after(rest)), (kept, 2 * parts))
    finding = Finding.of(case, failure.fault, failure.device)
    finding.history = [store.case(number) for number in kept]
    return finding
