"""Reports to render."""

import numpy as np

from property_tests.case import Case
from property_tests.evidence import describe
from property_tests.outcome import Kind
from property_tests.regions import Region
from property_tests.trial import Expected
from reports.findings import Drift, Finding, Standing
from reports.model import Coverage, DeviceReport, ErrorStatistics, Report, TrendPoint

CPU, GPU = "board-1/cpu/cortex-a76", "board-2/cl/mali-g610"
OPS = ("ConvolutionLayer", "GEMMConv2d", "RNNLayer")
STARTED = "2026-03-04T02:00:00+00:00"
# Harmless text that each output format would take for its own syntax.
AWKWARD = "<b id=leak>x</b> \"q\" 'q' & [bold]y[/bold] [a](b) `` | *z* $HOME \x1b[31m\x00\x07\ud800\uffff"
CASE = Case.from_dict(
    {
        "format": 1,
        "op": "ConvolutionLayer",
        "tensors": {
            "src": {"shape": [1, 3, 8, 9], "dtype": "F32"},
            "weights": {"shape": [4, 3, 3, 3], "dtype": "F32"},
        },
    }
)


def evidence():
    """The last column of a 6 by 7 output is wrong."""
    value = np.ones((1, 4, 6, 7))
    actual = value.copy()
    actual[..., -1] = 7.25
    expected = Expected(value, value - 0.125, value + 0.125, None)
    return describe("dst", ("batch", "channel", "y", "x"), actual != value, actual, expected)


def device(id=CPU, passed=100, failed=0, ops=OPS, **changes):
    by_op = {op: {"pass": passed, "rejected": 20, "unsupported": 5, "fail": 0} for op in ops}
    by_op[ops[0]]["fail"] = failed
    counts = {name: sum(row[name] for row in by_op.values()) for name in by_op[ops[0]]} | {"not_run": 0}
    defaults = {
        "coverage": Coverage(900, 1000, ["dtype = F16"], {"gemm": passed}, {"threads": passed}, 0.05),
        "probes": {"fuses": True, "rounding": "nearest", "tanh": 286.2, "exp": None},
        "identity": {"driver": "r38p1"},
    }
    return DeviceReport(id, "cl", counts, by_op, **defaults | changes)


def finding(id="3fa9c1", **changes):
    defaults = {
        "kind": Kind.WRONG_RESULT,
        "symptom": "wrong values",
        "message": "wrong result: 24 of 168 in dst",
        "case": CASE,
        "devices": [GPU],
        "passing": [CPU],
        "ops": [CASE.op],
        "failures": 7,
        "shrunk": True,
        "region": Region.parse(["channels % 4 = 3", "dilation > 1"]),
        "evidence": evidence(),
    }
    return Finding(id, **defaults | changes)


def drift(id="d71f70", **changes):
    details = Drift(
        "sums", "F32", 12.3, "round-to-nearest", "toward zero", "truncation", "one board", 0.9, 11
    )
    defaults = {"kind": Kind.DRIFT, "message": "sums drift", "region": None, "evidence": None, "failures": 0}
    return finding(id, **defaults | {"drift": details, "standing": Standing.NOTED} | changes)


def report(findings=(), devices=None, **changes):
    if devices is None:
        devices = [device(emulated=True), device(GPU, failed=sum(each.failures for each in findings))]
    statistics = [
        ErrorStatistics(each.id, op, "gemm", "F32", aspect, 50, rms, 0.3, 2 * rms, -rms / 2, rms > 2)
        for each in devices
        for op in each.by_op
        for aspect, rms in (("sums", 12.3 if each.id == GPU else 0.6), ("tanh", 0.1), ("denormals", 0.0))
    ]
    trend = [TrendPoint(STARTED, 375, 7 * day, day, 0, day != 1) for day in range(3)]
    defaults = {"title": "conv", "started": STARTED, "seconds": 12.5, "seed": 1, "cases": 375}
    defaults |= {"statistics": statistics, "trend": trend}
    return Report(devices=devices, findings=list(findings), **defaults | changes)


def awkward_report():
    devices = [
        device(AWKWARD, failed=7, problem=AWKWARD, identity={AWKWARD: AWKWARD}, probes={AWKWARD: AWKWARD})
    ]
    texts = {"message": f"{AWKWARD}\n# {AWKWARD}", "reason": AWKWARD, "changed": [AWKWARD]}
    findings = [finding(devices=[AWKWARD], passing=[AWKWARD], **texts)]
    return report(findings, devices, title=AWKWARD, problems=[AWKWARD])


def fleet_report():
    """100 devices and 1,000 findings."""
    ids = [f"board-{i}/cl/mali-g610" for i in range(100)]
    findings = [
        finding(f"{i:06x}", devices=ids[: 1 + i % 100], passing=ids[1 + i % 100 :]) for i in range(1000)
    ]
    return report(findings, [device(id, failed=7) for id in ids])
