"""Before the new cases, each device replays earlier failures, and cases that it used to accept."""

from collections.abc import Iterator
from dataclasses import replace

from farm.transport import RemoteBench
from farm.triage.lab import MAX_REPEATS, Lab
from property_tests.operators import SPECS
from property_tests.outcome import Fault, Kind, Verdict
from reports.baseline import DECLINED, Accepted
from reports.device_ids import matches
from reports.findings import Finding, Standing
from reports.store import Store


class Recheck:
    def __init__(self, store: Store, timeout: float) -> None:
        self._store, self._timeout = store, timeout
        self._known = [Finding.from_dict(data) for data in store.note("known", [])]
        self._accepted = [Accepted.model_validate(data) for data in store.note("accepted", [])]

    def __call__(self, device: str, bench: RemoteBench) -> None:
        if not (self._known or self._accepted) or self._store.note(f"recheck {device}"):
            return
        lab = Lab(device, bench, self._timeout)
        failing, passing = {}, []
        for known in self._known:
            attempts = 2 * MAX_REPEATS if known.flaky else 1
            outcome = (
                lab.after(known.history, known.case)
                if known.history
                else lab.provoke(known.case, known.symptom, attempts)
            )
            if outcome.fault and outcome.symptom == known.symptom:
                failing[known.id] = Finding.of(known.case, outcome.fault, device).to_dict()
            elif outcome.verdict is not Verdict.FAIL:
                passing.append(known.id)
        declined = [finding.to_dict() for finding in self._newly_declined(lab)]
        self._store.set_note(
            f"recheck {device}", {"failing": failing, "passing": passing, "declined": declined}
        )
        lab.restart()

    def _newly_declined(self, lab: Lab) -> Iterator[Finding]:
        for entry in self._accepted:
            for case in entry.cases if matches(lab.device, entry.devices) else ():
                if (outcome := lab.run(case)).verdict is Verdict.UNSUPPORTED:
                    yield Finding.of(
                        case, Fault(Kind.CONTRACT, DECLINED, f"{DECLINED}: {outcome.reason}"), lab.device
                    )

    def findings(self) -> list[Finding]:
        """The known findings, with the devices that fail them tonight, and then the regressions."""
        notes = {
            device: note
            for device in self._store.devices()
            if (note := self._store.note(f"recheck {device}"))
        }
        findings = []
        for known in self._known:
            failing = [device for device, note in notes.items() if known.id in note["failing"]]
            passing = [device for device, note in notes.items() if known.id in note["passing"]]
            if failing:
                seen = Finding.from_dict(notes[failing[0]]["failing"][known.id])
                known = replace(known, message=seen.message, evidence=seen.evidence)
            expected = [device for device in notes if matches(device, known.devices)]
            if failing or (
                expected and set(expected) <= set(passing) and known.standing is not Standing.FIXED
            ):
                findings.append(replace(known, devices=failing, passing=passing, failures=0, spread=False))
        regressions: dict[str, Finding] = {}
        for device, note in notes.items():
            for finding in map(Finding.from_dict, note["declined"]):
                merged = regressions.setdefault(SPECS[finding.case.op].name, finding)
                merged.devices, merged.ops = (
                    sorted({*merged.devices, device}),
                    sorted({*merged.ops, *finding.ops}),
                )
        return findings + list(regressions.values())
