"""Drift: errors within bounds that differ from those of round-to-nearest, of peers, or of an earlier run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from property_tests.fills import INTEGER_FILLS
from property_tests.operators import SPECS
from property_tests.outcome import UNSTEADY, WRONG_VALUES, Kind
from reports import blame, significance
from reports.findings import Drift, Finding
from reports.model import DeviceReport, ErrorStatistics
from reports.render.wording import times
from reports.significance import Signal, logs
from reports.table import Table


@dataclass
class Group:
    """The measured cases of one device, type and aspect: of one operator and method, or of all."""

    device: str
    dtype: str
    aspect: str
    case: np.ndarray
    rms: np.ndarray
    bias: np.ndarray
    statistics: ErrorStatistics | None  # None for the pool of all operators


FAR_WORSE = 30
Flag = tuple[Group, Signal]


def find_drift(
    table: Table, devices: Sequence[DeviceReport], past: Sequence[ErrorStatistics]
) -> tuple[list[Finding], list[ErrorStatistics], dict[tuple[str, int], str]]:
    """Also gives the finding of each device and case that shows one."""
    groups = [group for device in devices for group in _groups(table, device.id)]
    before = {_key(statistics): statistics for statistics in past}
    everyone = _log_totals(table, [device.id for device in devices])
    by_id = {device.id: device for device in devices}
    flags: list[Flag] = []
    for group in groups:
        total, count = everyone[0][group.case] - logs(group.rms), everyone[1][group.case] - 1
        peers = np.divide(total, count, out=np.full(len(total), np.nan), where=count > 0)
        signal = significance.against_model(group.rms, group.bias, group.aspect, len(groups))
        signal = signal or significance.against_peers(group.rms, peers, len(groups))
        if not signal and blame.cause(group.aspect, group.dtype, by_id[group.device].probes):
            signal = significance.as_probed(group.rms)
        if not signal and group.statistics and (then := before.get(_key(group.statistics))):
            signal = significance.against_past(group.statistics, then, len(groups))
        if signal:
            flags.append((group, signal))
    findings, drifting = [], dict[tuple[str, int], str]()
    for symptom, related in _by_cause(flags, by_id).items():
        findings.append(_finding(table, symptom, related, groups, by_id))
        drifting |= {(g.device, case): findings[-1].id for g, found in related for case in _showing(g, found)}
    return findings, [group.statistics for group in groups if group.statistics], drifting


def _showing(group: Group, signal: Signal) -> list[int]:
    """Cases that are odd by themselves, even if less so than the rest. A pool's signal may take in others."""
    is_large = group.rms > significance.LEVELS[-1][0]
    is_biased = np.abs(group.bias) > significance.MIN_BIAS["sums"]
    return group.case[is_large | (signal.cases if group.statistics else signal.cases & is_biased)].tolist()


def discount_faults(table: Table, faults: Sequence[Finding]) -> None:
    """A fault in logic can stay inside wide bounds and pass. Those errors are the fault's, and no drift."""
    in_logic = [f for f in faults if f.case.fill in INTEGER_FILLS and f.symptom in (WRONG_VALUES, UNSTEADY)]
    for device, results in table.results.items():
        own = [fault for fault in in_logic if device in fault.devices]
        for i in np.flatnonzero(results.rows["rms"] > significance.LEVELS[-1][0]) if own else ():
            case, method = (
                replace(table.case(results.case[i]), fill="exact"),
                table.methods[results.rows["method"][i]],
            )
            if any(fault.covers(fault.symptom, case, method) for fault in own):
                results.rows["rms"][i] = -1


def _key(s: ErrorStatistics) -> tuple[str, ...]:
    return s.device, s.op, s.method, s.dtype, s.aspect


def _groups(table: Table, device: str) -> Iterator[Group]:
    results = table.results[device]
    measured = results.rows["rms"] >= 0
    case, rows = results.case[measured], results.rows[measured]
    keys = table.stratum[case].astype(np.int64) * len(table.methods) + rows["method"]
    pools = defaultdict(list)
    for key in np.unique(keys).tolist():
        (op, dtype, aspect), method = (
            table.strata[key // len(table.methods)],
            table.methods[key % len(table.methods)],
        )
        members = np.flatnonzero(keys == key)
        rms, bias = rows["rms"][members], rows["bias"][members]
        figures = {
            "rms": np.exp(logs(rms).mean()),
            "spread": logs(rms).std(),
            "worst": min(rms.max(), 1e30),
            "bias": np.clip(bias, -1e30, 1e30).mean(),
        }
        rounded: dict[str, Any] = {name: float(f"{figure:.4g}") for name, figure in figures.items()}
        statistics = ErrorStatistics(device, op, method, dtype, aspect, len(members), **rounded)
        yield Group(device, dtype, aspect, case[members], rms, bias, statistics)
        pools[dtype, aspect].append(members)
    for (dtype, aspect), parts in pools.items():
        if len(parts) > 1:
            members = np.concatenate(parts)
            yield Group(
                device, dtype, aspect, case[members], rows["rms"][members], rows["bias"][members], None
            )


def _log_totals(table: Table, devices: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each case, the sum of these devices' logarithmic errors, and how many measured it."""
    total, count = np.zeros(len(table)), np.zeros(len(table), int)
    for results in map(table.results.__getitem__, devices):
        measured = results.rows["rms"] >= 0
        total[results.case[measured]] += logs(results.rows["rms"][measured])
        count[results.case[measured]] += 1
    return total, count


def _by_cause(flags: Sequence[Flag], devices: Mapping[str, DeviceReport]) -> dict[str, list[Flag]]:
    """Bad sums show through every activation. Something else is blamed as well only if it is far worse."""
    worst_sums = sorted(
        (flag for flag in flags if flag[0].aspect == "sums"), key=lambda flag: flag[1].cases.sum()
    )
    sums = {group.device: (_symptom(group, signal), signal.size) for group, signal in worst_sums}
    related = defaultdict(list)
    for group, signal in flags:
        if group.statistics:
            group.statistics.flagged = True
        symptom, size = sums.get(group.device, ("", 0))
        own_cause = blame.cause(group.aspect, group.dtype, devices[group.device].probes)
        if group.aspect == "sums":
            related[symptom].append((group, signal))
        elif not symptom or (own_cause and signal.size > FAR_WORSE * size):
            related[_symptom(group, signal)].append((group, signal))
    return related


def _symptom(group: Group, signal: Signal) -> str:
    what = {"sums": "sums", "denormals": "denormal numbers"}.get(group.aspect, f"the built-in {group.aspect}")
    if signal.against == "an earlier run":
        return f"a change in {what}"
    leaning = significance.direction(group.bias, group.aspect, 1) if group.aspect == "sums" else "unbiased"
    return f"drift in {what}" + ("" if leaning == "unbiased" else f", {leaning}")


def _finding(
    table: Table,
    symptom: str,
    flags: Sequence[Flag],
    groups: Sequence[Group],
    devices: Mapping[str, DeviceReport],
) -> Finding:
    group, signal = max(flags, key=lambda flag: flag[1].cases.sum())
    affected = sorted({g.device for g, _ in flags})
    comparable = (g for g in groups if (g.dtype, g.aspect) == (group.dtype, group.aspect))
    unaffected = sorted({g.device for g in comparable if len(g.case) >= signal.cases.sum()} - set(affected))
    case, rms = group.case[signal.cases], group.rms[signal.cases]
    total, count = (column[case] for column in _log_totals(table, unaffected))
    ratios = logs(rms[count > 0]) - total[count > 0] / count[count > 0]
    clearest = map(table.case, case[np.argsort(-rms)[: min(20, 1 + len(case) // 2)]].tolist())
    example = min(clearest, key=lambda c: SPECS[c.op].work(c))
    drift = Drift(
        aspect=group.aspect,
        dtype=", ".join(sorted({g.dtype for g, _ in flags})),
        size=signal.size,
        against=signal.against,
        direction=_leaning(group, signal),
        cause=blame.cause(group.aspect, group.dtype, devices[group.device].probes),
        scope=blame.scope([devices[d] for d in affected], [devices[d] for d in unaffected]),
        share=float(signal.cases.mean()),
        peer_ratio=float(np.exp(ratios.mean())) if len(ratios) else None,
    )
    parts = (
        f"{symptom} ({drift.dtype}): errors are {times(drift.size)} those of {drift.against}",
        drift.cause,
        drift.scope,
    )
    ops = {table.strata[s].op for g, found in flags for s in np.unique(table.stratum[g.case[found.cases]])}
    message = "; ".join(filter(None, parts))
    return Finding(
        Finding.identify(symptom),
        Kind.DRIFT,
        symptom,
        message,
        example,
        affected,
        unaffected,
        sorted(ops),
        drift=drift,
    )


def _leaning(group: Group, signal: Signal) -> str:
    overall = significance.direction(group.bias, group.aspect, 1)
    share = (group.bias[signal.cases] < 0).mean()
    if overall != "unbiased" or signal.cases.sum() < 5 or 0.1 < share < 0.9:
        return overall
    return "toward zero" if share > 0.5 else "away from zero"
