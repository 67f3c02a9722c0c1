"""The main job, through the command line."""

import json
import shutil

import pytest
from junitparser import JUnitXml

import acl_ops
from farm import open_device
from property_tests.operators import SPECS
from property_tests.properties import check
from property_tests.trial import Trial
from tests.library.conftest import open_or_skip
from tests.model import convolution
from tests.runs.conftest import ROOT


def test_the_conv_suite_passes_on_ray_on_every_driver(farm):
    for path in ("cl/pocl", "cl/rusticl-llvmpipe", "gles"):
        open_or_skip(path)
    summary = farm.run("--suite", "conv", "--cases", 150, "--seed", 1, exits=0)
    assert summary["complete"]
    assert {device["backend"] for device in summary["devices"]} == {"cpu", "cl", "gles"}
    for device in summary["devices"]:
        assert device["counts"]["pass"] > 75
        assert device["counts"]["rejected"] > 20
        assert 0 < device["coverage"]["pairs_reached"] < device["coverage"]["pairs_possible"]
    assert JUnitXml.fromfile(str(farm.folder / "out/junit.xml")).failures == 0
    assert {path.name for path in farm.folder.iterdir()} == {"out"}
    written = {path.name for path in (farm.folder / "out").iterdir()}
    assert written == {"run.sqlite", "report.html", "junit.xml", "summary.json", "summary.md", "cases"}


def test_a_fault_in_a_kernel_is_found_shrunk_and_reproduced(farm):
    open_or_skip("gles")
    kernel = shutil.copytree(ROOT / "acl_ops", farm.folder / "edited/acl_ops") / "activation.py"
    source, line = kernel.read_text(), "select(x > 0, x, a * x)"
    assert source.count(line) == 1
    kernel.write_text(source.replace(line, line.replace("a * x", "-a * x")))
    farm.write(
        "farm.toml", '[[device]]\nname = "edited"\nbackend = "gles"\nenv = { PYTHONPATH = "edited" }\n'
    )
    devices = ("--config", "farm.toml", "--device", "gles/*")

    summary = farm.run(
        "--op", "GEMMConvolutionLayer", "--no-ray", "--cases", 200, "--seed", 1, *devices, exits=1
    )
    (finding,) = (finding for finding in summary["findings"] if finding["kind"] != "drift")
    assert [device.split("/", 1)[1] for device in finding["devices"]] == ["gles/edited"]
    assert len(finding["passing"]) == 1
    assert "activation = leaky_relu" in finding["region"]
    saved = json.loads((farm.folder / "out" / finding["case"]).read_text())
    assert max(length for tensor in saved["tensors"].values() for length in tensor["shape"]) <= 3
    assert len({device["identity"]["code"] for device in summary["devices"]}) == 2

    assert "expected" in farm("repro", f"out/{finding['case']}", *devices, exits=1)
    farm("repro", finding["id"], "--device", "gles/*", exits=0)


def test_a_missing_driver_gets_one_line_and_the_rest_run(farm):
    farm.env |= {"OCL_ICD_VENDORS": str(farm.folder), "__EGL_VENDOR_LIBRARY_DIRS": str(farm.folder)}
    output = farm("run", "--no-ray", "--from", farm.widths(3), "--out", "out", exits=0)
    assert len([line for line in output.splitlines() if "install" in line]) == 2
    assert [device["backend"] for device in farm.summary()["devices"]] == ["cpu"]


@pytest.mark.parametrize(("target", "complete"), [("Declines", True), ("unplugged", False)])
def test_a_device_that_checks_nothing_is_no_pass(farm, target, complete):
    summary = farm.check("Model", target, cases=farm.widths(1, 2), exits=3)
    assert (summary["complete"], summary["findings"]) == (complete, [])
    assert complete or "no board on the bus" in summary["problems"][0]


def test_a_duration_ends_the_run(farm):
    summary = farm.run("--suite", "conv", "--duration", "3s", "--no-ray", *farm.only("Model"), exits=0)
    assert summary["complete"]
    assert summary["cases"] > 0


def test_runs_merge_by_case_and_by_fault(farm):
    farm.switch("common")
    first = farm.check("Switched", cases=100, exits=1, out="a")
    farm.write("elsewhere.toml", 'host = "elsewhere"')
    farm.check("Switched", "Model", cases=150, more=("--config", "elsewhere.toml"), exits=1, out="b")
    farm("report", "a", "b", "--out", "both", exits=1)
    merged = farm.summary("both")
    assert (merged["cases"], len(merged["devices"])) == (150, 3)
    assert [len(finding["devices"]) for finding in merged["findings"]] == [2]
    farm("report", "a", exits=1)
    assert farm.summary("a") == first


def test_listings(farm):
    listed = json.loads(farm("ops", "--json", exits=0))
    assert {row["name"] for row in listed} == set(acl_ops.OPERATORS) == set(SPECS)
    assert ("GEMMConv2d", "conv", ["cpu"]) in [(row["name"], row["suite"], row["backends"]) for row in listed]
    (cpu,) = json.loads(farm("devices", "--json", "--device", "*/cpu/*", exits=0))
    assert (cpu["id"].split("/")[1:], "driver" in cpu) == (["cpu", cpu["name"]], True)


def test_a_device_opens_in_this_process():
    assert check(open_device("*/cpu/*"), Trial.of(convolution(width=5))).verdict == "pass"
