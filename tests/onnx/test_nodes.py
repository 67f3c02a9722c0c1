"""ONNX's own node tests, as outside proof of the library and of the judge's references."""

from functools import partial

import numpy as np
import pytest

from farm.workers.library import LibraryTarget
from property_tests.properties import Rig, precision_of
from property_tests.trial import Trial
from tests.library.conftest import open_or_skip

onnx = pytest.importorskip("onnx")

from tests.onnx.node_tests import by_reference, carry_out, expected, sorted_out  # noqa: E402

MAPPED = 0  # with the onnx of requirements.lock


def numbers(array, like):
    """BF16 comes from a case as its bits."""
    is_bits = like.dtype.name == "bfloat16" and array.dtype == np.uint16
    return (array.view(like.dtype) if is_bits else array).astype(np.float64)


def complaints(check):
    found = {}
    for test, cases in sorted_out()[0]:
        try:
            check(test, cases)
        except Exception as error:
            found[test.name] = f"{type(error).__name__}: {error!s:.600}"
    return "\n".join(f"{name}: {what}" for name, what in found.items())


def assert_as_onnx_asks(test, outputs):
    for actual, wanted in zip(outputs, expected(test), strict=True):
        assert actual.shape == wanted.shape
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(actual, wanted)
        else:
            np.testing.assert_allclose(numbers(actual, wanted), numbers(wanted, wanted), test.rtol, test.atol)


def test_the_mapping_has_not_shrunk():
    assert len(sorted_out()[0]) >= MAPPED


def test_references_agree_with_onnx():
    """Where one case gives the answer, ONNX's must lie in its interval. Longer chains are held as devices."""

    def check(test, cases):
        assert_as_onnx_asks(test, carry_out(test, by_reference))
        if len(cases) == 1:
            lows, highs = (carry_out(test, partial(by_reference, part=end)) for end in ("low", "high"))
            for low, high, wanted in zip(lows, highs, expected(test), strict=True):
                low, high, wanted = (numbers(array, wanted) for array in (low, high, wanted))
                outside = ~((low <= wanted) & (wanted <= high) | np.isnan(low) | np.isnan(wanted))
                assert not outside.any(), (low[outside][0], wanted[outside][0], high[outside][0])

    assert not (found := complaints(check)), found


@pytest.mark.parametrize("backend", ["cpu", "cl", "gles"])
def test_the_library_passes(backend):
    """Each case must also stay within the judge's bounds, and off its guards."""
    target = LibraryTarget(backend, open_or_skip(backend).identity["name"])

    def execute(case, inputs):
        trial = Trial(case, None, [inputs])
        rig = Rig(trial).configure(target)
        outputs = rig.run(inputs)
        (bounds,) = trial.expected(precision_of(target, trial))
        assert not any(bounds[name].outside(outputs[name]).any() for name in outputs), case
        return outputs

    def check(test, cases):
        assert_as_onnx_asks(test, carry_out(test, execute))
        if any(len(tensor.shape) > 3 for case in cases for tensor in case.tensors.values()):
            assert_as_onnx_asks(test, carry_out(test, execute, channels_last=True))

    assert not (found := complaints(check)), found
