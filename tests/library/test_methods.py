"""The methods of convolution, and the choice among them."""

import numpy as np
import pytest

import acl_ops
from acl_ops import Conv2dInfo, ErrorCode, HostTensor, Tensor, TensorInfo
from acl_ops.operators.convolution import Convolution
from farm.workers.library import LibraryTarget
from property_tests.properties import check
from property_tests.trial import Trial
from tests.model import convolution

from .support import GROUPED, SAME, UNEVEN, compute, convolve, function, integers, quantized

METHODS = [
    name
    for name, definition in acl_ops.OPERATORS.items()
    if issubclass(definition, Convolution) and name != "DepthwiseConvolutionLayer"  # its weights differ
]
TRANSFORMS = {"WinogradConvolutionLayer", "FFTConvolutionLayer"}
GENERAL = {"ConvolutionLayer", "GEMMConvolutionLayer", "DirectConvolutionLayer"}


def results(device, *tensors, info):
    """Of each method that accepts the convolution."""
    found = {}
    for name in METHODS:
        if device.backend in acl_ops.OPERATORS[name].backends:
            status = function(name, device).validate(*(t.info for t in tensors), info=info, device=device)
            assert status.code != ErrorCode.INVALID
            if status:
                found[name] = compute(name, device, *tensors, info=info)
    return found


@pytest.mark.parametrize(
    ("src", "weights", "info", "least"),
    [
        ((2, 7, 9, 5), (7, 3, 3, 5), SAME, GENERAL | TRANSFORMS),
        ((1, 6, 5, 3), (18, 2, 3, 3), UNEVEN, GENERAL),
        ((2, 7, 8, 3), (3, 3, 2, 1), GROUPED, GENERAL),
    ],
)
def test_all_methods_that_accept_a_case_agree(device, src, weights, info, least):
    src, weights, biases = integers(*src), integers(*weights), integers(weights[0])
    found = results(
        device, HostTensor(src, "NHWC"), HostTensor(weights, "NHWC"), HostTensor(biases), info=info
    )
    assert found.keys() >= least
    for name, result in found.items():
        whole = np.rint(result) if name in TRANSFORMS else result  # the farm holds them to their bounds
        np.testing.assert_array_equal(whole, convolve(src, weights, biases, info), name)


@pytest.mark.parametrize(("dtype", "offset"), [("u1", 121), ("i1", -9)])
@pytest.mark.parametrize(("weights", "info"), [((19, 3, 3, 3), SAME), ((3, 3, 2, 1), GROUPED)])
def test_8_bit_results_are_the_same_by_every_method_on_every_device(cpu, gpu, dtype, offset, weights, info):
    def tensor(shape, scale):
        return quantized((integers(*shape, most=100) + offset).astype(dtype), (scale,), offset)

    tensors = (
        tensor((2, 7, 8, 3), 0.37),
        tensor(weights, 0.0031),
        HostTensor(integers(weights[0], dtype="i4")),
    )
    first, *others = (r for device in (cpu, gpu) for r in results(device, *tensors, info=info).values())
    assert len(others) >= 5
    assert len(np.unique(first)) > 40
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize(
    ("src", "weights", "info", "method"),
    [
        ((1, 56, 56, 64), (64, 3, 3, 64), Conv2dInfo(), None),
        ((1, 56, 56, 64), (64, 3, 3, 64), Conv2dInfo(fast_math=True), "WinogradConvolutionLayer 4x4"),
        ((1, 56, 56, 64), (64, 3, 3, 64), Conv2dInfo(dilation=(2, 1)), "DirectConvolutionLayer"),
        ((1, 56, 56, 64), (64, 3, 3, 1), Conv2dInfo(groups=64), "DepthwiseConvolutionLayer"),
        ((1, 128, 128, 32), (32, 15, 15, 32), Conv2dInfo(), None),
        ((1, 128, 128, 32), (32, 15, 15, 32), Conv2dInfo(fast_math=True), "FFTConvolutionLayer"),
    ],
)
def test_the_selector_says_what_it_chose(device, force_limits, src, weights, info, method):
    force_limits(device, units_with_local_memory=0)
    usual = {"cpu": "GEMMConv2d", "cl": "IndirectConvolutionLayer", "gles": "DirectConvolutionLayer"}
    conv = function("ConvolutionLayer", device)
    conv.configure(*(Tensor(TensorInfo(shape, layout="NHWC")) for shape in (src, weights)), info=info)
    assert conv.method == (method or usual[device.backend])


@pytest.mark.parametrize("fill", ["exact", "uniform"])
@pytest.mark.parametrize(("op", "kernel"), [(op, kernel) for op in sorted(TRANSFORMS) for kernel in (3, 5)])
def test_the_bounds_of_the_transforms_catch_one_dropped_term(cpu, op, kernel, fill):
    class DropsATerm(LibraryTarget):
        def configure(self, case, tensors):
            weights = np.empty_like(tensors["weights"])
            run = super().configure(case, {**tensors, "weights": weights})

            def run_without_it():
                weights[...] = tensors["weights"]
                weights[:, 0, 0, 0] = 0
                run()

            return run_without_it

    sizes = {"height": 14, "width": 13, "group_channels": 32, "group_filters": 16}
    trial = Trial.of(convolution(op=op, **sizes, kernel_y=kernel, kernel_x=kernel, fill=fill))
    assert check(LibraryTarget("cpu", cpu.identity["name"]), trial).verdict == "pass"
    assert check(DropsATerm("cpu", cpu.identity["name"]), trial).fault.kind == "wrong_result"
