"""The one sequence of cases that every device walks along."""

import math
import pickle
import threading
from bisect import bisect
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from farm.plan import Plan
from farm.transport import Transport
from property_tests.case import Case
from property_tests.trial import Trial
from reports.store import BATCH, CaseBatch, Store, unpack

KEPT_BATCHES = 16  # or two a device, if that is more; one that lags further has its references redone


def draw_batch(ops: list[str], seed: int, number: int) -> CaseBatch:
    from property_tests.strategies import draw

    return CaseBatch.of(draw(ops, seed << 32 | number, BATCH))


def pack_trial(case: Case) -> bytes:
    return pickle.dumps(Trial.of(case).worked_out(), pickle.HIGHEST_PROTOCOL)


def pack_trials(packed_cases: bytes, count: int) -> list[bytes]:
    return [pack_trial(case) for case in unpack(packed_cases)[:count]]


class Feed:
    def __init__(self, plan: Plan, store: Store, transport: Transport) -> None:
        self._plan, self._store, self._transport = plan, store, transport
        self._kept: dict[int, Future[Any]] = {}
        self._at: dict[str, int] = {}  # the batch that each device is on
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(KEPT_BATCHES, "feed")

    def trials(self, device: str, number: int) -> Any:
        """A batch, for `bench.run`. The next few are begun, so that the device need not wait."""
        with self._lock:
            self._at[device] = number
            places = sorted(set(self._at.values()))
            ahead = max(1, min(self._transport.cores, KEPT_BATCHES // (2 * len(places))))
            for coming in range(number, number + ahead + 1):
                if coming not in self._kept and self._size(coming) > 0:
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

    def _size(self, number: int) -> int:
        return BATCH if self._plan.cases is None else min(BATCH, self._plan.cases - number * BATCH)

    def _prepare(self, number: int) -> Any:
        if self._store.batch(number) is None:
            self._store.add_batch(
                number, self._transport.compute(draw_batch, self._plan.ops, self._plan.seed, number)
            )
        return self._transport.share(pack_trials, self._store.batch(number), self._size(number))
