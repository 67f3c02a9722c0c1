"""Against Debian's ACL 24.11, which `make acl` sets up."""

from dataclasses import replace

import pytest

from farm.workers.external.acl import ClTarget, NeonTarget
from property_tests.outcome import Verdict
from property_tests.properties import Rig, check
from property_tests.trial import Trial

from .support import (
    CONVOLUTION,
    LEAKY,
    RNN,
    ROOT,
    WINDOW,
    WRONG_CHANNELS,
    ExportsWrongBounds,
    case,
    reproduce,
)

pytestmark = pytest.mark.acl

BUILD = ROOT / "build/acl"
TARGETS = {"neon": NeonTarget, "cl": ClTarget}
SOUND = [
    CONVOLUTION,
    case("GEMMConvolutionLayer", params=WINDOW | LEAKY, src=[2, 3, 7, 6], weights=[4, 3, 2, 3], biases=[4]),
    case("WeightsReshape", src=[4, 3, 2, 5], biases=[4]),
    RNN,
    case("FullyConnectedLayer", params=LEAKY, src=[2, 5], weights=[3, 5], biases=[3]),
    case("GEMM", params={"alpha": 2, "beta": -0.5}, a=[2, 5], b=[5, 3], c=[2, 3]),
    case("ArithmeticAddition", src0=[2, 3, 5], src1=[2, 1, 5]),
    case("ActivationLayer", params={"activation": {"function": "linear", "a": 2, "b": -3}}, src=[3, 5]),
    case("Copy", padding={"dst": [1, 2, 3, 4]}, src=[2, 3, 5]),
]


@pytest.fixture(scope="module")
def targets():
    return {name: factory(str(BUILD)) for name, factory in TARGETS.items()}


@pytest.fixture(params=TARGETS)
def target(request, targets):
    return targets[request.param]


@pytest.mark.parametrize("sound", SOUND, ids=lambda sound: sound.op)
def test_each_operator_passes_and_its_reproducer_agrees(target, sound, tmp_path):
    outcome = check(target, Trial.of(sound))
    assert outcome.verdict is Verdict.PASS, outcome
    result = reproduce(target, sound, tmp_path)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "0 faults"), result.stdout


def test_gemm_conv2d_passes_and_its_reproducer_agrees(targets, tmp_path):
    sound = replace(CONVOLUTION, op="GEMMConv2d").with_params(dilation=[1, 1], pad=[1, 0, 2, 1])
    test_each_operator_passes_and_its_reproducer_agrees(targets["neon"], sound, tmp_path)


def test_winograd_is_stated_and_may_pad_its_input(target, tmp_path):
    layer = case("ConvolutionLayer", "uniform", {"pad": [1] * 4}, src=[1, 16, 9, 9], weights=[16, 16, 3, 3])
    assert target.method(layer) == "winograd"
    assert target.precision(layer).winograd
    assert not target.precision(CONVOLUTION).winograd
    test_each_operator_passes_and_its_reproducer_agrees(
        target, layer.with_tensor("src", padding=(4,) * 4), tmp_path
    )


def test_a_reproducer_shows_a_wrong_result(target, tmp_path):
    result = reproduce(ExportsWrongBounds(target), CONVOLUTION, tmp_path)
    assert result.returncode == 1
    assert "outside [" in result.stdout.partition("run 3")[2]


def test_a_refusal_is_acls_own(target, tmp_path):
    outcome = check(target, Trial.of(WRONG_CHANNELS))
    assert (outcome.verdict, ".cpp:" in outcome.reason) == (Verdict.REJECTED, True)
    result = reproduce(target, WRONG_CHANNELS, tmp_path)
    assert (result.returncode, "validate() refuses" in result.stdout) == (0, True)


def test_a_case_that_another_has_replaced_does_not_run(targets):
    first, _ = (targets["neon"].configure(RNN, Rig(Trial.of(RNN)).tensors) for _ in range(2))
    with pytest.raises(RuntimeError, match="one configured case"):
        first()


def test_a_users_own_build_is_taken_by_path(tmp_path):
    for entry in (BUILD / "source").iterdir():
        (tmp_path / entry.name).symlink_to(entry)
    (tmp_path / "build").mkdir()
    for library in BUILD.glob("aarch64/usr/lib/*/libarm_compute.so*"):
        (tmp_path / "build" / library.name).symlink_to(library)
    target = NeonTarget(str(BUILD), path=str(tmp_path), cpu="cortex-a53")
    assert check(target, Trial.of(CONVOLUTION)).verdict is Verdict.PASS


def test_an_unknown_opencl_device_is_named():
    with pytest.raises(RuntimeError, match="no OpenCL device matches 'Tea Pot'"):
        ClTarget(str(BUILD), device="Tea Pot")
