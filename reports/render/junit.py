"""JUnit XML: a suite for each device, a test case for each operator."""

from collections import defaultdict
from io import BytesIO
from typing import Any

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from reports.findings import Finding, Standing
from reports.model import DeviceReport, Report
from reports.render import wording
from reports.render.wording import printable, printable_lines

WAIVED = (Standing.KNOWN, Standing.FLAKY)


def render(report: Report) -> bytes:
    found: dict[str, dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for finding in report.findings:
        for device_id in finding.devices:
            for op in wording.operators(finding):
                found[device_id][op].append(finding)
    xml: Any = JUnitXml(printable(report.title))  # junitparser is only partly typed
    for device in report.devices:
        xml.add_testsuite(_device_suite(device, found[device.id]))
    if report.problems:
        suite = TestSuite("run")
        suite.add_testcase(_error("run", "complete", "the run is incomplete", "\n".join(report.problems)))
        xml.add_testsuite(suite)
    if report.model and (nodes := report.model.unchecked):
        suite = TestSuite("model")
        suite.add_testcase(_error("model", "checked", "nodes of the model went unchecked", "\n".join(nodes)))
        xml.add_testsuite(suite)
    xml.update_statistics()
    xml.time = report.seconds
    output = BytesIO()
    xml.write(output)
    return output.getvalue()


def _device_suite(device: DeviceReport, found: dict[str, list[Finding]]) -> TestSuite:
    suite = TestSuite(printable(device.id))
    for name, value in (device.identity | {"emulated": str(device.emulated).lower()}).items():
        suite.add_property(printable(name), printable(value))
    cases = [
        _operator(device, op, found.get(op, []))
        for op in sorted({*device.by_op, *found})
        if op in device.by_op or any(finding.standing is Standing.NEW for finding in found[op])
    ]
    if trouble := wording.trouble(device):
        cases.append(_error(device.id, "device", trouble.partition("\n")[0], trouble))
    suite.add_testcases(cases)
    return suite


def _operator(device: DeviceReport, op: str, findings: list[Finding]) -> TestCase:
    case, counts = TestCase(printable(op), printable(device.id)), device.by_op.get(op, {})
    new = [finding for finding in findings if finding.standing is Standing.NEW]
    waived = [finding for finding in findings if finding.standing in WAIVED]
    if new:
        failure = Failure(printable(f"{new[0].id}: {new[0].summary}"), new[0].kind.value)
        failure.text = "\n\n".join(_details(finding, device) for finding in new)
        case.result = [failure]
    elif waived:
        reasons = (f"{finding.id} is known: {finding.reason or finding.summary}" for finding in waived)
        case.result = [Skipped(printable("; ".join(reasons)))]
    elif not counts.get("pass") and not counts.get("fail"):
        case.result = [Skipped("no case ran")]
    notes = [f"{finding.id}: {finding.summary}" for finding in findings if finding.standing is Standing.NOTED]
    tally = ", ".join(f"{count} {name}" for name, count in counts.items())
    case.system_out = printable_lines("\n".join([tally, *notes]))
    return case


def _details(finding: Finding, device: DeviceReport) -> str:
    facts = (f"{name}: {text}" for name, text in wording.facts(finding).items())
    repro = wording.repro_line(finding, device=device.id)
    return printable_lines("\n".join([f"{finding.id}: {finding.message}", *facts, repro]))


def _error(owner: str, name: str, message: str, details: str) -> TestCase:
    case, error = TestCase(name, printable(owner)), Error(printable(message))
    error.text = printable_lines(details)
    case.result = [error]
    return case
