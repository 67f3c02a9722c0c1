"""The library's own elementary functions, from one end of F32 to the other."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from acl_ops import cpu as neon
from acl_ops import formula
from acl_ops.pointwise import Elementwise
from property_tests.estimate import FORMATS
from property_tests.precision import OPENCL
from tests.library.support import compute

F32 = FORMATS["F32"]
SPECIAL = np.array(
    [0, 2.0**-149, F32.tiny, 0.5, 1, 2, 2.5, 3, 2**24 - 1, 2**24, F32.largest, np.inf, np.nan], "f4"
)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])
TRUE = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sin": np.sin,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def arguments():
    """Every exponent evenly, and the neighbours of where a reduction cancels or a result leaves the range."""
    edges = np.array([1, 0.5**0.5, 4, 88.72284, -87.33655, -103.97208, 2**22, 1.5], "f4")
    near = edges.view("i4")[:, None] + np.arange(-300, 300, dtype="i4")
    half_turns = np.pi * np.concatenate([np.arange(1, 30_000), np.arange(1, 2**22 // 3, 37)])
    nearest_a_half_turn = 16367173 * 2.0**73  # of all F32
    everywhere = np.arange(0, 2**32, 8191, dtype="u4").view("f4")
    return np.concatenate(
        [everywhere, near.ravel().view("f4"), np.float32([*half_turns, nearest_a_half_turn]), SPECIAL]
    )


def worst_ulps(actual, true):
    """NaN, infinities and the sign of 0 must be right."""
    rounded = true.astype("f4")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[true == 0]), np.signbit(true[true == 0]))
    return (np.abs(actual[finite] - true[finite]) / F32.ulp(true[finite])).max()


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", TRUE)
def test_the_cpu_keeps_opencls_promises(name, cpu):
    @dataclass(frozen=True)
    class Builtin(Elementwise, abstract=True):
        function = getattr(formula, name)

    layer, x = type(name, (neon.NECopy,), {"definition": Builtin})(device=cpu), arguments()
    dst = layer.configure(x)
    layer.run()
    assert worst_ulps(dst.read(), TRUE[name](x.astype("f8"))) <= getattr(OPENCL, name).ulps


def test_the_cpus_power_keeps_opencls_promise(cpu):
    """The exponents are such that results span the range, also for bases near 1."""
    x = np.abs(arguments())
    y = (np.random.default_rng(0).uniform(-105, 90, x.size) / np.log(x.astype("f8"))).astype("f4")
    true = np.power(x.astype("f8"), y.astype("f8"))
    assert worst_ulps(compute("ElementwisePower", cpu, x, y), true) <= OPENCL.pow.ulps


def test_special_powers_are_those_of_c(device):
    normal = SPECIAL[(SPECIAL == 0) | ~(np.abs(SPECIAL) < F32.tiny)]
    x, y = normal[:, None], normal
    true, actual = np.power(x.astype("f8"), y.astype("f8")), compute("ElementwisePower", device, x, y)
    np.testing.assert_allclose(actual, true.astype("f4"), rtol=1e-4, atol=F32.tiny)
    np.testing.assert_array_equal(np.signbit(actual[true == 0]), np.signbit(true[true == 0]))


def test_the_sine_is_accurate_where_the_built_in_promises_little(device, monkeypatch):
    monkeypatch.setattr(device, "relaxed_math", True)
    x = arguments()
    x = x[~(np.abs(x) < F32.tiny)]
    assert worst_ulps(compute("SinLayer", device, x), np.sin(x.astype("f8"))) <= OPENCL.sin.ulps
