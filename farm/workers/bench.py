"""One device behind a sandbox that is replaced whenever it dies."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from farm.errors import DeviceError
from farm.workers import session
from farm.workers.device import Device
from farm.workers.sandbox import Sandbox, SandboxDied, SandboxError
from property_tests.outcome import Kind, Outcome
from property_tests.trial import Trial

SLICE_SECONDS = 0.5  # results are handed over at least this often, so that few are lost with a worker
KILLED_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")


class Result(NamedTuple):
    outcome: Outcome
    age: int  # how many cases the same sandbox had run before
    seconds: float


class Bench:
    """Transports offer the same methods from afar. One thread calls them, but any may call `close`."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._sandbox: Sandbox | None = None
        self._identity: dict[str, str] = {}
        self._age = 0
        self._closed = False

    def open(self, fresh: bool = False) -> dict[str, str]:
        """Make sure of a sandbox, or of one that has run nothing yet. Returns the device's identity."""
        if self._sandbox and fresh and self._age:
            self._discard()
        if self._closed:
            raise DeviceError("the run was stopped")
        if not self._sandbox:
            try:
                self._sandbox, self._age = Sandbox(self._device.launch), 0
                self._identity = self._sandbox.call(session.open_target, self._device)
            except SandboxError as error:
                self._discard()
                raise DeviceError(str(error)) from None
        return self._identity

    def run(self, trials: Sequence[bytes], timeout: float, start: int = 0) -> list[Result]:
        """Check pickled trials from `start` on, until they or the time slice run out."""
        results: list[Result] = []
        deadline = time.monotonic() + SLICE_SECONDS
        for trial in trials[start:]:
            results.append(self._check(trial, timeout))
            if time.monotonic() > deadline or not self._sandbox:
                break
        return results

    def probe(self, timeout: float) -> dict[str, Any]:
        try:
            return self._opened(fresh=True).call(session.probe, timeout=timeout)
        except SandboxError:  # the cases have their own chance to show this fault
            return {}
        finally:
            self._age += 1
            if self._sandbox and self._sandbox.closed:
                self._discard()

    def export(self, trial: Trial, symptom: str) -> dict[str, bytes]:
        return self._opened().call(session.export, trial, symptom)

    def close(self) -> None:
        self._closed = True
        if sandbox := self._sandbox:
            sandbox.kill()

    def _opened(self, fresh: bool = False) -> Sandbox:
        self.open(fresh)
        assert self._sandbox
        return self._sandbox

    def _discard(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        self._sandbox = None

    def _check(self, trial: bytes, timeout: float, *, again: bool = True) -> Result:
        sandbox, began = self._opened(), time.monotonic()
        age, self._age = self._age, self._age + 1
        try:
            outcome = sandbox.call(session.check, trial, timeout=timeout)
        except SandboxDied as death:
            self._discard()
            if death.cause in KILLED_FROM_OUTSIDE and again:  # an administrator or a lack of memory, perhaps
                return self._check(trial, timeout, again=False)
            outcome = replace(_fatal(death, sandbox, timeout), method=sandbox.notes.get("running", ""))
        except SandboxError as error:
            raise DeviceError(f"the check itself failed: {error}") from None
        return Result(outcome, age, time.monotonic() - began)


def _fatal(death: SandboxDied, sandbox: Sandbox, timeout: float) -> Outcome:
    where = "configure() or run()" if "running" in sandbox.notes else "validate()"
    if death.cause == "timeout":
        return Outcome.failure(Kind.TIMEOUT, f"{where} hangs", f"{where} took more than {timeout:g} s")
    symptom = f"{where} dies with {death.cause}"
    return Outcome.failure(Kind.CRASH, symptom, f"{symptom}\n{death.log}".strip())
