"""The words that all the renderers share."""

import glob
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from property_tests.case import Case
from reports.findings import Drift, Finding, Standing
from reports.model import STATUSES, Coverage, DeviceReport, Layer, Network, Omitted, Report

THIN_COVERAGE = 0.5  # of the pairs of parameter classes


def printable(text: str) -> str:
    """One line, with control characters spelt out: they break XML and steer terminals."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[str], limit: int = 3) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def moment(iso: str) -> str:
    return datetime.fromisoformat(iso).strftime("%Y-%m-%d %H:%M %Z").strip()


def overview(report: Report) -> str:
    duration = f"{report.seconds:.1f} s" if report.seconds < 100 else timedelta(seconds=round(report.seconds))
    return (
        f"{report.title}: {counted(report.cases, 'case')} on {counted(len(report.devices), 'device')} "
        f"in {duration}, seed {report.seed}"
    )


def other_findings(report: Report) -> str:
    """Those that the verdict leaves out, as "2 known, 1 fixed"."""
    counts = Counter(finding.standing for finding in report.findings if finding.standing is not Standing.NEW)
    return ", ".join(f"{count} {standing}" for standing, count in counts.items())


def label(device: DeviceReport) -> str:
    return device.id + " (emulated)" * device.emulated


def reached(coverage: Coverage) -> float:
    return coverage.pairs_reached / (coverage.pairs_possible or 1)


def is_thin(device: DeviceReport) -> bool:
    return bool(device.coverage.pairs_possible) and reached(device.coverage) < THIN_COVERAGE


def trouble(device: DeviceReport) -> str:
    return device.problem or ("checked nothing" if device.checked_nothing else "")


def problems(report: Report) -> list[str]:
    """Those of the run, and those of devices that it does not already tell."""
    told = "\n".join(report.problems)
    return report.problems + [
        f"{device.id}: {trouble(device)}"
        for device in report.devices
        if trouble(device) and not (device.problem and device.id in told and device.problem in told)
    ]


def coverage_warning(report: Report) -> str:
    thin = [device.id for device in report.devices if is_thin(device) and not device.checked_nothing]
    where = "every device" if len(thin) == len(report.devices) else some(thin)
    warning = f"Thin coverage: under {THIN_COVERAGE:.0%} of the pairs of parameter classes ran on {where}"
    return warning if thin and not report.model else ""  # a model is not meant to cover the parameters


def model_overview(model: Network) -> str:
    statuses = Counter(layer.status for layer in model.layers)
    tally = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in statuses.items())
    nodes = len({node for layer in model.layers for node in layer.nodes})
    parts = [f"{counted(len(model.layers), 'distinct layer')} in {counted(nodes, 'node')}: {tally}"]
    for heading, omitted in omissions(model).items():
        parts.append(
            f"{heading}: {counted(len({node for group in omitted for node in group.nodes}), 'node')}"
        )
    if model.dims:
        parts.append("With " + " ".join(f"--dim {name}={length}" for name, length in model.dims.items()))
    return ". ".join(parts) + "."


def troubles(layer: Layer) -> dict[str, list[str]]:
    """The devices on which it did not simply pass, by status."""
    return {status: devices for status in STATUSES[:-1] if (devices := layer.devices_with(status))}


def omissions(model: Network) -> dict[str, list[Omitted]]:
    groups = {"Not mapped": model.unmapped, "Too large": model.too_large, "Left out": model.left_out}
    return {heading: omitted for heading, omitted in groups.items() if omitted}


def operators(finding: Finding) -> list[str]:
    return list(dict.fromkeys([finding.case.op, *finding.ops]))


def headline(finding: Finding) -> str:
    if finding.drift:
        return finding.symptom[:1].upper() + finding.symptom[1:]
    return f"{finding.kind.replace('_', ' ').capitalize()} in {finding.case.op}"


def spaced(op: str) -> str:
    """An operator's name as a column heading, free to wrap between its words."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", op)


def repro_line(finding: Finding, folder: Path = Path(), device: str = "") -> str:
    """For `device`, or else the first that fails. It leaves out the host, so that it works at a desk."""
    file, device = str(folder / finding.case_file), device or next(iter(finding.devices), "")
    pattern = "*/" + glob.escape(device.partition("/")[2])
    option = [*finding.origins.get(device, ()), "--device", pattern] if device else []
    return printable(shlex.join(["farm", "repro", "./" * file.startswith("-") + file, *option]))


def case_lines(case: Case) -> list[str]:
    tensors = [
        f"{name} {list(tensor.shape)} {tensor.dtype}"
        + f" {tensor.layout}" * (len(tensor.shape) > 2)
        + f", memory padding {list(tensor.padding)}" * any(tensor.padding)
        for name, tensor in case.tensors.items()
    ]
    params = ", ".join(f"{name} {_value(value)}" for name, value in case.params.items())
    return [*tensors, *filter(None, [params]), f"{case.fill} data, seed {case.seed}"]


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "(" + ", ".join(f"{name} {item}" for name, item in value.items()) + ")"
    return str(value)


def figure(number: float) -> str:
    return f"{number:,.0f}" if 10 <= number < 1e6 else f"{number:.2g}"


def times(ratio: float) -> str:
    return f"{figure(ratio)}×"


def drift_facts(drift: Drift) -> dict[str, str]:
    peers = "" if drift.peer_ratio is None else f"; {times(drift.peer_ratio)} that of unaffected peers"
    return {
        "Arithmetic": f"{drift.aspect} in {drift.dtype}, in {drift.share:.0%} of the measured cases",
        "Error": f"{times(drift.size)} that of {drift.against}{peers}",
        "Direction": drift.direction,
        "Likely cause": drift.cause,
        "Scope": drift.scope,
    }


def facts(finding: Finding) -> dict[str, str]:
    """What is known of a finding beyond its message, its devices and its case."""
    known = {
        "Region": str(finding.region or ""),
        **(drift_facts(finding.drift) if finding.drift else {}),
        "Also in": ", ".join(operators(finding)[1:]),
        "Order": f"only after {counted(len(finding.history), 'earlier case')}" if finding.history else "",
        "Flaky": "the same case fails only some of the time" if finding.flaky else "",
        "Spread": "it now fails well outside its known region" if finding.spread else "",
        "Since": finding.since and moment(finding.since),
        "Changed": "; ".join(finding.changed),
        "Waived": finding.reason,
    }
    return {name: text for name, text in known.items() if text}


def allowed(sample: dict[str, str]) -> str:
    if sample["low"] == "nan":
        return "any value"
    return "exact" if sample["low"] == sample["high"] else f"{sample['low']} to {sample['high']}"
