"""ONNX's own node tests, as outside proof of the library and of the judge's references."""

from fnmatch import fnmatch
from functools import partial

import numpy as np
import pytest

from farm.workers.library import LibraryTarget
from property_tests.operators import SPECS
from property_tests.properties import Rig, precision_of
from property_tests.trial import Trial
from tests.library.conftest import open_or_skip
from tests.runs.conftest import ROOT

onnx = pytest.importorskip("onnx")

from tests.onnx.node_tests import by_reference, carry_out, expected, remembering, sorted_out, table  # noqa: E402

# Tests whose tolerance even the judge's float64 arithmetic misses, and by how much. See docs/models.md.
DIFFERENCES = {
    "test_logsoftmax_small_log_probability_float16_*_expanded*": 1e-4,
    "test_logsoftmax_small_log_probability_float32_*_expanded*": 4e-8,
    "test_dft_inverse*": 2e-7,
    "test_attention_4d_causal_fp16*": 2**-12,
    "test_dynamicquantizelinear": 1,
    "test_dynamicquantizelinear_expanded": 1,
}
# Their inputs and expected outputs are written to four decimals.
ROUNDED = (
    "test_averagepool_2d_ceil_last_window_starts_on_pad",
    "test_roialign_aligned_false",
    "test_roialign_aligned_true",
)


def numbers(array, like):
    """BF16 comes from a case as its bits."""
    is_bits = like.dtype.name == "bfloat16" and array.dtype == np.uint16
    return (array.view(like.dtype) if is_bits else array).astype(np.float64)


def complaints(check):
    found = {}
    for mapped in sorted_out()[0]:
        try:
            check(*mapped)
        except Exception as error:
            found[mapped.test.name] = f"{type(error).__name__}: {error!s:.600}"
    return "\n".join(f"{name}: {what}" for name, what in found.items())


def known_difference(test):
    return next((size for pattern, size in DIFFERENCES.items() if fnmatch(test.name, pattern)), 0)


def assert_as_onnx_asks(test, outputs, slack):
    """`slack` is for the first output."""
    for n, (actual, wanted) in enumerate(zip(outputs, expected(test), strict=True)):
        assert actual.shape == wanted.shape
        rtol, atol = (0, 0) if wanted.dtype.kind in "iub" else (test.rtol, test.atol)
        np.testing.assert_allclose(
            numbers(actual, wanted), numbers(wanted, wanted), rtol, atol + slack * (not n)
        )


def test_the_manual_has_the_counts():
    if f"onnx=={onnx.__version__}\n" not in (ROOT / "requirements.lock").read_text():
        pytest.skip("the counts are those of the locked onnx")
    assert table() in (ROOT / "docs/models.md").read_text(), table()


def test_references_agree_with_onnx():
    """Where one case gives the answer, ONNX's must also lie in its interval."""

    def check(test, cases, outputs):
        assert_as_onnx_asks(test, outputs, known_difference(test))
        if len(cases) == 1:
            slack = 1e-4 * (test.name in ROUNDED)
            lows, highs = (carry_out(test, partial(by_reference, part=end)) for end in ("low", "high"))
            for low, high, wanted in zip(lows, highs, expected(test), strict=True):
                low, high, wanted = (numbers(array, wanted) for array in (low, high, wanted))
                outside = (wanted < low - slack) | (wanted > high + slack)
                assert not outside.any(), (low[outside][0], wanted[outside][0], high[outside][0])

    assert not (found := complaints(check)), found


def test_no_difference_is_listed_without_need():
    for test, _, outputs in sorted_out()[0]:
        if known_difference(test):
            with pytest.raises(AssertionError):
                assert_as_onnx_asks(test, outputs, 0)


@pytest.mark.parametrize("backend", ["cpu", "cl", "gles"])
def test_the_library_passes(backend):
    """Each case must also stay within the judge's bounds, and off its guards."""
    target = LibraryTarget(backend, open_or_skip(backend).identity["name"])

    @remembering
    def execute(case, inputs):
        trial = Trial(case, None, [inputs])
        rig = Rig(trial).configure(target)
        outputs = rig.run(inputs)
        (bounds,) = trial.expected(precision_of(target, trial))
        assert not any(bounds[name].outside(outputs[name]).any() for name in outputs), case
        return outputs

    def check(test, cases, _):
        has_images = any("layout" in SPECS[case.op].knobs for case in cases)
        for channels_last in (False, True)[: 1 + has_images]:
            assert_as_onnx_asks(test, carry_out(test, execute, channels_last), known_difference(test))

    assert not (found := complaints(check)), found
