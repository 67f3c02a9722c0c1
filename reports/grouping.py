"""Findings for failures that were never investigated, because the run was stopped or its time ran out."""

from collections.abc import Iterable

from property_tests.operators import SPECS
from reports.findings import Finding
from reports.store import Failure, Store


def group_roughly(store: Store, failures: Iterable[Failure], known: list[Finding]) -> list[Finding]:
    """Charges failures to the known findings that cover them. Returns one for each symptom of the rest."""
    groups: dict[tuple[str | None, ...], Finding] = {}
    for failure in failures:
        case, symptom = store.case(failure.number), failure.fault.symptom
        covering = (
            f for f in known if failure.device in f.devices and f.covers(symptom, case, failure.method)
        )
        key = (SPECS[case.op].name, symptom, SPECS[case.op].flaw(case))
        finding = next(covering, None) or groups.get(key)
        if finding is None:
            finding = groups[key] = Finding.of(case, failure.fault, failure.device)
        finding.charge(failure.device, case.op)
    return list(groups.values())
