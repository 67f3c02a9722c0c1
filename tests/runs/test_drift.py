import json
import os
import shutil

import numpy as np
import pytest

from benchmarks.faults.planting import Fault, plant
from property_tests.estimate import FORMATS
from reports import blame, significance
from reports.model import DeviceReport
from tests.library.conftest import open_or_skip
from tests.model import convolution
from tests.runs.conftest import ROOT

DRIVERS = ROOT / "examples/software-drivers.toml"


def drifts(summary):
    return {f["drift"]["aspect"]: f for f in summary["findings"] if f["kind"] == "drift"}


def names(devices):
    return [device.partition("/")[2] for device in devices]


def test_rounding_toward_zero_is_flagged_and_explained_and_healthy_orders_are_not(farm):
    summary = farm.check(
        "Model", "Sequential", "Wide", "Truncating", cases=400, more=("--timeout", 200), exits=0
    )
    (finding,) = summary["findings"]
    assert (names(finding["devices"]), len(finding["passing"])) == (["target/Truncating"], 3)
    drift = finding["drift"]
    assert (drift["direction"], drift["cause"]) == ("toward zero", "its rounding is toward zero")
    assert drift["peer_ratio"] > drift["size"] > 2
    assert "drift" in farm("repro", finding["id"], *farm.only("Truncating"), exits=0).splitlines()[-1]

    farm("report", "out", "--fail-on", "drift", exits=1)
    farm.write("empty.toml", "")
    farm("report", "out", "--baseline", "empty.toml", exits=1)
    farm("baseline", "out", exits=0)
    farm("report", "out", "--baseline", "baseline.toml", "--fail-on", "drift", exits=0)


def test_narrow_inputs_are_one_failure_and_one_explanation(farm):
    failure, drift = farm.check("NarrowInputs", cases=400, exits=1)["findings"]
    assert {"dtype = F32", "integer_data = false"} <= set(failure["region"])
    assert drift["drift"]["cause"] == "it keeps 11 of the 24 bits of its inputs"


def test_a_change_between_healthy_orders_shows_against_an_earlier_run(farm):
    farm.check("Switched", cases=400, exits=0, out="nights/1")
    farm.switch("sequential", "new-driver")
    (finding,) = farm.check("Switched", cases=400, seed=2, more=("--earlier", "nights"), exits=0)["findings"]
    assert (finding["drift"]["against"], finding["drift"]["size"] > 1.5) == ("an earlier run", True)
    assert "driver: r1 → r2" in finding["changed"]


def test_real_drivers_drift(farm):
    for path in ("cl/pocl", "gles/llvmpipe"):
        open_or_skip(path)
    devices = ("--config", DRIVERS, "--device", "cl/pocl*", "--device", "gles/llvmpipe")
    summary = farm.run(
        "--op", "ActivationLayer", "--op", "GEMM", "--cases", 500, "--seed", 1, "--no-ray", *devices, exits=0
    )
    found = drifts(summary)
    assert "tanh" not in found
    assert "cl/pocl-no-denormals" in names(found["denormals"]["devices"])
    assert found["denormals"]["drift"]["cause"] == "it flushes F32 denormals to zero"
    assert all("cl/pocl" not in names(finding["devices"]) for finding in found.values())
    divide = {
        device["id"].rpartition("/")[2]: device["probes"]["divide ULP"] for device in summary["devices"]
    }
    assert divide["pocl-relaxed"] > divide["pocl"]


def test_llvmpipes_own_tanh_drifts(farm, tmp_path):
    """The library usually steers around it."""
    open_or_skip("gles/llvmpipe")
    plant(
        tmp_path,
        "gles",
        [Fault("raw", "", "", "gles", "gles/prelude.glsl", "#define tanh accurate_tanh", "")],
    )
    config = tmp_path / "devices/gles/raw/farm.toml"
    summary = farm.run(
        "--op", "ActivationLayer", "--cases", 400, "--seed", 1, "--no-ray", "--config", config, exits=0
    )
    assert "its tanh is up to" in drifts(summary)["tanh"]["drift"]["cause"]


def test_the_kernels_are_clean_under_oclgrind(farm):
    if not shutil.which("oclgrind") and not os.environ.get("CI"):
        pytest.skip("oclgrind is not installed")
    sizes = {"height": 3, "width": 5, "group_channels": 3, "group_filters": 5, "kernel_x": 2, "pad_left": 1}
    cases = (
        convolution(**sizes, layout=layout, dtype=dtype) for layout in ("NHWC", "NCHW") for dtype in FORMATS
    )
    path = farm.write("cases.jsonl", "\n".join(json.dumps(case.to_dict()) for case in cases))
    (device,) = farm.run("--from", path, "--no-ray", "--config", DRIVERS, "--device", "cl/oclgrind", exits=0)[
        "devices"
    ]
    assert (device["counts"]["pass"], "Oclgrind" in device["identity"]["model"]) == (4, True)


def board(device_id, driver):
    return DeviceReport(device_id, "cl", {}, {}, {"driver": driver})


@pytest.mark.parametrize(
    ("unaffected", "words"),
    [
        ([board("c/cl/mali-g52", "r2")], "the board (a, b)"),
        ([board("c/cl/mali-g52", "r1")], "the driver version (r2)"),
        ([board("c/cl/mali-g610", "r2")], "the model or its driver"),
        ([], "every device"),
    ],
)
def test_what_drift_follows(unaffected, words):
    assert words in blame.scope([board("a/cl/mali-g52", "r2"), board("b/cl/mali-g52", "r2")], unaffected)


def test_a_significant_but_small_difference_is_no_drift():
    rng = np.random.default_rng(0)
    rms, bias = rng.lognormal(-0.2, 0.2, 10**5), rng.normal(-0.05, 0.2, 10**5)
    assert significance.against_model(rms, bias, "sums", 100) is None
    assert significance.against_model(rms, bias - 0.3, "sums", 100)
    assert significance.against_peers(rms, np.log(rms / 5), 100) is None
    assert significance.against_peers(1.6 * rms, np.log(rms), 100)
