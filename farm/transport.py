"""How the scheduler reaches devices and spare cores: directly, or through Ray (see `farm.cluster`)."""

import os
from collections.abc import Callable, Sequence
from queue import LifoQueue
from typing import Any, Protocol, TypeVar

from farm.errors import ConnectionLost
from farm.workers.bench import Bench, Result
from farm.workers.device import Device, Launch
from farm.workers.sandbox import Sandbox, SandboxDied

T = TypeVar("T")


class RemoteBench(Protocol):
    """The methods of `Bench`. They block, and raise `ConnectionLost` or `DeviceError`."""

    def open(self, fresh: bool = False) -> dict[str, str]: ...

    def run(self, trials: Any, timeout: float, start: int = 0) -> list[Result]:
        """`trials` is a list of pickled trials, or what `Transport.share` returned for one."""

    def probe(self, timeout: float) -> dict[str, Any]: ...

    def close(self) -> None:
        """Never raises or waits, and ends a call that another thread has in progress."""


class Transport(Protocol):
    """Called from many threads at once."""

    @property
    def cores(self) -> int:
        """How many calls of `compute` and `share` can usefully run side by side."""

    def devices(self) -> list[Device]:
        """Those present now. Called about once a second."""

    def bench(self, device: Device) -> RemoteBench: ...

    def compute(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a module-level function on a spare core. Raises `ConnectionLost`."""

    def share(self, function: Callable[..., list[bytes]], *arguments: Any) -> Any:
        """Like `compute`, but the result may stay where it is for as long as the returned handle lives."""

    def close(self) -> None: ...


class DirectTransport:
    """Drives this host's sandboxes from the calling process."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self._devices = list(devices)
        self.cores = min(8, len(os.sched_getaffinity(0)))
        self._started: list[Sandbox] = []
        self._idle: LifoQueue[Sandbox | None] = LifoQueue()
        for _ in range(self.cores):
            self._idle.put(None)

    def devices(self) -> list[Device]:
        return self._devices

    def bench(self, device: Device) -> Bench:
        return Bench(device)

    def compute(self, function: Callable[..., T], *arguments: Any) -> T:
        helper = self._idle.get()
        try:
            if helper is None or helper.closed:
                helper = Sandbox(Launch(env={"OPENBLAS_NUM_THREADS": "1"}))
                self._started.append(helper)
            return helper.call(function, *arguments, timeout=float("inf"))
        except SandboxDied as death:
            raise ConnectionLost(f"a process that prepares cases ended with {death}") from None
        finally:
            self._idle.put(helper)

    share = compute

    def close(self) -> None:
        for helper in self._started:
            helper.kill()
