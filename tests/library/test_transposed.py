"""Known answers of the deconvolutions, Conv3D and the Fourier operators."""

import numpy as np
import pytest

from acl_ops import ConfigurationError, Conv2dInfo, DataLayout, HostTensor, PadStrideInfo
from tests.library.support import compute, convolve, function, integers

METHODS = ["TransposedConvolution", "GEMMDeconvolutionLayer", "DirectDeconvolutionLayer"]


def nhwc(*arrays):
    return [HostTensor(array, DataLayout.NHWC) for array in arrays]


@pytest.mark.parametrize("name", ["DeconvolutionLayer", *METHODS])
@pytest.mark.parametrize(
    ("stride", "pad", "expected"),
    [(2, (0, 0), [1, 10, 102, 20, 200]), (2, (1, 2), [10, 102]), (4, (0, 1), [1, 10, 100, 0, 2, 20])],
)
def test_each_pixel_adds_a_copy_of_the_kernel(cpu, name, stride, pad, expected):
    tensors = np.float32([[1, 2]]), np.float32([[1, 10, 100]]), np.float32([0.5])
    dst = compute(name, cpu, *tensors, stride=(1, stride), pad=(0, 0, *pad))
    assert (dst.ravel() - 0.5).tolist() == expected


@pytest.mark.parametrize(
    ("filters", "stride", "method"), [(64, 2, "TransposedConvolution"), (1, 4, "GEMMDeconvolutionLayer")]
)
def test_the_layer_says_what_it_chose(cpu, filters, stride, method):
    layer = function("DeconvolutionLayer", cpu)
    layer.configure(*nhwc(integers(1, 32, 32, 64), integers(filters, 4, 4, 64)), stride=(stride, stride))
    assert layer.method == method


def test_a_stride_with_too_many_phases_goes_to_another_method(cpu):
    dst = compute("DeconvolutionLayer", cpu, np.float32([[1, 2], [3, 4]]), np.float32([5]), stride=(300, 300))
    assert dst[0, 0, ::300, ::300].tolist() == [[5, 10], [15, 20]]
    assert np.count_nonzero(dst) == 4


def test_upsampling_spreads_and_borders(cpu):
    dst = compute("DeconvolutionLayerUpsample", cpu, np.float32([[1, 2]]), stride=(1, 3), pad=(1, 0, 0, 1))
    assert dst[0, 0].tolist() == [[0, 0, 0, 0, 0], [1, 0, 0, 2, 0]]


def test_conv3d_along_the_depth_into_unevenly_spaced_volumes(cpu):
    src = np.float32([[1, 2, 3], [4, 5, 6]]).reshape(2, 3, 1, 1, 1)
    weights, dst = np.float32([1, 10]).reshape(2, 1, 1, 1, 1), np.zeros((2, 3, 1, 1, 1), np.float32)
    layer = function("Conv3D", cpu)
    layer.configure(src, weights, None, dst[:, :2], stride=(2, 1, 1), pad=(1, 0, 0, 0, 0, 0))
    layer.run()
    assert dst.reshape(2, 3).tolist() == [[10, 32, 0], [40, 65, 0]]


def test_a_forward_transform_turns_clockwise(cpu):
    dst = compute("FFT1D", cpu, np.float32([0, 1, 0, 0]), real_src=True)
    assert dst.tolist() == [[1, 0], [0, -1], [-1, 0], [0, 1]]


def test_the_inverse_undoes_a_transform_of_every_radix(device):
    src = integers(8 * 4 * 3, 7 * 5 * 2)
    spectrum = compute("FFT2D", device, src, real_src=True)
    assert spectrum[0, 0].tolist() == [src.sum(), 0]
    np.testing.assert_allclose(
        compute("FFT2D", device, spectrum, direction="inverse", real_dst=True), src, atol=1e-5
    )


def test_a_large_prime_factor_is_declined(cpu):
    with pytest.raises(ConfigurationError, match="prime factor"):
        compute("FFT1D", cpu, integers(22, 2))


def test_fft_convolution_joins_its_tiles(cpu):
    src, weights, biases = integers(2, 75, 61, 3), integers(5, 4, 7, 3), integers(5)
    info = Conv2dInfo(PadStrideInfo(pad=(3, 0, 1, 5)))
    dst = compute("FFTConvolutionLayer", cpu, *nhwc(src, weights), biases, info=info)
    np.testing.assert_allclose(dst, convolve(src, weights, biases, info), atol=1e-3)
