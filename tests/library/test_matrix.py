"""Known answers of the matrix products, in floats and in 8 bits."""

import numpy as np
import pytest

from acl_ops import ActivationInfo, ConfigurationError, DataLayout, DataType, HostTensor, QuantizationInfo
from tests.library.support import compute, function, integers

A, B = np.float32([[1, 2], [3, 4]]), np.float32([[1, 10], [100, 1000]])


def quantized(values, dtype, *scales, offset=0):
    return HostTensor(
        np.array(values, dtype.storage), dtype=dtype, quantization=QuantizationInfo(scales, offset)
    )


def test_alpha_scales_the_product_and_beta_the_addend(cpu):
    dst = compute("GEMM", cpu, A, B, np.float32([2, 4]), alpha=2, beta=-0.5)
    assert dst.tolist() == [[401, 4018], [805, 8058]]


@pytest.mark.parametrize(("once", "factor"), [(False, 2), (True, 1)])
def test_b_is_read_at_each_run_unless_it_is_reshaped_once(cpu, once, factor):
    gemm, b = function("GEMM", cpu), B.copy()
    dst = gemm.configure(A, b, reshape_b_only_on_first_run=once)
    gemm.run()
    b *= 2
    gemm.run()
    np.testing.assert_array_equal(dst.read(), factor * A @ B)


def test_bf16_gives_f32(cpu):
    a, b = (HostTensor(np.uint16([[bits]]), dtype=DataType.BF16) for bits in (0x3F81, 0x4040))
    dst = compute("GEMM", cpu, a, b)
    assert (dst.dtype, dst.item()) == (np.float32, 3 * (1 + 2**-7))


@pytest.mark.parametrize("adj_lhs", [False, True])
@pytest.mark.parametrize("adj_rhs", [False, True])
def test_matmul_transposes_and_broadcasts(cpu, adj_lhs, adj_rhs):
    lhs, rhs = integers(2, 1, 5, 7), integers(3, 7, 4)
    given = [x.swapaxes(-1, -2).copy() if adj else x for x, adj in ((lhs, adj_lhs), (rhs, adj_rhs))]
    np.testing.assert_array_equal(compute("MatMul", cpu, *given, adj_lhs=adj_lhs, adj_rhs=adj_rhs), lhs @ rhs)


def test_weights_trained_on_nchw_serve_an_nhwc_image(cpu):
    planes, weights = integers(2, 3, 4, 5), integers(6, 60)
    pixels, expected = planes.transpose(0, 2, 3, 1).copy(), planes.reshape(2, 60) @ weights.T
    dst = compute("FullyConnectedLayer", cpu, HostTensor(pixels, DataLayout.NHWC), weights)
    converted = compute("ConvertFullyConnectedWeights", cpu, weights.T, original_input_shape=(4, 5, 3))
    np.testing.assert_array_equal(dst, expected)
    np.testing.assert_array_equal(pixels.reshape(2, 60) @ converted, expected)


def test_the_8_bit_product_subtracts_both_offsets(device):
    a = quantized([[0, 255, 12]], DataType.QASYMM8, 1, offset=10)
    b = quantized([[-128], [127], [0]], DataType.QASYMM8_SIGNED, 1, offset=-3)
    dst = compute("GEMMLowpMatrixMultiplyCore", device, a, b, np.int32([1000]))
    assert dst.item() == -10 * -125 + 245 * 130 + 2 * 3 + 1000


def test_an_8_bit_layer_scales_each_unit_and_clamps(device):
    src = quantized([[7, 3]], DataType.QASYMM8, 0.5, offset=1)  # 3 and 1
    weights = quantized([[4, 4], [4, 4], [-4, 0]], DataType.QSYMM8_PER_CHANNEL, 0.25, 2, 1)
    dst, layer = (
        quantized([[0, 0, 0]], DataType.QASYMM8, 0.25, offset=5),
        function("FullyConnectedLayer", device),
    )
    layer.configure(src, weights, np.int32([8, 0, 0]), dst, activation=ActivationInfo("bounded_relu", 6))
    layer.run()
    assert dst.read().tolist() == [[5 + 20, 5 + 24, 5]]  # 5, and 32 and -12 clamped


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"kind": "quantize_down", "multiplier": 1, "shift": 2}, [-2, 1, 1, 127]),
        # It rounds twice, so 5 / 4 becomes 3 / 2 and then 2.
        ({"kind": "quantize_down_fixedpoint", "multiplier": 2**30, "shift": 1}, [-2, 2, 2, 127]),
        ({"kind": "quantize_down_float", "real_multiplier": 0.25}, [-2, 1, 2, 127]),
    ],
)
def test_each_output_stage_rounds_in_its_own_way(cpu, params, expected):
    dst = compute("GEMMLowpOutputStage", cpu, np.int32([-6, 5, 6, 2**20]), dtype="QASYMM8_SIGNED", **params)
    assert dst.tolist() == expected


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("GEMM", [(2, 3), (4, 5)], "b: "),
        ("GEMM", [(2, 3), (3, 5), (4,)], "c: "),
        ("MatMul", [(2, 1, 1), (3, 1, 1)], "do not broadcast"),
        ("FullyConnectedLayer", [(2, 3), (4, 5)], "5 features"),
    ],
)
def test_a_refusal_says_what_does_not_fit(cpu, name, shapes, message):
    with pytest.raises(ConfigurationError, match=message):
        compute(name, cpu, *[integers(*shape) for shape in shapes])
