"""What earlier runs say of tonight's findings: since when, and what changed then."""

from collections.abc import Sequence
from typing import Any

from reports.findings import Finding, Standing
from reports.model import Report, TrendPoint

Night = dict[str, Any]  # what `night_of` keeps of a run, as JSON data


def night_of(report: Report) -> Night:
    present = [f for f in report.findings if f.standing is not Standing.FIXED and (f.devices or f.drift)]
    drifts = sum(finding.drift is not None for finding in present)
    failures = sum(device.counts["fail"] for device in report.devices)
    point = TrendPoint(report.started, report.cases, failures, len(present) - drifts, drifts, report.complete)
    setups = {
        device.id: device.identity
        | {name: str(v) for name, v in device.probes.items() if isinstance(v, bool | str)}
        for device in report.devices
        if not device.checked_nothing
    }
    ops = sorted({op for device in report.devices for op in device.by_op})
    return {
        "point": vars(point),
        "findings": {f.id: f.devices for f in present},
        "setups": setups,
        "ops": ops,
    }


def add_trends(report: Report, earlier: Sequence[Night]) -> None:
    if not earlier:
        return
    nights = [*earlier, night_of(report)]
    report.trend = [TrendPoint(**night["point"]) for night in nights]
    for finding in report.findings:
        if finding.id in nights[-1]["findings"]:
            _date(
                finding, [night for night in nights if finding.case.op in night["ops"] or night is nights[-1]]
            )


def _date(finding: Finding, nights: Sequence[Night]) -> None:
    """A night on which none of the failing devices ran is neither good nor bad."""
    first_bad, last_good = nights[-1], None
    for night in reversed(nights[:-1]):
        if finding.id in night["findings"]:
            first_bad = night
        elif any(device in night["setups"] for device in finding.devices):
            last_good = night
            break
    finding.since = first_bad["point"]["started"]
    if last_good is None:
        finding.changed = [] if first_bad is nights[0] else ["board: the failing devices had not run before"]
        return
    changes = {
        change
        for device in first_bad["findings"][finding.id]
        for change in _changes(device, last_good["setups"].get(device), first_bad["setups"].get(device, {}))
    }
    finding.changed = sorted(changes) or [
        "neither code nor driver: the board itself, or a case not drawn before"
    ]


def _changes(device: str, before: dict[str, str] | None, after: dict[str, str]) -> list[str]:
    if before is None:
        return [f"board: {device} is new"]
    return [
        f"{name}: {before[name]} → {value}"
        for name, value in after.items()
        if before.get(name, value) != value
    ]
