import math
import threading

import numpy as np
import pytest

from acl_ops import ACTIVATIONS, ActivationInfo, Conv2dInfo, HostTensor, PadStrideInfo
from acl_ops.cpu.device import CpuDevice
from acl_ops.cpu.isa import InstructionSet, host

from .support import (
    GROUPED,
    SAME,
    UNEVEN,
    check_bytes,
    check_convolution,
    check_half_rounding,
    check_half_sums,
    check_tile_tails,
    compute,
    integers,
)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_convolution(device, dtype, layout):
    for src, weights, info in [
        ((2, 7, 9, 5), (7, 3, 3, 5), SAME),
        ((1, 6, 5, 3), (67, 2, 3, 3), UNEVEN),
        ((2, 7, 8, 6), (9, 3, 2, 2), GROUPED),
        ((2, 3, 5, 6), (9, 1, 1, 2), Conv2dInfo(groups=3)),
        ((1, 3, 5, 6), (9, 1, 1, 6), Conv2dInfo(PadStrideInfo(pad=(0, 1, 0, 2)))),
    ]:
        for name in ("ConvolutionLayer", "GEMMConvolutionLayer"):
            check_convolution(name, device, src, weights, info, dtype, layout)


def test_building_blocks(device):
    a, b, c = integers(7, 9), integers(9, 6), integers(7, 6)
    for addend in (c, c[0]):
        result = compute("GEMM", device, a, b, addend, alpha=0.5, beta=-3)
        np.testing.assert_array_equal(result, 0.5 * a @ b - 3 * addend)
    result = compute("FullyConnectedLayer", device, a, b.T, c[0], activation=ActivationInfo("abs"))
    np.testing.assert_array_equal(result, abs(a @ b + c[0]))
    x, y = integers(2, 1, 3, 1, 2, 1), integers(3, 1, 2, 1, 1500)
    np.testing.assert_array_equal(compute("ArithmeticAddition", device, x, y), x + y)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i4"])
def test_weights_reshape_copies_bits(device, dtype):
    size = np.dtype(dtype).itemsize
    weights = np.random.default_rng(0).integers(0, 256, (6, 3, 5, 3 * size), "u1").view(dtype)  # NaNs too
    result = compute("WeightsReshape", device, weights, groups=2)
    assert result.tobytes() == weights.reshape(2, 3, 45).transpose(0, 2, 1).tobytes()


def test_weights_reshape_appends_the_bias_of_each_set(device):
    weights, biases = integers(2, 3, 2, 1, 2), integers(2, 3)
    expected = np.concatenate([weights.reshape(2, 3, 4), biases[..., None]], 2).transpose(0, 2, 1)
    np.testing.assert_array_equal(compute("WeightsReshape", device, weights, biases), expected)


def test_f16_rounds_to_nearest_even(device):
    check_half_rounding(device)


def test_f16_sums_in_f32(device):
    ones = np.ones((1, 4100), "f2")  # an F16 sum would stop at 2048
    assert compute("GEMM", device, ones, ones.T) == 4100


def test_f16_sums_in_f16_under_fast_math_where_it_can(device):
    check_half_sums(device)


def test_8_bit_sums(device):
    check_bytes(device)


@pytest.mark.parametrize("name", ["identity", "relu", "bounded_relu"])
def test_nan_passes_through_clamps(device, name):
    """The farm's guards hold NaN, so that a stray read shows."""
    src, activation = np.array([[1, np.nan]], "f4"), ActivationInfo(name)
    np.testing.assert_array_equal(compute("ActivationLayer", device, src, activation=activation), src)
    weights = np.ones((3, 2), "f4")
    assert np.isnan(compute("FullyConnectedLayer", device, src, weights, activation=activation)).all()


def logistic(x):
    return np.exp(-np.logaddexp(0, -x))


TEXTBOOK = {
    "logistic": logistic,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "bounded_relu": lambda x: np.clip(x, 0, 6),
    "lu_bounded_relu": lambda x: np.clip(x, -1, 1),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "soft_relu": lambda x: np.logaddexp(0, x),
    "elu": lambda x: np.where(x >= 0, x, np.expm1(np.minimum(x, 0))),
    "abs": abs,
    "square": np.square,
    "sqrt": np.sqrt,
    "linear": lambda x: x,
    "identity": lambda x: x,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "swish": lambda x: x * logistic(x),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_default_to_the_textbook_and_survive_extremes(device, name):
    """The farm holds them to derived bounds. This is about range: no overflow, NaN or wrong limit."""
    x = np.concatenate([np.geomspace(1e-15, 1e19 if name == "square" else 1e30, 500), np.arange(0, 120, 0.1)])
    x = (x if name == "sqrt" else np.concatenate([x, -x])).astype("f4")
    result = compute("ActivationLayer", device, x, activation=ActivationInfo(name))
    np.testing.assert_allclose(result, TEXTBOOK[name](x.astype("f8")), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("src", "weights"),
    [((1, 1, 2, 300_000), (3, 1, 1, 300_000)), ((1, 500, 601, 1), (3, 500, 600, 1))],
    ids=["channels", "taps"],
)
def test_sums_of_300_000_terms(device, src, weights):
    src, weights = abs(integers(*src)) + 1, abs(integers(*weights)) + 1  # no dropped term can cancel
    windows = [src[0, :, x : x + weights.shape[2]] for x in (0, 1)]
    expected = [[(window.astype("f8") * kernel).sum() + 7 for kernel in weights] for window in windows]
    tensors = HostTensor(src, "NHWC"), HostTensor(weights, "NHWC"), np.full(3, 7, "f4")
    for name in ("ConvolutionLayer", "GEMMConvolutionLayer"):
        np.testing.assert_array_equal(compute(name, device, *tensors)[0, 0], expected)


X86 = {
    "sse2": {"sse2"},
    "avx2": {"avx2", "fma", "f16c"},
    "avx-vnni": {"avx2", "fma", "f16c", "avxvnni"},
    "avx512": {"avx512f", "avx512bw", "avx512vl"},
    "avx512-vnni": {"avx512f", "avx512bw", "avx512vl", "avx512vnni"},
}


@pytest.fixture(params=X86)
def x86(request):
    """This CPU, held to an instruction set."""
    if missing := X86[request.param] - host().features:
        pytest.skip(f"this CPU lacks {', '.join(missing)}")
    return CpuDevice(isa=host()._replace(features=frozenset({"64bit", *X86[request.param]})))


def test_tiles_in_each_instruction_set(x86):
    check_tile_tails(x86)
    check_bytes(x86)


def test_formulas_in_each_instruction_set(x86):
    check_half_rounding(x86)
    x = integers(37, 35, most=9)
    np.testing.assert_array_equal(compute("Transpose", x86, x), x.T)
    check_convolution("WinogradConvolutionLayer", x86, (1, 2, 2, 9), (11, 3, 3, 9), SAME)


@pytest.mark.parametrize(
    ("machine", "features", "expected"),
    [
        ("x86_64", X86["sse2"], (4, 16, False)),
        ("x86_64", X86["avx2"] | {"avx512f"}, (8, 16, False)),  # too little of AVX-512 for masks
        ("x86_64", X86["avx-vnni"], (8, 16, True)),
        ("x86_64", X86["avx512-vnni"], (16, 32, True)),
        ("aarch64", {"neon"}, (4, 32, False)),
        ("aarch64", {"neon", "dotprod"}, (4, 32, True)),
    ],
)
def test_the_vectors_suit_the_cpu(machine, features, expected):
    isa = InstructionSet(f"{machine}-unknown-linux-gnu", "generic", frozenset(features))
    assert (isa.lanes, isa.registers, isa.has_dot_product) == expected


def test_only_large_inputs_are_threaded():
    device, before = CpuDevice(threads=3), set(threading.enumerate())
    check_convolution("GEMMConv2d", device, (1, 9, 9, 8), (8, 3, 3, 8), SAME)
    assert set(threading.enumerate()) <= before
    check_convolution("GEMMConv2d", device, (2, 41, 39, 40), (70, 3, 3, 40), SAME)
    assert set(threading.enumerate()) - before
    check_convolution("GEMMConvolutionLayer", device, (2, 120, 131, 12), (30, 3, 2, 4), GROUPED, "f2", "NCHW")


def test_threads_do_not_change_the_bits():
    a, b = np.random.default_rng(0).standard_normal((2, 400, 400), "f4")
    one, three = (compute("GEMM", CpuDevice(threads), a, b) for threads in (1, 3))
    assert one.tobytes() == three.tobytes()


def test_large_jobs_on_a_gpu(gpu):
    check_convolution("ConvolutionLayer", gpu, (2, 30, 31, 17), (35, 3, 3, 17), SAME)
