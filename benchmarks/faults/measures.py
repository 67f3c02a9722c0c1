"""The measurements. Each yields a JSON value for each fault, or pair of faults, that it is given."""

import atexit
import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.faults import acl_method, exam, plain_hypothesis
from benchmarks.faults.planting import COMPARED_KINDS, Fault, plant
from benchmarks.faults.runs import TIMEOUT, Cases, full_run, outcome_of, report_of
from farm.feed import draw_batch, pack_trials
from farm.workers.bench import Bench
from farm.workers.device import Device
from property_tests.case import Case
from property_tests.operators import SUITES
from property_tests.outcome import Outcome, Verdict
from reports.store import BATCH

CALIBRATION = 500  # cases that are timed
PAPER = 50  # questions
SHORT_RUN = 1000  # cases
UNPLANTED = "bench/peer/unplanted"
SKIPPED = Outcome(Verdict.UNSUPPORTED)
DRIFTING_KINDS = ("numeric", "range")  # for which a short run's drift is looked at too

# Each pair shares an operator and a back end, and both faults give wrong values.
PAIRS = (
    ("third-leftover-channel", "even-kernel-right-border"),
    ("tile-straddles-images", "padding-beyond-kernel"),
    ("lone-last-row", "row-padding-ignored"),
    ("third-leftover-channel", "tile-count-mod-8"),
    ("dilation-y-for-x", "grouped-activation-dropped"),
    ("pointwise-ignores-stride", "weights-taken-as-dense"),
    ("overhanging-window", "f16-fast-math-padding"),
    ("rnn-add-tail", "f16-gate-overflows"),
)

Results = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Setup:
    work: Path
    seeds: tuple[int, ...]
    cases: int
    acl_shapes: Path | None

    def device(self, *faults: Fault) -> Device:
        return plant(self.work, faults[0].device, faults)


class Unplanted:
    """The library as it is. Each case runs on it once at most."""

    def __init__(self, setup: Setup, device: str) -> None:
        self._bench = Bench(plant(setup.work, device))
        self._outcomes: dict[int, Outcome] = {}
        atexit.register(self._bench.close)
        self.code = self._bench.open()["code"]

    @functools.cached_property
    def probes(self) -> dict[str, Any]:
        return self._bench.probe(TIMEOUT)

    def outcome(self, case: Case) -> Outcome:
        if id(case) not in self._outcomes:
            self._outcomes[id(case)] = outcome_of(case, self._bench)
        return self._outcomes[id(case)]


_unplanted = functools.cache(Unplanted)


def farm(setup: Setup, faults: Sequence[Fault]) -> Results:
    """For each seed: the number of the first case that fails, or the drift found, or None."""
    for fault in faults:
        device, peer, found = setup.device(fault), _unplanted(setup, fault.device), []
        with closing(Bench(device)) as bench:
            for seed in setup.seeds:
                if bench.open(fresh=fault.remembers)["code"] == peer.code:
                    raise SystemExit(f"{fault.name}: the device runs the unplanted library")
                found.append(_first_sign(fault, Cases(fault.suite, seed, setup.cases), device, bench, peer))
        yield fault.name, found


def _first_sign(
    fault: Fault, cases: Cases, device: Device, bench: Bench, peer: Unplanted
) -> dict[str, Any] | None:
    """A failure or drift counts only if the unplanted library lacks it."""
    outcomes: list[Outcome] = []
    for number, case in enumerate(cases.each(), 1):
        outcomes.append(outcome := outcome_of(case, bench) if fault.is_tried_on(case.op) else SKIPPED)
        if outcome.fault and not peer.outcome(case).fault:
            return {"case": number, "symptom": outcome.symptom}
        if number == cases.count or (number == SHORT_RUN and fault.kind in DRIFTING_KINDS):
            so_far = cases._replace(count=number)
            peer_outcomes = [peer.outcome(c) if fault.is_tried_on(c.op) else SKIPPED for c in so_far.each()]
            probes = {device.id: bench.probe(TIMEOUT), UNPLANTED: peer.probes}
            report = report_of(so_far, {device.id: outcomes, UNPLANTED: peer_outcomes}, probes)
            if drift := next((f for f in report.findings if f.drift and f.devices == [device.id]), None):
                return {"drift": drift.message}
    return None


def control(setup: Setup, faults: Sequence[Fault]) -> Results:
    """Failures of the unplanted library, on all the cases."""
    for suite, device in sorted({(fault.suite, fault.device) for fault in faults}):
        peer = _unplanted(setup, device)
        runs = (map(peer.outcome, Cases(suite, seed, setup.cases).each()) for seed in setup.seeds)
        yield f"{suite} on {device}", [[o.fault.message for o in run if o.fault] for run in runs]


def triage(setup: Setup, faults: Sequence[Fault]) -> Results:
    for fault in faults:
        yield fault.name, _findings(setup, fault)


def pairs(setup: Setup, faults: Sequence[Fault]) -> Results:
    by_name = {fault.name: fault for fault in faults}
    for pair in PAIRS:
        if by_name.keys() >= set(pair):
            yield " + ".join(pair), _findings(setup, *map(by_name.__getitem__, pair))


def _findings(setup: Setup, *faults: Fault) -> list[str]:
    """On the first seed, in a short run unless that finds too few. Native drift is left out."""
    for count in (SHORT_RUN, setup.cases):
        cases = Cases(faults[0].suite, setup.seeds[0], count)
        findings = full_run(cases, setup.device(*faults)).findings
        if any(finding.drift for finding in findings):
            peer = _unplanted(setup, faults[0].device)
            outcomes, probes = list(map(peer.outcome, cases.each())), peer.probes
            native = {f.id for f in report_of(cases, {UNPLANTED: outcomes}, {UNPLANTED: probes}).findings}
            findings = [finding for finding in findings if finding.id not in native]
        if len(findings) >= len(faults):
            break
    return [f"{finding.kind} ({finding.failures} of {count}): {finding.summary}" for finding in findings]


def acl(setup: Setup, faults: Sequence[Fault]) -> Results:
    assert setup.acl_shapes
    for (suite, backend), group in _by_device(faults):
        papers = acl_method.papers(setup.acl_shapes, suite, backend)
        kept, dropped = exam.without_false_alarms(plant(setup.work, backend), papers)
        yield f"({suite} on {backend})", {"false alarms": dropped}
        for fault in group:
            yield fault.name, all(exam.finds(setup.device(fault), [kept]))


def hypothesis(setup: Setup, faults: Sequence[Fault]) -> Results:
    """For each seed, whether it is found in the CPU time that the farm's cases take."""
    for (suite, backend), group in _by_device(faults):
        examples, runs, false_alarms = _affordable_examples(setup, suite, backend), [], 0
        for seed in setup.seeds:
            drawn = plain_hypothesis.paper(suite, seed, examples)
            papers = (drawn[start : start + PAPER] for start in range(0, len(drawn), PAPER))
            kept, dropped = exam.without_false_alarms(plant(setup.work, backend), papers)
            runs.append(kept)
            false_alarms += dropped
        yield f"({suite} on {backend})", {"examples a seed": examples, "false alarms": false_alarms}
        for fault in group:
            yield fault.name, list(exam.finds(setup.device(fault), runs, fresh=fault.remembers))


def _by_device(faults: Sequence[Fault]) -> list[tuple[tuple[str, str], list[Fault]]]:
    faults = [fault for fault in faults if fault.kind in COMPARED_KINDS]
    keys = sorted({(fault.suite, fault.device) for fault in faults})
    return [(key, [fault for fault in faults if (fault.suite, fault.device) == key]) for key in keys]


def _affordable_examples(setup: Setup, suite: str, backend: str) -> int:
    """Both sides pay for drawing, references and checking, and neither for compiling."""
    device = plant(setup.work, backend)
    with closing(Bench(device)) as bench:
        for case in Cases(suite, 0, CALIBRATION).each():
            outcome_of(case, bench)
        began = _cpu_seconds()
        for number in range(CALIBRATION // BATCH):
            for trial in pack_trials(draw_batch(list(SUITES[suite]), 0, number).packed, BATCH):
                bench.run([trial], TIMEOUT)
        farm_seconds = _cpu_seconds() - began
    began = time.process_time()
    paper = plain_hypothesis.paper(suite, 0, CALIBRATION)
    plain_seconds = time.process_time() - began + exam.seconds_to_mark(device, paper)
    return round(setup.cases * farm_seconds / plain_seconds)


def _cpu_seconds() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


MEASURES = {measure.__name__: measure for measure in (control, farm, triage, pairs, acl, hypothesis)}
