import pytest

from farm.workers.device import Launch
from farm.workers.sandbox import Sandbox
from property_tests.fills import FILLS
from property_tests.trial import Trial
from tests.model import convolution
from tests.runs.conftest import ROOT

pytestmark = pytest.mark.arm


def test_a_short_conv_suite_passes_on_an_emulated_core(farm):
    devices = ("--config", ROOT / "examples/arm.toml", "--device", "cpu/cortex-a53")
    summary = farm.run("--suite", "conv", "--cases", 40, "--seed", 1, "--no-ray", *devices, exits=0)
    (device,) = summary["devices"]
    assert (device["emulated"], device["identity"]["machine"]) == (True, "aarch64")
    assert device["counts"]["pass"] > 20
    assert summary["findings"] == []


def test_a_case_has_the_same_input_bytes_on_arm():
    with Sandbox(Launch(python=str(ROOT / "build/arm/cortex-a76"))) as arm:
        for fill in FILLS:
            for dtype in ("F32", "F16"):
                case = convolution(width=33, group_channels=7, bias=True, fill=fill, dtype=dtype, seed=5)
                here, there = (trial.steps[0] for trial in (Trial.of(case), arm.call(Trial.of, case)))
                assert all(here[name].tobytes() == there[name].tobytes() for name in here)
