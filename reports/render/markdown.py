"""A short summary for a CI page."""

import re
from collections.abc import Iterable

from reports.findings import Finding, Standing
from reports.model import COUNTS, DeviceReport, Network, Report
from reports.render import wording

MAX_ROWS = 20
MAX_TEXT = 300


def render(report: Report) -> str:
    others = wording.other_findings(report)
    warnings = list(filter(None, [*wording.problems(report), wording.coverage_warning(report)]))
    findings = [finding for finding in report.findings if finding.standing in (Standing.NEW, Standing.NOTED)]
    devices = sorted(
        report.devices, key=lambda device: not (device.counts["fail"] or wording.trouble(device))
    )
    blocks = [
        f"## {report.verdict}",
        _code(wording.overview(report)) + (f" Other findings: {others}." if others else ""),
        _first([f"- **Warning:** {_code(warning)}" for warning in warnings], "warning"),
        _first([_finding(finding) for finding in findings], "finding"),
        *(_model(report.model) if report.model else []),
        _row(["Device", *(name.replace("_", " ") for name in COUNTS), "coverage"])
        + "\n"
        + _row([":--", *["--:"] * (len(COUNTS) + 1)])
        + "\n"
        + _first([_device(device) for device in devices], "device"),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _code(text: str, limit: int | None = MAX_TEXT) -> str:
    """Only in a code span is text safe from markup, and from a CI site's links and mentions too."""
    text = wording.printable(text if limit is None or len(text) <= limit else text[:limit] + "…")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"{fence}{text}{fence}"


def _first(lines: list[str], noun: str) -> str:
    more = f"\n\nSee report.html for {wording.counted(len(lines) - MAX_ROWS, f'more {noun}')}."
    return "\n".join(lines[:MAX_ROWS]) + more * (len(lines) > MAX_ROWS)


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _finding(finding: Finding) -> str:
    return (
        f"1. **{finding.standing.capitalize()} {finding.kind.replace('_', ' ')}** in {_code(finding.case.op)}"
        f" on {_code(wording.some(finding.devices))}\n"
        f"   - {_code(finding.summary)}\n"
        f"   - {_code(wording.repro_line(finding), limit=None)}"
    )


def _model(model: Network) -> list[str]:
    layers = [
        f"- **{layer.status.capitalize()}:** {_code(wording.some(layer.nodes))}"
        f" on {_code(wording.some(layer.devices_with(layer.status)))}"
        for layer in model.layers
        if layer.status in ("fail", "drift")
    ]
    return [_code(wording.model_overview(model)), _first(layers, "layer")]


def _device(device: DeviceReport) -> str:
    counts = (f"{device.counts[name]:,}" for name in COUNTS)
    return _row([_code(wording.label(device)), *counts, f"{wording.reached(device.coverage):.0%}"])
