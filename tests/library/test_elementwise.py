import numpy as np
import pytest
from numpy.testing import assert_array_equal

import acl_ops
from acl_ops import ActivationInfo, QuantizationInfo, Tensor, TensorInfo
from tests.library.support import compute, function

LOW, HIGH = -(2**31), 2**31 - 1
NAN, INF = np.nan, np.inf


def quantized(device, values, dtype, scale, offset=0):
    tensor = Tensor(TensorInfo(np.shape(values), dtype, quantization=QuantizationInfo(scale, offset)), device)
    tensor.write(np.array(values, tensor.info.dtype.storage))
    return tensor


KNOWN = [
    ("ArithmeticAddition", {}, "i4", [[HIGH, LOW, 5], [1, -1, -7]], [HIGH, LOW, -2]),
    ("ArithmeticAddition", {"policy": "wrap"}, "u1", [[200, 1], [100]], [44, 101]),
    ("ArithmeticSubtraction", {"activation": ActivationInfo("relu")}, "f4", [[1, 5], [3]], [0, 2]),
    ("PixelWiseMultiplication", {"scale": 0.5}, "i2", [[-3, 3, 5], [1]], [-1, 1, 2]),
    ("PixelWiseMultiplication", {"scale": 0.5, "rounding": "to_nearest_up"}, "i2", [[-3, 5], [1]], [-1, 3]),
    ("PixelWiseMultiplication", {"scale": 0.5, "rounding": "to_nearest_even"}, "i2", [[-3, 5], [1]], [-2, 2]),
    (
        "PixelWiseMultiplication",
        {"scale": 2**-15},
        "i4",
        [[LOW, 2**23, 2**23], [LOW, -(2**23), 2**23]],
        [HIGH, LOW, HIGH],
    ),
    ("PixelWiseMultiplication", {"scale": 1 / 255}, "u1", [[255, 128], [255, 254]], [255, 127]),
    ("ElementwiseMax", {}, "f4", [[NAN, 1, 2], [0, NAN, 3]], [NAN, NAN, 3]),
    ("AbsoluteDifference", {}, "i4", [[LOW, 3], [HIGH, 8]], [HIGH, 5]),
    ("PReluLayer", {}, "f4", [[-4, 4], [0.25]], [-1, 4]),
    ("Comparison", {"operation": "not_equal"}, "f4", [[NAN, 1, -0.0], [NAN, 2, 0]], [255, 255, 0]),
    ("Comparison", {"operation": "less_equal"}, "f4", [[NAN, INF, 3], [1, INF, 2]], [0, 255, 0]),
    ("LogicalAnd", {}, "u1", [[2, 0, 4], [1, 1, 0]], [1, 0, 0]),
    ("Select", {}, "u1", [[[2], [0]], [1, 2], [9]], [[1, 2], [9, 9]]),
    ("RoundLayer", {}, "f4", [[0.5, 1.5, -2.5]], [0, 2, -2]),
    ("LogLayer", {}, "f4", [[0, -1, INF]], [-INF, NAN, INF]),
    ("Cast", {"dtype": "S32"}, "f4", [[-1.9, NAN, 3e9, -INF]], [-1, 0, HIGH, LOW]),
    ("Cast", {"dtype": "U32"}, "f4", [[-1, 3e9, 5e9]], [0, 3_000_000_000, 2**32 - 1]),
    ("Cast", {"dtype": "BF16"}, "f4", [[1 + 2**-8, 1 + 3 * 2**-8]], [0x3F80, 0x3F82]),
    ("DepthConvertLayer", {"dtype": "S16", "shift": 3}, "u1", [[255]], [2040]),
    ("DepthConvertLayer", {"dtype": "U8", "shift": 1}, "i2", [[-4, 600, 7]], [0, 255, 3]),
    ("Fill", {"value": 7, "shape": (2,), "dtype": "U8"}, "", [], [7, 7]),
    ("Range", {"start": 10, "end": 3, "step": -3, "dtype": "S16"}, "", [], [10, 7, 4]),
    ("NormalizePlanarYUVLayer", {}, "f4", [[[[5]], [[9]]], [1, 3], [2, 4]], [[[2]], [[1.5]]]),
]


@pytest.mark.parametrize(("name", "params", "dtype", "inputs", "expected"), KNOWN)
def test_known_answers(name, params, dtype, inputs, expected, device):
    assert_array_equal(compute(name, device, *[np.array(x, dtype) for x in inputs], **params), expected)


def test_dst_stands_in_for_the_type_and_the_shape(cpu):
    assert_array_equal(compute("Cast", cpu, np.float32([300.5]), np.zeros(1, "u1")), [255])
    assert_array_equal(compute("Fill", cpu, np.zeros((1, 2), "i2"), value=-3), [[-3, -3]])


def test_aliases_are_the_same_classes():
    assert acl_ops.cl.CLArithmeticDivision is acl_ops.cl.CLElementwiseDivision
    assert acl_ops.cpu.NEElementwiseComparison is acl_ops.cpu.NEComparison


def test_dropout_drops_its_share_and_backward_repeats_it(cpu):
    src, layer = np.full((200, 500), 3, "f4"), function("DropoutLayer", cpu)
    dst, mask = layer.configure(src, ratio=0.25, seed=1)
    layer.run()
    kept = mask.read()
    assert abs(kept.mean() - 0.75) < 0.01 and abs((kept[:, 1:] * kept[:, :-1]).mean() - 0.75**2) < 0.01
    assert_array_equal(dst.read(), 4 * kept)
    assert_array_equal(compute("DropoutLayer", cpu, src, kept, ratio=0.25), 4 * kept)


@pytest.mark.parametrize(
    ("dtype", "offset"), [("QASYMM8", 121), ("QASYMM8_SIGNED", -7), ("QASYMM16", 30_000)]
)
def test_quantization_gives_the_same_bits_on_every_device(dtype, offset, device, cpu):
    """Also for the neighbours of every tie, where one more or one fewer rounding would show."""
    scale, (lowest, highest) = 0.0371, acl_ops.DataType(dtype).limits
    steps = np.arange(lowest, highest + 1)
    ties = np.float32((steps - offset + 0.5) * scale).view("i4")[:, None] + np.arange(-2, 3, dtype="i4")
    reals = np.append(ties.view("f4"), np.float32([INF, -INF, NAN, 1e-40, -0.0]))

    def results(on):
        stored = compute(
            "QuantizationLayer", on, reals, quantized(on, np.zeros(reals.size), dtype, scale, offset)
        )
        assert set(stored.tolist()) == set(steps.tolist())
        yield stored
        for ratio in (2, 1.2, 0.3):
            src = quantized(on, np.arange(256), "QASYMM8", scale, 97)
            yield compute(
                "QuantizationLayer", on, src, quantized(on, np.zeros(256), dtype, ratio * scale, offset)
            )
        per_channel = np.arange(-128, 128).reshape(1, 16, 16).repeat(3, axis=0), "QSYMM8_PER_CHANNEL"
        for real_type in ("F32", "F16"):
            for src in (
                quantized(on, steps, dtype, scale, offset),
                quantized(on, *per_channel, (1e-6, 0.3, 700)),
            ):
                yield compute("DequantizationLayer", on, src, dtype=real_type)

    for there, here in zip(results(device), results(cpu), strict=True):
        assert there.tobytes() == here.tobytes()
