"""The one sequence of cases that every device walks along."""

import math
import pickle
import threading
from bisect import bisect
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from farm.plan import Plan
from farm.transport import Transport
from property_tests.case import Case
from property_tests.trial import Trial
from reports.store import BATCH, CaseBatch, Store, unpack

KEPT_BATCHES = 16  # or two a device, if that is more; one that lags further has its references redone
PORTION_ELEMENTS = 2**20  # with its references, an element takes some 20 bytes


def draw_batch(ops: list[str], seed: int, number: int) -> CaseBatch:
    from property_tests.strategies import draw

    return CaseBatch.of(draw(ops, seed << 32 | number, BATCH))


def pack_trial(case: Case) -> bytes:
    return pickle.dumps(Trial.of(case).worked_out(), pickle.HIGHEST_PROTOCOL)


def pack_trials(packed_cases: bytes, count: int, first: int = 0) -> list[bytes]:
    return [pack_trial(case) for case in unpack(packed_cases)[first : first + count]]


def cuts_of(batch: Sequence[Case]) -> Iterator[int]:
    """Where to divide a batch, so that the references of large cases are not all in memory at once."""
    held = 0
    for position, case in enumerate(batch):
        size = sum(tensor.size for tensor in case.tensors.values())
        if held and held + size > PORTION_ELEMENTS:
            yield position
            held = 0
        held += size


class Feed:
    """It counts in portions. A portion is a batch, unless the plan cuts that."""

    def __init__(self, plan: Plan, store: Store, transport: Transport) -> None:
        self._plan, self._store, self._transport = plan, store, transport
        self._starts = plan.cuts and sorted([*range(0, plan.cases or 0, BATCH), *plan.cuts])
        self._kept: dict[int, Future[Any]] = {}
        self._at: dict[str, int] = {}  # the batch that each device is on
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(KEPT_BATCHES, "feed")

    def locate(self, position: int) -> tuple[int, int]:
        """The portion that holds a case, and the case's place in it."""
        if not self._starts:
            return divmod(position, BATCH)
        number = bisect(self._starts, position) - 1
        return number, position - self._starts[number]

    def trials(self, device: str, number: int) -> Any:
        """A portion, for `bench.run`. The next few are begun, so that the device need not wait."""
        with self._lock:
            self._at[device] = number
            places = sorted(set(self._at.values()))
            ahead = max(1, min(self._transport.cores, KEPT_BATCHES // (2 * len(places))))
            for coming in range(number, number + ahead + 1):
                if coming not in self._kept and self._span(coming):
                    self._kept[coming] = self._pool.submit(self._prepare, coming)
            wanted = self._kept[number]

            def wait(batch: int) -> float:
                """In batches, until the nearest device behind it gets there."""
                return batch - places[bisect(places, batch) - 1] if batch >= places[0] else math.inf

            for batch in sorted(self._kept, key=wait)[KEPT_BATCHES:]:
                if wait(batch) > ahead:
                    del self._kept[batch]
        return wanted.result()

    def leave(self, device: str, *, lost: bool = False) -> None:
        """After a loss, its batch is made again: the host that went may have held it."""
        with self._lock:
            number = self._at.pop(device, -1)
            if lost:
                self._kept.pop(number, None)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _span(self, portion: int) -> range:
        total = self._plan.cases or (portion + 1) * BATCH
        if not self._starts:
            return range(portion * BATCH, min((portion + 1) * BATCH, total))
        return range(*[*self._starts[portion : portion + 2], total, total][:2])

    def _prepare(self, portion: int) -> Any:
        span = self._span(portion)
        number, first = divmod(span.start, BATCH)
        if self._store.batch(number) is None:
            self._store.add_batch(
                number, self._transport.compute(draw_batch, self._plan.ops, self._plan.seed, number)
            )
        return self._transport.share(pack_trials, self._store.batch(number), len(span), first)
