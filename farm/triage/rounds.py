"""Gives each inquiry its turn, within the time that the run allows for shrinking."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping

from farm.errors import ConnectionLost, DeviceError
from farm.plan import Plan
from farm.transport import RemoteBench
from farm.triage.inquiry import Inquiry
from farm.triage.lab import Lab
from property_tests.operators import SPECS
from property_tests.outcome import UNSTEADY
from reports.findings import Finding
from reports.grouping import group_roughly
from reports.store import Store

# A known fault has spread when so many of its failures, and such a share, lie outside its known region.
SPREAD_FAILURES, SPREAD_SHARE = 3, 0.25


def triage(
    plan: Plan,
    store: Store,
    benches: Mapping[str, RemoteBench],
    known: list[Finding],
    on_step: Callable[[int], None],
) -> list[Finding]:
    """`on_step` hears how many failures are still unexplained."""
    deadline = time.monotonic() + plan.shrink_seconds
    labs = {device: Lab(device, bench, plan.timeout) for device, bench in benches.items()}
    findings, by_symptom = list(known), defaultdict(list)
    for failure in store.failures():
        by_symptom[SPECS[store.case(failure.number).op].name, failure.fault.symptom].append(failure)
    # A fault that comes and goes also leaves some plain wrong values, which then find it known.
    in_order = sorted(by_symptom.items(), key=lambda item: (item[0][1] != UNSTEADY, len(item[1])))
    inquiries = [Inquiry(store, labs, failures, findings) for _, failures in in_order]
    for inquiry in inquiries:
        inquiry.explain()
    inside = [finding.failures for finding in known]

    turns = deque(inquiries)
    while turns and (left := deadline - time.monotonic()) > 0:
        on_step(sum(len(inquiry.open) for inquiry in inquiries))
        inquiry = turns.popleft()
        try:
            if inquiry.step(left / (len(turns) + 1)):
                turns.append(inquiry)
        except (ConnectionLost, DeviceError):  # its failures stand, but can no longer be investigated there
            labs.pop(next((device for device, lab in labs.items() if lab.broken), ""), None)
            turns.append(inquiry)
    for finding, before in zip(known, inside, strict=True):
        finding.spread = finding.failures - before >= max(SPREAD_FAILURES, SPREAD_SHARE * finding.failures)
    rest = group_roughly(store, (failure for inquiry in inquiries for failure in inquiry.open), findings)
    # A find that explains none of the run's failures is an outlying part of a fault that does.
    findings[len(known) :] = [finding for finding in findings[len(known) :] if finding.failures]
    return _across_families(findings) + rest


def _across_families(findings: list[Finding]) -> list[Finding]:
    """Operators share their activations, so a fault that needs one is the same fault in each family."""
    kept = []
    by_activation: dict[tuple[str, ...], Finding] = {}
    for finding in findings:
        conditions = finding.region.to_list() if finding.region else []
        needed = [text for text in conditions if text.startswith(("activation = ", "broken = activation"))]
        key = (finding.symptom, *finding.devices, *needed)
        first = by_activation.setdefault(key, finding) if needed else finding
        if SPECS[first.case.op] is SPECS[finding.case.op]:
            kept.append(finding)
        else:
            first.ops, first.failures = sorted({*first.ops, *finding.ops}), first.failures + finding.failures
    return kept
