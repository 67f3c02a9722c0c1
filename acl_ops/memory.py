"""Workspaces, and the manager that shares them between functions."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple

from acl_ops.device import Device, Region


class Lifetime(Enum):
    TEMPORARY = 0  # needed during a run, and holds nothing between runs
    PERSISTENT = 1  # written by prepare, and read by every run
    PREPARE = 2  # needed during prepare


class MemoryInfo(NamedTuple):
    slot: str
    lifetime: Lifetime
    size: int  # in bytes
    element_size: int = 4
    alignment: int = 64


class Blob(NamedTuple):
    region: Region
    size: int


class MemoryManager:
    """Lends temporary workspace, so that functions which run in turn use the same memory.

    A pool's n-th blob is as large as the n-th largest workspace of any function that has borrowed the
    pool. Functions that run at the same time, on several threads, get a pool each.
    """

    def __init__(self) -> None:
        self._idle: dict[Device, list[list[Blob]]] = {}
        self._lock = threading.Lock()

    @property
    def total_bytes(self) -> int:
        """Held in pools that are not on loan."""
        with self._lock:
            return sum(blob.size for pools in self._idle.values() for pool in pools for blob in pool)

    @contextmanager
    def borrow(self, device: Device, entries: Sequence[MemoryInfo]) -> Iterator[dict[str, Region]]:
        with self._lock:
            pools = self._idle.setdefault(device, [])
            pool = pools.pop() if pools else []
        try:
            regions = {}
            for n, entry in enumerate(sorted(entries, key=lambda entry: -entry.size)):
                if n == len(pool) or pool[n].size < entry.size:
                    pool[n : n + 1] = [Blob(Region(device.allocate(entry.size)), entry.size)]
                regions[entry.slot] = pool[n].region
            yield regions
        finally:
            with self._lock:
                pools.append(pool)
