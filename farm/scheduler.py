"""Keeps every device at work, each in a thread of its own, so that none waits for another."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from farm.errors import ConnectionLost, DeviceError
from farm.feed import Feed
from farm.plan import Plan
from farm.sweep import Sweep
from farm.transport import RemoteBench, Transport
from farm.workers.device import Device
from reports.device_ids import matches
from reports.store import Store

POLL_SECONDS = 1.0
OnProgress = Callable[[str, int, int], None]  # a device, its position and its new failures


@dataclass
class Seat:
    """A device's place in the run. It outlasts connections."""

    bench: RemoteBench | None = None
    working: bool = False
    finished: bool = False
    lost_since: float | None = field(default_factory=time.monotonic)
    retry_at: float = 0.0


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        store: Store,
        transport: Transport,
        on_progress: OnProgress,
        before_sweep: Callable[[str, RemoteBench], None] = lambda device, bench: None,
    ) -> None:
        self._plan, self._store, self._transport = plan, store, transport
        self._on_progress, self._before_sweep = on_progress, before_sweep
        self._feed = Feed(plan, store, transport)
        unfinished = (device for device in store.devices() if store.done(device) != plan.cases)
        self._seats = {device: Seat() for device in unfinished if plan.address}  # boards may yet come back
        self._changed = threading.Event()
        self._errors: list[BaseException] = []
        self._deadline = float("inf")
        self._closed = False

    def run(self, seconds: float | None) -> dict[str, RemoteBench]:
        """Returns the benches of the devices that finished in good health."""
        self._deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        while True:
            self._changed.clear()
            if self._errors:
                raise self._errors[0]
            self._seat_devices()
            if not any(map(self._is_awaited, self._seats.values())):
                return {
                    device: seat.bench for device, seat in self._seats.items() if seat.finished and seat.bench
                }
            self._changed.wait(POLL_SECONDS)

    def close(self) -> None:
        self._closed = True
        self._feed.close()
        for seat in self._seats.values():
            if bench := seat.bench:
                bench.close()

    def _go_on(self) -> bool:
        return not self._closed and time.monotonic() < self._deadline

    def _is_awaited(self, seat: Seat) -> bool:
        if seat.working or seat.finished:
            return seat.working
        return seat.lost_since is None or (
            self._go_on() and time.monotonic() - seat.lost_since < self._plan.patience
        )

    def _seat_devices(self) -> None:
        for device in self._transport.devices():
            if self._plan.devices and not matches(device.id, self._plan.devices):
                continue
            seat = self._seats.setdefault(device.id, Seat())
            first_time = seat.retry_at == 0
            may_retry = self._is_awaited(seat) or any(
                other.working and not other.lost_since for other in self._seats.values()
            )
            if (
                not seat.working
                and not seat.finished
                and (first_time or (may_retry and time.monotonic() > seat.retry_at))
            ):
                self._store.update_device(
                    device.id, backend=device.backend, emulated=device.emulated, origin=device.origin
                )
                seat.working, seat.retry_at = True, time.monotonic() + POLL_SECONDS
                threading.Thread(target=self._work, args=(device, seat), name=device.id, daemon=True).start()

    def _work(self, device: Device, seat: Seat) -> None:
        try:
            problem = self._attend(device, seat)
            if problem and seat.bench:
                seat.bench.close()
                seat.bench = None
            if not self._closed:
                self._store.update_device(device.id, problem=problem)
        except BaseException as error:
            self._errors.append(error)
        finally:
            seat.working = False
            self._changed.set()

    def _attend(self, device: Device, seat: Seat) -> str:
        """Returns what went wrong, if anything."""

        def on_progress(position: int, failures: int) -> None:
            seat.lost_since = None
            self._on_progress(device.id, position, failures)

        try:
            seat.bench = bench = self._transport.bench(device)
            sweep = Sweep(device.id, bench, self._plan, self._store, self._feed)
            self._on_progress(device.id, sweep.position, 0)
            self._before_sweep(device.id, bench)
            sweep.run(self._go_on, on_progress)
            self._store.update_device(device.id, probes=bench.probe(max(self._plan.timeout, 10)))
            problem = ""
        except ConnectionLost as error:
            self._feed.leave(device.id, lost=True)
            seat.lost_since, seat.retry_at = (
                seat.lost_since or time.monotonic(),
                time.monotonic() + POLL_SECONDS,
            )
            return f"lost: {error}"
        except DeviceError as error:
            problem = f"quarantined: {error}"
        self._feed.leave(device.id)
        seat.finished = True
        return problem
