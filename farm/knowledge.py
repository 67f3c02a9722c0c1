"""What a run starts from: the baseline and earlier runs. It is copied into the run's store."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.errors import UsageError
from farm.files import read_toml
from property_tests.case import Case
from property_tests.outcome import Kind
from property_tests.schema import check_runnable
from reports.acceptance import accepted_cases
from reports.assemble import assemble
from reports.baseline import DECLINED, KEYS, Baseline
from reports.errors import reading
from reports.findings import Finding, Standing
from reports.store import FILE_NAME, Store
from reports.table import Table
from reports.trends import night_of

EARLIER_RUNS = 30


def load_baseline(path: Path | None) -> Baseline | None:
    return read_toml(path, Baseline, KEYS) if path else None


def starting_notes(ops: Sequence[str], baseline: Baseline | None, earlier: Sequence[Path]) -> dict[str, Any]:
    with reading(*earlier), ExitStack() as stack:
        stores = [stack.enter_context(Store(folder)) for folder in _run_folders(earlier)]
        stores = sorted((s for s in stores if s.note("plan")), key=lambda s: s.note("plan")["started"])[
            -EARLIER_RUNS:
        ]
        known: dict[str, Finding] = {}
        for (
            store
        ) in stores:  # a fault that a later run no longer shows is replayed, but is not news if it passes
            known |= {f.id: f if f.devices else replace(f, standing=Standing.FIXED) for f in _findings(store)}
        known |= {waiver.id: waiver.as_finding() for waiver in (baseline.waiver if baseline else ())}
        alike = [store for store in stores if set(store.note("plan")["ops"]) & set(ops)]
        accepted = baseline.accepted if baseline else accepted_cases(Table(alike[-1:])) if alike else []
        return {
            "baseline": baseline.to_data() if baseline else None,
            "known": [f.to_dict() for f in known.values() if f.case.op in ops and _can_be_replayed(f)],
            "accepted": [
                e.model_dump(mode="json") for e in accepted if any(case.op in ops for case in e.cases)
            ],
            "earlier": [store.note("night") or night_of(assemble([store])) for store in alike],
            "past statistics": [vars(row) for row in assemble(alike[-1:]).statistics] if alike else [],
        }


def _findings(store: Store) -> list[Finding]:
    findings = [Finding.from_dict(data) for data in store.note("findings") or []]
    for case in (case for finding in findings for case in (finding.case, *finding.history)):
        check_runnable(Case.from_dict(case.to_dict()))  # they will be replayed
    return findings


def _can_be_replayed(finding: Finding) -> bool:
    return finding.kind is not Kind.DRIFT and finding.symptom != DECLINED


def _run_folders(paths: Sequence[Path]) -> list[Path]:
    """Each path is a run directory, or a folder of them, which on the first night is empty."""
    for path in paths:
        if not path.is_dir():
            raise UsageError(f"--earlier {path}: no such folder")
    found = (
        file.parent.resolve()
        for path in paths
        for level in ("", "*/")
        for file in path.glob(level + FILE_NAME)
    )
    return sorted(set(found))
