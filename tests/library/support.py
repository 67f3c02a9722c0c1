"""What the library's tests share. It needs only numpy, so that it also runs on the emulated Arm cores."""

import numpy as np

import acl_ops
from acl_ops import ActivationInfo, Conv2dInfo, DataType, HostTensor, PadStrideInfo, QuantizationInfo
from acl_ops.naming import PREFIXES


def function(name, device, **options):
    exported = getattr(acl_ops, device.backend)
    return getattr(exported, PREFIXES[device.backend][0] + name)(device=device, **options)


def compute(name, device, *tensors, **params):
    layer = function(name, device)
    dst = layer.configure(*tensors, **params)
    layer.run()
    return dst.read()


def integers(*shape, dtype="f4", seed=0, most=2):
    """Sums of products of these are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-most, most + 1, shape).astype(dtype)


def convolve(src, weights, biases, info):
    """NHWC, in float64, for floor rounding and ReLU or no activation."""
    (sy, sx), (top, bottom, left, right) = info.pad_stride.stride, info.pad_stride.pad
    padded = np.pad(src.astype("f8"), ((0, 0), (top, bottom), (left, right), (0, 0)))
    (dy, dx), (filters, height, width, depth) = info.dilation, weights.shape
    span = (dy * (height - 1) + 1, dx * (width - 1) + 1)
    patches = np.lib.stride_tricks.sliding_window_view(padded, span, (1, 2))[:, ::sy, ::sx, :, ::dy, ::dx]
    patches = patches.reshape(*patches.shape[:3], info.groups, depth, height, width)
    grouped = weights.astype("f8").reshape(info.groups, -1, height, width, depth)
    total = np.einsum("nhwgcyx,goyxc->nhwgo", patches, grouped, optimize=True)
    total = total.reshape(*patches.shape[:3], filters) + biases
    return np.maximum(total, 0) if info.activation.function == "relu" else total


def check_convolution(name, device, src_shape, weights_shape, info, dtype="f4", layout="NHWC"):
    """Shapes are given as NHWC."""
    src, weights, biases = (integers(*s, dtype=dtype) for s in (src_shape, weights_shape, weights_shape[:1]))
    axes = (0, 1, 2, 3) if layout == "NHWC" else (0, 3, 1, 2)
    tensors = [HostTensor(np.ascontiguousarray(t.transpose(axes)), layout) for t in (src, weights)]
    expected = convolve(src, weights, biases, info).astype(dtype).transpose(axes)
    np.testing.assert_array_equal(compute(name, device, *tensors, biases, info=info), expected)


SAME = Conv2dInfo(PadStrideInfo(pad=(1, 1, 1, 1)), activation=ActivationInfo("relu"))
UNEVEN = Conv2dInfo(PadStrideInfo((2, 1), (0, 3, 2, 1)))
FAST_UNEVEN = Conv2dInfo(UNEVEN.pad_stride, fast_math=True)
GROUPED = Conv2dInfo(PadStrideInfo((1, 2), (2, 1, 0, 3)), dilation=(2, 1), groups=3)


def check_tile_tails(device):
    """Every count of leftover rows, and columns on both sides of a vector and of each width of tile."""
    lanes, width = device.lanes, device.panel_width(1024 * device.lanes, DataType.F32)
    for n, filters in enumerate((1, lanes, lanes + 1, 3 * lanes, width - 1, width, width + 1, 2 * width + 3)):
        for dtype in ("f4", "f2"):
            check_convolution("GEMMConv2d", device, (1, 1, 6 + n, 5), (filters, 3, 3, 5), SAME, dtype)
            check_convolution("GEMMConv2d", device, (2, 9, 10 + n, 3), (filters, 2, 3, 3), UNEVEN, dtype)
    check_convolution("GEMMConv2d", device, (1, 3, 3, 1030), (width, 3, 3, 1030), SAME)
    check_convolution("GEMMConv2d", device, (1, 8, 9, 2), (width, 7, 6, 2), UNEVEN)
    check_convolution("ConvolutionLayer", device, (2, 7, 8, 6), (9, 3, 2, 2), GROUPED, layout="NCHW")


def quantized(values, scales, offset=0):
    dtype = {"uint8": "QASYMM8", "int8": "QASYMM8_SIGNED"}[values.dtype.name]
    return HostTensor(values, "NHWC", dtype, QuantizationInfo(scales, offset))


def check_bytes(device):
    """8-bit sums, with offsets on either side or none. Dot-product instructions take them off afterwards."""
    for dtype, src_offset, weights_offset in (("u1", 131, 120), ("i1", -3, 0)):
        src, weights = integers(2, 5, 7, 6, most=100), integers(21, 3, 3, 6, most=100)
        biases = integers(21, dtype="i4", most=1000)
        dst = quantized(np.zeros((2, 5, 7, 21), dtype), (512.0,), 9)
        operands = [
            quantized((values + offset).astype(dtype), (1.0,), offset)
            for values, offset in ((src, src_offset), (weights, weights_offset))
        ]
        result = compute("ConvolutionLayer", device, *operands, biases, dst, SAME)
        exact = np.minimum(convolve(src, weights, biases, SAME) / 512 + 9, np.iinfo(dtype).max)
        assert abs(result - exact).max() <= 0.5 + 1 / 512  # fixed point rounds twice


def check_half_sums(device):
    """Under fast_math they are F16 if the device can, and then 2048 + 1 is 2048."""
    check_convolution("ConvolutionLayer", device, (2, 9, 10, 3), (19, 2, 3, 3), FAST_UNEVEN, "f2")
    src = HostTensor(np.array([2048, 1, 1], "f2").reshape(1, 1, 1, 3), "NHWC")
    ones = HostTensor(np.ones((1, 1, 1, 3), "f2"), "NHWC")
    total = compute("GEMMConvolutionLayer", device, src, ones, info=Conv2dInfo(fast_math=True))
    assert total == (2048 if device.has_half_arithmetic else 2050)


def check_half_rounding(device):
    """Every finite F16, plus 1/4, 1/2 and 3/4 of the gap to the next: subnormals, ties and overflow."""
    halves = np.arange(2**16, dtype="u2").view("f2")
    halves = halves[np.isfinite(halves)].reshape(-1, 1)
    with np.errstate(over="ignore"):
        for a in (1.0, 1 + 2**-12, 1 + 2**-11, 1 + 3 * 2**-12, 0.5, 0.25, 1.5):
            result = compute("ActivationLayer", device, halves, activation=ActivationInfo("linear", a, 0))
            np.testing.assert_array_equal(result, (halves.astype("f4") * np.float32(a)).astype("f2"))
