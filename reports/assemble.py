"""From stored runs to a `Report`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from property_tests.operators import FAMILIES
from property_tests.outcome import Kind
from reports import coverage
from reports.baseline import Baseline
from reports.device_ids import matches
from reports.drift import discount_faults, find_drift
from reports.findings import Finding, Standing
from reports.grouping import group_roughly
from reports.layers import judge_layers
from reports.model import COUNTS, DeviceReport, ErrorStatistics, Report
from reports.store import Store
from reports.table import FAIL, PASS, UNSUPPORTED, Table
from reports.trends import add_trends

SEVERITY = (
    Kind.CRASH,
    Kind.TIMEOUT,
    Kind.MEMORY,
    Kind.WRONG_RESULT,
    Kind.NONDETERMINISTIC,
    Kind.CONTRACT,
    Kind.DRIFT,
)
ATTENTION = (Standing.NEW, Standing.NOTED, Standing.FLAKY, Standing.KNOWN, Standing.FIXED)


def assemble(
    stores: Sequence[Store], baseline: Baseline | None = None, *, fail_on_drift: bool = False
) -> Report:
    """Without a `baseline`, that of the runs themselves applies."""
    plans = [store.note("plan") for store in stores]
    table = Table(stores)
    cases = max(len(table), *(plan["cases"] or 0 for plan in plans))
    legend = {family: knobs for store in stores for family, knobs in store.note("legend", {}).items()}
    facts: dict[str, dict[str, Any]] = {device: {} for device in table.results}
    for store in stores:
        for device, known in store.devices().items():
            variants = Counter(facts[device].get("variants")) + Counter(store.note(f"variants {device}"))
            facts[device] |= known | {"variants": variants}
    devices = [_device_report(device, facts[device], table, cases, legend) for device in table.results]

    past = [ErrorStatistics(**row) for store in stores for row in store.note("past statistics", [])]
    faults = reduce(_merge, map(_findings, stores))
    discount_faults(table, faults)
    drifts, statistics, drifting = find_drift(table, devices, past)
    findings = faults + drifts
    if baseline is None and (
        stored := next(filter(None, (store.note("baseline") for store in stores)), None)
    ):
        baseline = Baseline.model_validate(stored)
    for finding in findings:
        finding.origins = {device: facts.get(device, {}).get("origin", []) for device in finding.devices}
        _judge(finding, baseline, fail_on_drift or any(plan["fail_on_drift"] for plan in plans))
    findings.sort(key=lambda f: (ATTENTION.index(f.standing), SEVERITY.index(f.kind), -f.failures, f.id))

    report = Report(
        title=" + ".join(dict.fromkeys(plan["title"] for plan in plans)),
        started=min(plan["started"] for plan in plans),
        seconds=sum(store.note("seconds", 0) for store in stores),
        seed=plans[0]["seed"],
        cases=cases,
        devices=devices,
        findings=findings,
        statistics=statistics,
        problems=[problem for store in stores for problem in _problems(store)],
        model=judge_layers(stores, table, faults, drifting),
    )
    add_trends(report, max((store.note("earlier", []) for store in stores), key=len))
    return report


def _device_report(
    device: str, facts: dict[str, Any], table: Table, cases: int, legend: coverage.Legend
) -> DeviceReport:
    results = table.results[device]
    verdicts = results.rows["verdict"]

    def count(chosen: np.ndarray) -> dict[str, int]:
        return dict(zip(COUNTS, np.bincount(chosen, minlength=4).tolist(), strict=False))

    counts = count(verdicts) | {"not_run": cases - len(verdicts)}
    by_op = {
        op: count(verdicts[table.of_ops([op], results.case)]) for op in sorted({s.op for s in table.strata})
    }
    ran = ((verdicts == PASS) | (verdicts == FAIL)) & (table.classes[results.case] != b"")
    classes = {
        name: table.classes[results.case[ran & table.of_ops(FAMILIES[name].ops, results.case)]]
        for name in legend
    }
    reach = coverage.measure(legend, classes)
    methods = np.bincount(results.rows["method"][ran]).tolist()
    reach.methods = {table.methods[i]: n for i, n in enumerate(methods) if n and table.methods[i]}
    reach.variants = dict(sorted(facts.get("variants", {}).items()))
    offered = facts.get("identity", {}).get("variants", "").split("; ")
    reach.unreached += [f"tuned variant: {name}" for name in offered if name and name not in reach.variants]
    declined = int((verdicts == UNSUPPORTED).sum())
    reach.declined_share = declined / max(1, declined + int(ran.sum()))
    return DeviceReport(
        id=device,
        backend=facts.get("backend", ""),
        counts=counts,
        by_op=by_op,
        identity=facts.get("identity", {}),
        emulated=facts.get("emulated", False),
        problem=facts.get("problem", ""),
        coverage=reach,
        probes=facts.get("probes", {}),
    )


def _findings(store: Store) -> list[Finding]:
    if (investigated := store.note("findings")) is not None:
        return [Finding.from_dict(data) for data in investigated]
    known = [
        replace(finding, devices=[device for device in store.devices() if matches(device, finding.devices)])
        for finding in map(Finding.from_dict, store.note("known", []))
    ]
    rest = group_roughly(store, store.failures(), known)
    return [finding for finding in known if finding.failures] + rest


def _merge(merged: list[Finding], more: list[Finding]) -> list[Finding]:
    """Adds the findings of one more run. A fault that both show is one finding."""
    added = []
    for finding in more:
        if same := next((f for f in merged if f.id == finding.id or f.is_same_fault(finding)), None):
            same.devices, same.ops = (
                sorted({*same.devices, *finding.devices}),
                sorted({*same.ops, *finding.ops}),
            )
            same.passing = sorted({*same.passing, *finding.passing} - set(same.devices))
            same.failures, same.spread = same.failures + finding.failures, same.spread or finding.spread
        else:
            added.append(finding)
    return merged + added


def _judge(finding: Finding, baseline: Baseline | None, fail_on_drift: bool) -> None:
    waiver = (
        next((waiver for waiver in baseline.waiver if waiver.waives(finding)), None) if baseline else None
    )
    finding.reason = waiver.reason if waiver else ""
    if not finding.devices:  # known, and not seen tonight
        finding.standing = Standing.FLAKY if finding.flaky else Standing.FIXED
    elif waiver:
        finding.standing = Standing.FLAKY if finding.flaky else Standing.KNOWN
    elif finding.drift and baseline is None and not fail_on_drift:
        finding.standing = Standing.NOTED
    else:
        finding.standing = Standing.NEW


def _problems(store: Store) -> list[str]:
    plan, devices = store.note("plan"), store.devices()
    problems = [store.note("stopped", "the run was killed, or is still going on")]
    problems += [f"{device}: {facts['problem']}" for device, facts in devices.items() if facts.get("problem")]
    problems += [
        f"no device matches {pattern}, which the configuration expects"
        for pattern in store.note("expected", [])
        if not any(matches(device, [pattern]) for device in devices)
    ]
    if not any(problems) and plan["cases"]:
        problems += [f"{device}: cases are left" for device in devices if store.done(device) < plan["cases"]]
    return [problem for problem in problems if problem] or (
        [] if devices else ["there was no device to run on"]
    )
