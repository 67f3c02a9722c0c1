"""Works through the failures of one symptom in one family of operators, until each belongs to a finding."""

from collections.abc import Mapping
from dataclasses import replace

from farm.triage.history import shorten
from farm.triage.lab import MAX_REPEATS, Lab, Sample
from farm.triage.survey import Survey, in_any
from property_tests.case import Case
from property_tests.operators import SPECS, features_of
from property_tests.outcome import UNSTEADY, Kind, Outcome, Verdict
from property_tests.regions import Region
from property_tests.shrinking import shrink
from reports.findings import Finding
from reports.store import VERDICTS, Failure, Store

STEP_SECONDS = 20.0  # for each of shrinking, mapping and shortening a history
RUN_SAMPLES = 1200  # of the run's own results, which inform a region for free
PASSING = (Verdict.PASS, Verdict.REJECTED)


class Inquiry:
    def __init__(
        self, store: Store, labs: Mapping[str, Lab], failures: list[Failure], findings: list[Finding]
    ) -> None:
        """`findings` is shared by all inquiries, and starts with those known from earlier runs."""
        self._store, self._labs, self._findings = store, labs, findings
        self.open = failures  # not yet explained
        self._symptom, self._spec = failures[0].fault.symptom, SPECS[store.case(failures[0].number).op]
        self._fatal = failures[0].fault.kind in (Kind.CRASH, Kind.TIMEOUT)  # each try costs a sandbox
        self._surveys: dict[str, Survey] = {}
        self._anchors: dict[str, list[Sample]] = {}  # by finding
        self._tried: set[tuple[str, int]] = set()
        self._replayed: set[str] = set()  # devices whose history has been tried

    def step(self, seconds: float) -> bool:
        """Investigate one failure. Returns False if there is none left to investigate."""
        if not (failure := self._simplest()):
            return False
        seconds = min(STEP_SECONDS, max(1, seconds / 2))
        lab, case = self._labs[failure.device], self._store.case(failure.number)
        lab.repeats, lab.hurried = 1, False
        outcome = self._alone(lab, case)
        if outcome.symptom == self._symptom:
            finding = self._investigate(lab, case, outcome, seconds)
            self.explain()
            if (failure.device, failure.number) not in self._tried:  # it may have shrunk into another fault,
                self._tried.add((failure.device, failure.number))  # which a second try will avoid
                return True
        else:
            finding = self._elusive(failure, seconds)
        if failure in self.open:
            self.open.remove(failure)
            finding.charge(failure.device, case.op)
        return True

    def _simplest(self) -> Failure | None:
        candidates = [failure for failure in self.open if failure.device in self._labs][:20]
        return min(candidates, key=lambda f: self._spec.work(self._store.case(f.number)), default=None)

    def _alone(self, lab: Lab, case: Case) -> Outcome:
        """A case that passes needs no new sandbox to prove it; one that fails does."""
        attempts = 3 if self._fatal else 2 * MAX_REPEATS
        if (
            not self._fatal
            and (outcome := lab.provoke(case, self._symptom, attempts)).symptom != self._symptom
        ):
            return outcome
        lab.restart()
        return lab.provoke(case, self._symptom, attempts)

    def _kin(self, device: str) -> list[Finding]:
        return [f for f in self._findings if SPECS[f.case.op] is self._spec and device in f.devices]

    def _mapped(self, device: str) -> list[tuple[Finding, Region]]:
        return [
            (f, f.region) for f in self._kin(device) if f.symptom == self._symptom and f.region is not None
        ]

    def explain(self) -> None:
        """A failure in the region of a finding, on a device that fails its case, belongs to it."""
        mapped = {device: self._mapped(device) for device in {failure.device for failure in self.open}}
        remaining = []
        for failure in self.open:
            case = self._store.case(failure.number)
            features = features_of(case, failure.method) if mapped[failure.device] else {}
            if finding := next((f for f, region in mapped[failure.device] if features in region), None):
                finding.charge(failure.device, case.op)
            else:
                remaining.append(failure)
        self.open = remaining

    def _survey(self, device: str) -> Survey:
        if device not in self._surveys:
            results, labels = self._store.results(device), self._store.labels()
            failed = {
                f.number
                for f in self._store.failures()
                if f.device == device and f.fault.symptom == self._symptom
            }
            samples = []
            for number, row in enumerate(results[:RUN_SAMPLES]):
                case = self._store.case(number)
                if SPECS[case.op] is self._spec and (number in failed or VERDICTS[row["verdict"]] in PASSING):
                    samples.append(Sample(case, features_of(case, labels[row["method"]]), number in failed))
            self._surveys[device] = Survey(self._labs[device], self._symptom, samples)
        return self._surveys[device]

    def _investigate(self, lab: Lab, case: Case, outcome: Outcome, seconds: float) -> Finding:
        assert outcome.fault
        if outcome.fault.kind is Kind.TIMEOUT:
            lab.hurry(self._spec.simplest(op=case.op))
        flaky = (
            lab.calibrate(case, self._symptom, 2 if self._fatal else MAX_REPEATS) or self._symptom == UNSTEADY
        )
        survey, others = self._survey(lab.device), self._mapped(lab.device)
        known = [region for _, region in others]

        def fails_in_a_new_place(candidate: Case) -> bool:
            if in_any(known, features_of(candidate)) or self._spec.work(candidate) > 4 * self._spec.work(
                case
            ):
                return False
            sample = survey.sample(candidate)
            return bool(sample and sample.failed and not in_any(known, sample.features))

        smallest = shrink(case, fails_in_a_new_place, seconds)
        lab.hurried = False
        lab.restart()
        confirmed = lab.provoke(smallest, self._symptom, 3 * lab.repeats)
        if confirmed.symptom != self._symptom:  # only what ran before it made it fail
            smallest, confirmed = case, outcome
        lab.hurried = outcome.fault.kind is Kind.TIMEOUT
        anchor = Sample(smallest, features_of(smallest, confirmed.method), True)
        region = survey.map(anchor, known, seconds)

        finding = Finding.of(smallest, confirmed.fault or outcome.fault, lab.device)
        finding.shrunk, finding.flaky, finding.region = True, flaky, region
        finding.first_evidence = outcome.fault.evidence if smallest != case else None
        self._anchors[finding.id] = [anchor]
        self._findings.append(finding)
        for other, _ in others:
            finding = self._merged(lab, other, finding, seconds) or finding
        lab.hurried = False
        if not finding.failures:
            self._ask_other_devices(finding, 3 * lab.repeats if flaky else 1)
        return finding

    def _merged(self, lab: Lab, older: Finding, newer: Finding, seconds: float) -> Finding | None:
        """The older finding, widened, if both are one fault."""
        assert older.region is not None and newer.region is not None
        survey = self._survey(lab.device)
        if older.id not in self._anchors:  # it comes from an earlier run
            self._anchors[older.id] = [s for s in [survey.sample(older.case)] if s and s.failed]
        anchors = self._anchors[older.id] + self._anchors[newer.id]
        elsewhere = [region for f, region in self._mapped(lab.device) if f is not older and f is not newer]
        joint = survey.join(anchors, (older.region, newer.region), elsewhere, seconds / 2)
        if joint is None:
            return None
        self._findings[:] = [f for f in self._findings if f is not newer]
        self._anchors[older.id] = anchors
        older.region, older.flaky = joint, older.flaky or newer.flaky
        older.failures += newer.failures
        older.ops, older.devices = sorted({*older.ops, *newer.ops}), sorted({*older.devices, *newer.devices})
        return older

    def _ask_other_devices(self, finding: Finding, attempts: int) -> None:
        for device, lab in self._labs.items():
            if device not in finding.devices + finding.passing:
                lab.hurried = False
                outcome = lab.provoke(finding.case, self._symptom, attempts)
                if outcome.symptom == self._symptom:
                    finding.devices = sorted([*finding.devices, device])
                elif outcome.verdict in PASSING:
                    finding.passing.append(device)

    def _elusive(self, failure: Failure, seconds: float) -> Finding:
        """A failure that does not repeat on its own needs its history, or comes and goes."""
        lab, case = self._labs[failure.device], self._store.case(failure.number)
        kin = [f for f in self._kin(failure.device) if f.symptom in (self._symptom, UNSTEADY)]
        by_chance = next((f for f in kin if f.flaky), None)
        by_order = next((f for f in kin if f.history), None)
        if by_order or (by_chance and failure.device in self._replayed):
            return by_order or by_chance  # type: ignore[return-value]
        self._replayed.add(failure.device)

        def fails_after(history: list[Case]) -> bool:
            return lab.after(history, case).symptom == self._symptom

        history = [self._store.case(n) for n in range(max(0, failure.number - failure.age), failure.number)]
        outcome = lab.after(history, case)
        if history and outcome.symptom == self._symptom and fails_after(history) and fails_after(history):
            finding = Finding.of(case, outcome.fault or failure.fault, failure.device)
            finding.history = shorten(history, fails_after, seconds)  # type: ignore[arg-type]
        elif by_chance:
            return by_chance
        else:
            finding = replace(Finding.of(case, failure.fault, failure.device), flaky=True)
        self._findings.append(finding)
        return finding
