"""report.html: one file that works offline."""

from collections import defaultdict
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from reports.case_files import case_files
from reports.findings import Finding, Standing
from reports.model import Report
from reports.render import pictures, wording


def render(report: Report, folder: Path) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("assets")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals |= {"words": wording, "pictures": pictures, "case_files": case_files}
    environment.filters |= {"grouped": "{:,}".format, "percent": "{:.0%}".format}
    return environment.get_template("report.html.j2").render(
        report=report,
        folder=folder,
        ops=sorted({op for device in report.devices for op in device.by_op}),
        probes=list(dict.fromkeys(name for device in report.devices for name in device.probes)),
        labels={device.id: wording.label(device) for device in report.devices},
        worst=_worst_findings(report),
    )


def _printable(value: object) -> object:
    return (
        wording.printable_lines(value) if isinstance(value, str) and not isinstance(value, Markup) else value
    )


def _worst_findings(report: Report) -> dict[str, dict[str, Finding]]:
    """The finding that a cell of the matrix leads to, by device and operator."""
    worst: dict[str, dict[str, Finding]] = defaultdict(dict)
    open_findings = [finding for finding in report.findings if finding.standing is not Standing.FIXED]
    for finding in sorted(open_findings, key=lambda f: (f.standing is not Standing.NEW, bool(f.drift))):
        for op in wording.operators(finding):
            for device in finding.devices:
                worst[device].setdefault(op, finding)
    return worst
