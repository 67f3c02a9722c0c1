"""The bounds admit every correct way to compute, and little else."""

import numpy as np
import pytest

from property_tests import Precision
from property_tests.estimate import FORMATS
from property_tests.operators import SPECS
from property_tests.properties import check
from property_tests.strategies import draw
from property_tests.trial import Trial
from tests.model import Model, Sequential, Truncating, Wide, convolution

LAYER = {"height": 6, "width": 7, "group_channels": 8, "group_filters": 5, "kernel_y": 3, "kernel_x": 3}


@pytest.fixture(scope="module")
def trials():
    cases = draw(["ConvolutionLayer"], 2, 900)
    return [Trial.of(case) for case in cases if SPECS[case.op].work(case) < 200_000]


class Flushing(Model):
    def dot(self, patches, weights):
        return super().dot(np.where(abs(patches) < 2.0**-126, 0, patches), weights)

    def store(self, dst, values):
        dst[...] = np.where(abs(values) < np.finfo(dst.dtype).tiny, 0, values)


class HalfAccumulator(Model):
    def dot(self, patches, weights):
        return np.cumsum((patches[..., None, :] * weights).astype(np.float16), axis=-1)[..., -1].astype(
            np.float32
        )


class DropsATerm(Model):
    def dot(self, patches, weights):
        return super().dot(patches[..., 1:], weights[:, 1:])


@pytest.mark.parametrize("target", [Model, Sequential, Wide, Truncating, Flushing])
def test_correct_arithmetic_passes(target, trials):
    outcomes = [check(target(), trial) for trial in trials]
    assert [outcome.fault.message for outcome in outcomes if outcome.fault] == []
    assert sum(outcome.verdict == "pass" for outcome in outcomes) > 250


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize(("fill", "channels"), [("uniform", 64), ("exact", 33_000)])
def test_one_dropped_term_fails(dtype, fill, channels):
    case = convolution(
        **LAYER | {"height": 3, "width": 3, "group_channels": channels}, dtype=dtype, fill=fill
    )
    assert check(Model(), Trial.of(case)).verdict == "pass"
    assert check(DropsATerm(), Trial.of(case)).fault.kind == "wrong_result"


def test_exact_data_has_no_tolerance():
    for step in Trial.of(convolution(**LAYER, bias=True, activation="relu")).expected(Precision()):
        assert np.array_equal(step["dst"].low, step["dst"].high)


def test_a_half_accumulator_needs_fast_math():
    verdicts = [
        check(
            HalfAccumulator(),
            Trial.of(convolution(**LAYER, dtype="F16", fill="uniform", stride_x=2, fast_math=fast)),
        ).verdict
        for fast in (False, True)
    ]
    assert verdicts == ["fail", "pass"]


class Winograd(Model):
    """F(4×4, 3×3) in float32, for one 6×6 tile."""

    def compute(self, case, tensors):
        points = np.array([0, 1, -1, 2, -2.0])
        a, g, square = (np.vstack([np.vander(points, n, increasing=True), np.eye(n)[-1]]) for n in (4, 3, 6))
        a, g, b = (m.astype(np.float32) for m in (a, g, np.linalg.inv(square).T))
        x = np.einsum("iy,nyxc,jx->nijc", b, tensors["src"], b, optimize=True)
        w = np.einsum("iy,oyxc,jx->oijc", g, tensors["weights"], g, optimize=True)
        tensors["dst"][...] = np.einsum(
            "iy,nijo,jx->nyxo", a, np.einsum("nijc,oijc->nijo", x, w), a, optimize=True
        )


class Fourier(Model):
    def precision(self, case):
        return Precision(fft=True)

    def compute(self, case, tensors):
        x, w = (np.fft.fft2(tensors[name], (6, 6), axes=(1, 2)) for name in ("src", "weights"))
        tensors["dst"][...] = np.fft.ifft2(np.einsum("nyxc,oyxc->nyxo", x, w.conj()), axes=(1, 2)).real[
            :, :4, :4
        ]


@pytest.mark.parametrize("method", [Winograd, Fourier])
def test_transforms_have_bounds_of_their_own_that_still_see_a_dropped_term(method):
    class Faulty(method):
        def compute(self, case, tensors):
            weights = tensors["weights"].copy()
            weights[:, 0, 0, 0] = 0
            super().compute(case, dict(tensors, weights=weights))

    for fill in ("exact", "uniform", "cancel"):
        trial = Trial.of(convolution(**LAYER | {"width": 6}, fill=fill, fast_math=True))
        assert check(method(), trial).verdict == "pass"
        assert check(Faulty(), trial).verdict == "fail"
    assert check(Winograd(), Trial.of(convolution(**LAYER | {"width": 6}))).verdict == "fail"


@pytest.mark.parametrize(
    "activation", ["tanh", "logistic", "elu", "swish", "soft_relu", "gelu", "hard_swish"]
)
def test_a_coarse_built_in_fails(activation):
    class Coarse(Model):
        def activate(self, name, x, a, b):
            return super().activate(name, x, a, b) * np.float32(1 + 2**-16)

    trial = Trial.of(convolution(width=64, fill="uniform", activation=activation))
    assert check(Coarse(), trial).verdict == "fail"


@pytest.mark.parametrize(("name", "dtype"), [("F32", np.float32), ("F16", np.float16)])
def test_rounding_down_agrees_with_numpy(name, dtype):
    x = np.random.default_rng(0).uniform(-1000, 1000, 1000)
    nearest = x.astype(dtype)
    below = np.where(nearest > x, np.nextafter(nearest, dtype(-np.inf)), nearest)
    assert np.array_equal(FORMATS[name].round_down(x), below)
