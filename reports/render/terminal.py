"""What a run and `farm repro` print when they end."""

from pathlib import Path
from textwrap import indent

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from property_tests.outcome import Fault
from reports.findings import Finding, Standing
from reports.model import COUNTS, DeviceReport, Network, Report
from reports.render import wording

MAX_FINDINGS = 20
MAX_LAYERS = 40
MAX_MESSAGE_LINES = 6
HEADINGS = ("pass", "rejected", "unsupported", "fail", "not run", "coverage")
LAYER_STYLES = {"fail": "bold red"}
VERDICT_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}
STANDING_STYLES = {Standing.NEW: "bold red", Standing.FIXED: "bold green"}


def show(report: Report, folder: Path, console: Console) -> None:
    console.print(_text(wording.overview(report)), end="\n\n")
    _show_counts(report.devices, console)
    for finding in report.findings[:MAX_FINDINGS]:
        _show_finding(finding, folder, console)
    console.print()
    if (hidden := len(report.findings) - MAX_FINDINGS) > 0:
        console.print(_text(f"See the report for {wording.counted(hidden, 'more finding')}."))
    if report.model:
        _show_model(report.model, console)
    for warning in filter(None, [*wording.problems(report), wording.coverage_warning(report)]):
        console.print(_text(warning, "yellow"), soft_wrap=True)
    console.print(_text(f"Report: {folder / 'report.html'}"), soft_wrap=True)
    others = wording.other_findings(report)
    verdict = _text(report.verdict, VERDICT_STYLES[report.exit_status])
    console.print(Text.assemble(verdict, f" ({others})" if others else ""))


def show_fault(fault: Fault, console: Console) -> None:
    console.print(Text.assemble((f"{fault.kind}: ", "bold red"), _text(fault.message)), soft_wrap=True)
    if not fault.evidence:
        return
    headings = (fault.evidence["tensor"], "expected", "allowed range", "actual")
    table = Table(
        *(Column(_text(heading), justify="right", overflow="fold") for heading in headings), box=None
    )
    for sample in fault.evidence["samples"]:
        cells = (str(sample["index"]), sample["expected"], wording.allowed(sample))
        table.add_row(*map(_text, cells), _text(sample["actual"], "red"))
    console.print(table)
    if (hidden := fault.evidence["wrong"] - table.row_count) > 0:
        console.print(_text(f" and {hidden:,} more", "dim"))


def _text(text: str, style: str = "") -> Text:
    return Text(wording.printable_lines(text), style)


def _show_counts(devices: list[DeviceReport], console: Console) -> None:
    """Laid out here, as a rich table would cut or fold an id: one too long takes a line of its own."""
    rows = [(Text("device", "bold"), [Text(heading, "bold") for heading in HEADINGS])]
    rows += [(Text(wording.printable(wording.label(device))), _figures(device)) for device in devices]
    widths = [2 + max(len(figures[i]) for _, figures in rows) for i in range(len(HEADINGS))]
    room = max(0, min(console.width - sum(widths), max(name.cell_len for name, _ in rows)))
    for name, figures in rows:
        gap = "\n" + " " * room if name.cell_len > room else " " * (room - name.cell_len)
        for figure, width in zip(figures, widths, strict=True):
            figure.align("right", width)
        console.print(Text.assemble(name, gap, *figures), soft_wrap=True)


def _figures(device: DeviceReport) -> list[Text]:
    styles = {"pass": "green", "fail": "bold red", "not_run": "yellow"}
    counts = [
        Text(f"{device.counts[name]:,}", styles.get(name, "") if device.counts[name] else "dim")
        for name in COUNTS
    ]
    return [*counts, Text(f"{wording.reached(device.coverage):.0%}", "yellow" * wording.is_thin(device))]


def _show_model(model: Network, console: Console) -> None:
    def show(label: str, line: str, style: str = "bold yellow") -> None:
        console.print(Text.assemble((label, style), wording.printable(line)), soft_wrap=True)

    troubled = [layer for layer in model.layers if layer.status != "pass"]
    for layer in troubled[:MAX_LAYERS]:
        label, style = layer.status.replace("_", " ").upper(), LAYER_STYLES.get(layer.status, "bold yellow")
        show(label, f" {wording.some(layer.nodes, 8)} ({layer.op_type}): {layer.description}", style)
        where = [f"{s.replace('_', ' ')} on {wording.some(d)}" for s, d in wording.troubles(layer).items()]
        show("", "  " + "; ".join([*where, *(f"finding {finding}" for finding in layer.findings)]))
    hidden = max(0, len(troubled) - MAX_LAYERS)
    for heading, omitted in wording.omissions(model).items():
        for group in omitted[:MAX_LAYERS]:
            show(heading.upper(), f" {wording.some(group.nodes, 8)} ({group.op_type}): {group.reason}")
        hidden += len(omitted[MAX_LAYERS:])
    if hidden:
        show("", f"See the report for {wording.counted(hidden, 'more layer')}.")
    show("", wording.model_overview(model))


def _show_finding(finding: Finding, folder: Path, console: Console) -> None:
    standing = _text(finding.standing.upper(), STANDING_STYLES.get(finding.standing, "bold yellow"))
    title = _text(f"{finding.id} {finding.kind} in {finding.case.op}", "bold")
    console.print(Text.assemble("\n", standing, " ", title))
    message = "\n".join(finding.message.split("\n")[:MAX_MESSAGE_LINES])
    facts = wording.facts(finding)
    if finding.drift:  # its message tells these
        facts = {name: text for name, text in facts.items() if name not in wording.drift_facts(finding.drift)}
    for line in (message, *(f"{name}: {text}" for name, text in facts.items())):
        console.print(_text(indent(line, "  ")), soft_wrap=True)
    failed = "Failed on" if finding.standing is Standing.FIXED else "On"
    for name, devices in ((failed, finding.devices), ("Not on", finding.passing)):
        if devices:
            console.print(_text(f"  {name}: {wording.some(devices)}"), soft_wrap=True)
    if finding.standing is not Standing.FIXED:
        console.print(_text(f"  {wording.repro_line(finding, folder)}", "cyan"), soft_wrap=True)
