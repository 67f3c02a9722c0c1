"""Experiments on one device: does this case show the symptom?"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from farm.feed import pack_trial
from farm.transport import RemoteBench
from property_tests.case import Case
from property_tests.knobs import Settings
from property_tests.operators import features_of
from property_tests.outcome import Kind, Outcome, Verdict

MAX_REPEATS = 12
QUICK_TIMEOUT = 0.25  # seconds; with the factor below, how long a variation may take before it counts as hung
SLOWEST_FACTOR = 20


@dataclass(frozen=True)
class Sample:
    case: Case
    features: Settings
    failed: bool


class Lab:
    def __init__(self, device: str, bench: RemoteBench, timeout: float) -> None:
        self.device, self._bench, self._timeout = device, bench, timeout
        self._slowest = self._first_case = 0.0
        self.broken = False  # whether the last call lost the device
        self.repeats = 1  # how often a case must pass to count as passing
        self.hurried = (
            False  # while a hang is explored, to wait out the full timeout each time would eat the run
        )

    def restart(self) -> None:
        self.broken = True
        self._bench.open(fresh=True)
        self.broken = False

    def hurry(self, quick_case: Case) -> None:
        """From now on, give up on a case early. A new sandbox's first case shows how early is safe."""
        self.restart()
        began = time.monotonic()
        passed = self.run(quick_case).fault is None
        self._first_case = time.monotonic() - began if passed else 0.0
        self.hurried = True

    def run(self, case: Case) -> Outcome:
        return self._run(pack_trial(case))

    def _run(self, trial: bytes) -> Outcome:
        quick = QUICK_TIMEOUT + 2 * self._first_case + SLOWEST_FACTOR * self._slowest
        self.broken = True
        result = self._bench.run([trial], min(self._timeout, quick) if self.hurried else self._timeout)[0]
        self.broken = False
        if result.age and not (
            result.outcome.fault and result.outcome.fault.kind in (Kind.CRASH, Kind.TIMEOUT)
        ):
            self._slowest = max(0.9 * self._slowest, result.seconds)
        return result.outcome

    def provoke(self, case: Case, symptom: str, attempts: int | None = None) -> Outcome:
        """The first outcome with the symptom, or else the last."""
        trial = pack_trial(case)
        for _ in range(attempts or self.repeats):
            outcome = self._run(trial)
            if outcome.symptom == symptom or outcome.verdict is Verdict.UNSUPPORTED:
                break
        return outcome

    def after(self, history: Sequence[Case], case: Case) -> Outcome:
        """In a new sandbox that first runs `history`."""
        self.restart()
        for earlier in history:
            self.run(earlier)
        return self.run(case)

    def sample(self, case: Case, symptom: str) -> Sample | None:
        """None if the case tells nothing: it is declined, or fails in another way."""
        outcome = self.provoke(case, symptom)
        if outcome.verdict is Verdict.UNSUPPORTED or outcome.symptom not in (None, symptom):
            return None
        return Sample(case, features_of(case, outcome.method), outcome.symptom == symptom)

    def calibrate(self, case: Case, symptom: str, attempts: int) -> bool:
        """Repeat cases enough to see a fault this frequent 19 times in 20. Returns whether it is flaky."""
        trial = pack_trial(case)
        misses = sum(self._run(trial).symptom != symptom for _ in range(attempts))
        miss_rate = (misses + 1) / (attempts + 2)
        self.repeats = min(MAX_REPEATS, math.ceil(math.log(0.05) / math.log(miss_rate))) if misses else 1
        return misses > 0
