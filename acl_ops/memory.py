"""Workspaces, and the manager that shares them between functions."""

from collections.abc import Iterable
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


class Pool:
    """Its n-th blob is as large as the n-th largest workspace of any function that has borrowed it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._blobs: list[tuple[Region, int]] = []
        self.version = object()  # a new one whenever memory moves

    @property
    def total_bytes(self) -> int:
        return sum(size for _, size in self._blobs)

    def regions(self, entries: Iterable[MemoryInfo]) -> dict[str, Region]:
        regions = {}
        for n, entry in enumerate(sorted(entries, key=lambda entry: -entry.size)):
            if n == len(self._blobs) or self._blobs[n][1] < entry.size:
                self._blobs[n : n + 1] = [(Region(self._device.allocate(entry.size)), entry.size)]
                self.version = object()
            regions[entry.slot] = self._blobs[n][0]
        return regions


class MemoryManager:
    """Lends temporary workspace, so that functions which run in turn use the same memory.

    Functions that run at the same time, on several threads, get a pool each.
    """

    def __init__(self) -> None:
        self._idle: dict[Device, list[Pool]] = {}

    @property
    def total_bytes(self) -> int:
        """Held in pools that are not on loan."""
        return sum(pool.total_bytes for pools in list(self._idle.values()) for pool in pools)

    def borrow(self, device: Device) -> Pool:
        try:
            return self._idle.setdefault(device, []).pop()
        except IndexError:
            return Pool(device)

    def give_back(self, device: Device, pool: Pool) -> None:
        self._idle[device].append(pool)
