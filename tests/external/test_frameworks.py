from importlib.metadata import entry_points

import numpy as np
import pytest

from acl_ops.status import ConfigurationError, ErrorCode
from farm.workers.external.framework import CONVOLUTIONS
from property_tests.activations import FUNCTIONS
from property_tests.operators import SUITES
from property_tests.outcome import Verdict
from property_tests.properties import check
from property_tests.strategies import CHOICE_BYTES, case_from, draw
from property_tests.trial import Trial

from .support import CONVOLUTION, RNN, WRONG_CHANNELS, ExportsWrongBounds, case, reproduce


def factory(name):
    return entry_points(group="farm.targets")[name].load()


@pytest.fixture(scope="module", params=["onnxruntime", "pytorch"])
def target(request):
    if request.param == "pytorch":
        pytest.importorskip("torch")
    return factory(request.param)()


def check_without_onednn(target, trial):
    """PyTorch has a real fault there, which docs/targets.md describes. A fault of ours would stay."""
    mkldnn = pytest.importorskip("torch").backends.mkldnn
    mkldnn.enabled = False
    try:
        return check(target, trial)
    finally:
        mkldnn.enabled = True


def is_expressible(target, drawn):
    try:
        target.signatures[drawn.op].require(drawn, drawn.op)
    except ConfigurationError:
        return False
    return True


def test_what_the_api_can_express_passes_and_the_rest_is_refused(target):
    passed = set()
    for drawn in draw(list(target.signatures), seed=1, count=300):
        trial = Trial.of(drawn)
        outcome = check(target, trial)
        if outcome.fault and "PyTorch" in target.identity()["driver"]:
            outcome = check_without_onednn(target, trial)
        if trial.flaw:
            allowed = {Verdict.REJECTED}
        elif not is_expressible(target, drawn):
            allowed = {Verdict.UNSUPPORTED}
        elif {tensor.dtype for tensor in drawn.tensors.values()} in ({"F32"}, {"F16"}):
            allowed = {Verdict.PASS}
        else:  # it has kernels for some mixtures of types only
            allowed = {Verdict.PASS, Verdict.UNSUPPORTED}
        assert outcome.verdict in allowed, (drawn, outcome)
        if outcome.verdict is Verdict.PASS:
            passed.add(drawn.op)
    assert passed >= set(CONVOLUTIONS)


def test_every_other_operator_is_unsupported(target):
    for op in sorted(set(SUITES["all"]) - target.signatures.keys()):
        status = target.validate(case_from(op, bytes(CHOICE_BYTES)))
        assert status.code is ErrorCode.UNSUPPORTED, op


@pytest.mark.parametrize("dtype", ["F32", "F16"])
def test_every_activation(target, dtype):
    for name, function in FUNCTIONS.items():
        params = {"activation": {"function": name, **function.coefficients[-1]}}
        outcome = check(
            target, Trial.of(case("ActivationLayer", "uniform", params, dtype=dtype, src=[3, 37]))
        )
        assert outcome.verdict is Verdict.PASS, (name, outcome)


def test_a_refusal_is_the_librarys_own(target):
    assert "channels" in target.validate(WRONG_CHANNELS).reason


def test_a_huge_case_is_declined_without_being_allocated(target):
    huge = (
        case("Copy", src=[2, 2])
        .with_tensor("src", shape=(2**20, 2**20))
        .with_tensor("dst", shape=(2**20, 2**20))
    )
    assert "too large" in target.validate(huge).reason


def test_a_result_of_the_wrong_shape_is_a_failure_not_a_refusal(target):
    class Misshapen(type(target)):
        def bind(self, case, inputs, dst):
            return lambda: np.zeros((1, 1), np.float32)

    assert "does not fit dst" in check(Misshapen(), Trial.of(CONVOLUTION)).fault.message


@pytest.mark.parametrize("sound", [CONVOLUTION, RNN], ids=lambda sound: sound.op)
def test_a_reproducer_is_quiet_without_a_fault(target, sound, tmp_path):
    result = reproduce(target, sound, tmp_path)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "no fault"), result.stdout


def test_a_reproducer_shows_a_wrong_result(target, tmp_path):
    result = reproduce(ExportsWrongBounds(target), CONVOLUTION, tmp_path)
    assert result.returncode == 1
    assert "run 2:" in result.stdout
    assert "outside [" in result.stdout


def test_a_reproducer_tells_refusal_from_acceptance(target, tmp_path):
    refused = reproduce(target, WRONG_CHANNELS, tmp_path)
    assert (refused.returncode, "refused" in refused.stdout) == (0, True)
    accepted = reproduce(target, CONVOLUTION, tmp_path, flaw="a made-up rule")
    assert (accepted.returncode, "a made-up rule" in accepted.stdout) == (1, True)


def test_an_unknown_provider_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"no TeapotExecutionProvider.*CPUExecutionProvider"):
        factory("onnxruntime")(provider="TeapotExecutionProvider")
