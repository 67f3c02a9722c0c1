"""One device's walk along the cases, with the health checks that tell a sick board from a faulty operator."""

from collections.abc import Callable

from farm.errors import DeviceError
from farm.feed import Feed, pack_trial
from farm.plan import Plan
from farm.transport import RemoteBench
from property_tests.outcome import Kind, Verdict
from reports.store import Store

SUSPICIOUS_STREAK = 8  # failures with no pass between them
HEALTH_ATTEMPTS = 3
HOPELESS_DEATHS = 24  # crashes and hangs before any pass


class Sweep:
    def __init__(self, device: str, bench: RemoteBench, plan: Plan, store: Store, feed: Feed) -> None:
        self._device, self._bench, self._plan, self._store, self._feed = device, bench, plan, store, feed
        self.position = store.done(device)
        self._last_pass = store.last_pass(device)
        self._streak: list[int] = []  # the failures since then that no health check has vouched for
        self._patience = SUSPICIOUS_STREAK
        self._deaths = 0

    def run(self, go_on: Callable[[], bool], on_progress: Callable[[int, int], None]) -> None:
        """Raises `DeviceError` if the device is to be quarantined."""
        identity = self._bench.open()
        self._store.update_device(self._device, identity=identity)
        number, trials = -1, None
        try:
            while go_on() and (self._plan.cases is None or self.position < self._plan.cases):
                portion, place = self._feed.locate(self.position)
                if number != portion:
                    number, trials = portion, self._feed.trials(self._device, portion)
                results = self._bench.run(trials, self._plan.timeout, place)
                self._store.add_results(
                    self._device, self.position, identity, [(r.outcome, r.age) for r in results]
                )
                for result in results:
                    if result.outcome.verdict is Verdict.PASS:
                        self._last_pass, self._streak = self.position, []
                    elif fault := result.outcome.fault:
                        self._streak.append(self.position)
                        self._deaths += fault.kind in (Kind.CRASH, Kind.TIMEOUT)
                    self.position += 1
                on_progress(self.position, sum(result.outcome.verdict is Verdict.FAIL for result in results))
                if len(self._streak) >= self._patience:
                    self._check_health()
                    self._patience *= 2  # a common fault must not cost a new sandbox every few cases
                if self._last_pass is None and self._deaths >= HOPELESS_DEATHS:
                    self._streak = []  # these failures stand: nothing shows that the device was ever well
                    raise DeviceError(f"it crashed or hung {self._deaths} times and never passed a case")
            if self._streak:
                self._check_health()
        except DeviceError:
            if self._streak:
                self._store.withdraw(self._device, self._streak[0])
            raise

    def _check_health(self) -> None:
        """The health case is the last that this device passed. In a new sandbox, it must pass again."""
        if self._last_pass is None:
            return
        trial = pack_trial(self._store.case(self._last_pass))
        for _ in range(HEALTH_ATTEMPTS):
            self._bench.open(fresh=True)
            fault = self._bench.run([trial], self._plan.timeout)[0].outcome.fault
            if fault is None:
                self._streak = []
                return
        raise DeviceError(
            f"it now fails a case that it had passed ({fault and fault.message.splitlines()[0]})"
        )
