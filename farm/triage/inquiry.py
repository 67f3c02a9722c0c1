"""Works through the failures of one symptom in one family of operators, until each belongs to a finding."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from farm.triage.history import blame_history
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
        self._tries: Counter[Failure] = Counter()

    def step(self, seconds: float) -> bool:
        """Investigate one failure. Returns False if there is none left to investigate."""
        if not (failure := self._simplest()):
            return False
        lab, case = self._labs[failure.device], self._store.case(failure.number)
        lab.repeats, lab.hurried = 1, False
        finding = self._known_to_be_elusive(lab, case) or self._pursue(lab, failure, max(2, seconds))
        self._tries[failure] += 1
        # A first try may have shrunk into another fault, which a second will avoid.
        if failure in self.open and (finding.region is None or finding.flaky or self._tries[failure] > 1):
            self.open.remove(failure)
            finding.charge(failure.device, case.op)
        return True

    def _known_to_be_elusive(self, lab: Lab, case: Case) -> Finding | None:
        """A finding for a fault that does not always show, if this failure is like that too."""
        for finding in self._kin(lab.device):
            if finding.symptom == UNSTEADY != self._symptom and not self._fatal:
                if lab.provoke(case, UNSTEADY, 2 * MAX_REPEATS).symptom == UNSTEADY:
                    return finding
            elif (
                finding.symptom == self._symptom
                and (finding.history or finding.flaky)
                and not lab.run(case).fault
            ):
                return finding
        return None

    def _pursue(self, lab: Lab, failure: Failure, seconds: float) -> Finding:
        """It fails alone, or after its history, or now and then, or no more."""
        case, brief = self._store.case(failure.number), min(STEP_SECONDS, seconds / 2)
        lab.restart()
        outcome = lab.provoke(case, self._symptom, 2 * MAX_REPEATS if self._symptom == UNSTEADY else 1)
        finding = None
        if outcome.symptom != self._symptom:
            if known := self._known_to_be_elusive(lab, case):
                return known
            finding = blame_history(self._store, lab, failure, seconds, brief)
            if not finding:
                lab.restart()
                outcome = lab.provoke(case, self._symptom, 3 if self._fatal else 2 * MAX_REPEATS)
        if outcome.symptom == self._symptom:
            finding = self._investigate(lab, case, outcome, brief)
            self.explain()
            return finding
        self._findings.append(finding or replace(Finding.of(case, failure.fault, failure.device), flaky=True))
        return self._findings[-1]

    def _simplest(self) -> Failure | None:
        candidates = [failure for failure in self.open if failure.device in self._labs][:20]
        return min(candidates, key=lambda f: self._spec.work(self._store.case(f.number)), default=None)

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
        known, most_work = [region for _, region in others], 4 * self._spec.work(case)

        def fails_in_a_new_place(candidate: Case) -> bool:
            if self._spec.work(candidate) > most_work or in_any(known, features_of(candidate)):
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
        joint = survey.join(
            anchors, (older.region, newer.region), elsewhere, seconds / 2, flaky=older.flaky and newer.flaky
        )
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
