"""The one sequence of cases that every device walks along."""

import pickle
import threading
from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from farm.plan import Plan
from farm.transport import Transport
from property_tests.case import Case
from property_tests.trial import Trial
from reports.store import BATCH, CaseBatch, Store, unpack

KEPT_BATCHES = 16  # a device that lags further has its references worked out again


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
        self._kept: OrderedDict[int, Future[Any]] = OrderedDict()
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(KEPT_BATCHES, "feed")

    def trials(self, number: int) -> Any:
        """A batch, for `bench.run`. The next few are begun, so that the device need not wait."""
        with self._lock:
            wanted = self._future(number)
            for ahead in range(number + 1, number + 1 + min(self._transport.cores, KEPT_BATCHES // 2)):
                if self._size(ahead) > 0:
                    self._future(ahead)
            while len(self._kept) > KEPT_BATCHES:
                self._kept.popitem(last=False)
        return wanted.result()

    def forget(self, number: int) -> None:
        """After a loss: the batch may have been held by the host that went."""
        with self._lock:
            self._kept.pop(number, None)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _size(self, number: int) -> int:
        return BATCH if self._plan.cases is None else min(BATCH, self._plan.cases - number * BATCH)

    def _future(self, number: int) -> Future[Any]:
        if number not in self._kept:
            self._kept[number] = self._pool.submit(self._prepare, number)
        self._kept.move_to_end(number)
        return self._kept[number]

    def _prepare(self, number: int) -> Any:
        if self._store.batch(number) is None:
            self._store.add_batch(
                number, self._transport.compute(draw_batch, self._plan.ops, self._plan.seed, number)
            )
        return self._transport.share(pack_trials, self._store.batch(number), self._size(number))
