"""One fault is one finding, with its smallest case and its region; a sick device is none."""

import json
import shlex

from property_tests import Case
from tests.model import convolution


def saved(farm, finding):
    return Case.from_dict(json.loads((farm.folder / "out" / finding["case"]).read_text()))


def counts(summary):
    return {name: count for name, count in summary["devices"][0]["counts"].items() if count}


def test_a_common_fault_does_not_hide_a_rare_one(farm):
    farm.switch("common", "rare")
    summary = farm.check("Switched", "Model", cases=500, exits=1)
    common, rare = summary["findings"]
    assert (common["region"], saved(farm, common)) == (["stride_x > 1"], convolution(stride_x=2))
    assert rare["region"] == ["channels % 4 = 3", "dilation > 1"]
    assert common["failures"] + rare["failures"] == sum(
        device["counts"]["fail"] for device in summary["devices"]
    )
    assert [[d.rpartition("/")[2] for d in rare[side]] for side in ("devices", "passing")] == [
        ["Switched"],
        ["Model"],
    ]


def test_one_fault_on_two_devices_and_in_six_operators_is_one_finding(farm):
    twin = "--target=twin=tests.runs.targets:AlwaysWrong"
    summary = farm.run(
        "--suite", "conv", "--cases", 100, "--seed", 1, "--no-ray", *farm.only("AlwaysWrong"), twin, exits=1
    )
    (finding,) = summary["findings"]
    assert (len(finding["devices"]), len(finding["ops"]), finding["region"]) == (2, 6, [])
    assert saved(farm, finding) == convolution()
    assert summary["complete"]


def test_each_unchecked_rule_is_a_finding(farm):
    findings = farm.check("Lax", exits=1)["findings"]
    assert sorted(finding["region"] for finding in findings) == [
        ["broken = channels"],
        ["broken = data types"],
    ]


def test_a_flaky_fault_is_one_flaky_finding_that_reproduces(farm):
    (finding,) = farm.check("Flaky", cases=150, exits=1)["findings"]
    assert (finding["kind"], finding["flaky"]) == ("nondeterministic", True)
    printed = next(line for line in farm("report", "out", exits=1).splitlines() if "farm repro" in line)
    farm(*shlex.split(printed)[1:], exits=1)


def test_a_crash_and_a_hang_are_charged_to_their_cases(farm):
    more = ("--timeout", 2, "--shrink-time", 4)
    summary = farm.check("Crashes", cases=farm.widths(1, 13, 2, 14, 3), more=more, exits=1)
    assert counts(summary) == {"pass": 3, "fail": 2}
    widths = {
        finding["kind"]: saved(farm, finding).tensors["src"].shape[2] for finding in summary["findings"]
    }
    assert widths == {"crash": 13, "timeout": 14}
    assert "SIGSEGV" in summary["findings"][0]["summary"]


def test_a_failure_that_needs_earlier_cases_comes_with_them(farm):
    (finding,) = farm.check("Remembers", cases=farm.widths(31, *range(10, 18), 31), exits=1)["findings"]
    history = farm.folder / "out" / finding["history"]
    assert [Case.from_dict(json.loads(line)) for line in history.read_text().splitlines()] == [
        convolution(width=13)
    ]
    farm("repro", finding["id"], *farm.only("Remembers"), exits=1)
    history.unlink()
    farm("repro", finding["id"], *farm.only("Remembers"), exits=0)


def test_a_process_that_wears_out_is_one_finding_and_no_sick_device(farm):
    summary = farm.check("WearsOut", cases=farm.widths(*range(1, 31)), exits=1)
    (finding,) = summary["findings"]
    assert (summary["complete"], "only after 10 earlier" in finding["summary"]) == (True, True)


def test_a_device_that_falls_ill_is_quarantined_and_can_resume(farm):
    summary = farm.check("FallsIll", cases=farm.widths(1, 2, 13, *range(20, 80)), exits=3)
    assert (counts(summary), summary["findings"]) == ({"pass": 2, "not_run": 61}, [])
    assert "quarantined" in summary["problems"][0]
    farm("run", "--resume", "out", "--target=FallsIll=tests.runs.targets:Model", exits=0)
    assert counts(farm.summary()) == {"pass": 63}


def test_a_sandbox_killed_from_outside_is_not_the_fault_of_the_operator(farm):
    assert counts(farm.check("KilledOnce", cases=farm.widths(1, 13, 2), exits=0)) == {"pass": 3}


def test_a_checking_driver_can_fail_a_case_through_its_output(farm):
    farm.write(
        "farm.toml",
        "discover = false\n[[device]]\nname = 'c'\n"
        "target = 'tests.runs.targets:Chatty'\ncomplaint = 'Invalid'",
    )
    summary = farm.run("--no-ray", "--config", "farm.toml", "--from", farm.widths(1, 13, 2), exits=1)
    assert counts(summary) == {"pass": 2, "fail": 1}
    assert "Invalid read of size 4" in summary["findings"][0]["summary"]
