import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import acl_ops
from acl_ops import (
    ActivationInfo,
    ConfigurationError,
    Conv2dInfo,
    ErrorCode,
    PadStrideInfo,
    Tensor,
    TensorInfo,
)
from acl_ops.cpu import NEGEMM, NEArithmeticAddition, NEConvolutionLayer, NEGEMMConv2d, NEWeightsReshape

from .support import function


def nhwc(*shape, dtype="F32"):
    return TensorInfo(shape, dtype, "NHWC")


GOOD = {
    "src": nhwc(1, 5, 5, 4),
    "weights": nhwc(6, 3, 3, 4),
    "biases": TensorInfo((6,)),
    "dst": nhwc(1, 3, 3, 6),
}


@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        ({"src": None}, "src"),
        ({"src": nhwc(2, 1, 5, 5, 4)}, "src"),
        ({"src": nhwc(1, 0, 5, 4)}, "src"),
        ({"weights": nhwc(6, 3, 3, 4, dtype="F16")}, "weights"),
        ({"weights": TensorInfo((6, 3, 3, 4))}, "weights"),
        ({"weights": nhwc(6, 3, 3, 3)}, "weights"),
        ({"weights": nhwc(6, 3, 3, 1), "info": Conv2dInfo(groups=4)}, "weights"),
        ({"info": Conv2dInfo(dilation=(3, 1))}, "weights"),
        ({"biases": TensorInfo((5,))}, "biases"),
        ({"biases": TensorInfo((6, 1))}, "biases"),
        ({"dst": nhwc(1, 3, 4, 6)}, "dst"),
        ({"dst": TensorInfo((1, 3, 3, 6))}, "dst"),
        ({"dst": nhwc(1, 3, 3, 6, dtype="F16")}, "dst"),
        ({"info": Conv2dInfo(groups=0)}, "groups"),
        ({"info": Conv2dInfo(dilation=(1, 0))}, "dilation"),
        ({"info": Conv2dInfo(PadStrideInfo(stride=(0, 1)))}, "stride"),
        ({"info": Conv2dInfo(PadStrideInfo(pad=(-1, 1, 0, 0)))}, "pad"),
        ({"info": Conv2dInfo(activation=ActivationInfo("lu_bounded_relu", 0, 1))}, "activation"),
        ({"info": Conv2dInfo(activation=ActivationInfo("linear", 1e39))}, "activation"),
        ({"info": Conv2dInfo(activation=ActivationInfo("mish"))}, "activation"),
    ],
)
def test_a_broken_rule_is_invalid_and_named(change, blamed):
    arguments = GOOD | change
    status = NEGEMMConv2d.validate(**arguments)
    assert (status.code, status.reason.split(":")[0]) == (ErrorCode.INVALID, blamed)
    tensors = {name: Tensor(v) if isinstance(v, TensorInfo) else v for name, v in arguments.items()}
    with pytest.raises(ConfigurationError) as raised:
        NEGEMMConv2d().configure(**tensors)
    assert raised.value.status == status


def test_leading_ones_are_insignificant():
    assert NEGEMMConv2d.validate(**GOOD | {"src": nhwc(5, 5, 4), "dst": nhwc(1, 1, 1, 3, 3, 6)})
    assert NEWeightsReshape.validate(TensorInfo((4, 2, 3, 3)), TensorInfo((4,)), TensorInfo((19, 4)))


@pytest.mark.parametrize(
    "change",
    [
        {"info": Conv2dInfo(dilation=(2, 1))},
        {"info": Conv2dInfo(groups=2), "weights": nhwc(6, 3, 3, 2)},
        {"src": TensorInfo((1, 4, 5, 5)), "weights": TensorInfo((6, 4, 3, 3))},
    ],
)
def test_the_selector_takes_what_a_named_method_declines(change):
    arguments = GOOD | {"dst": None} | change
    assert NEGEMMConv2d.validate(**arguments).code == ErrorCode.UNSUPPORTED
    assert NEGEMMConv2d.validate(**arguments | {"biases": TensorInfo((7,))}).code == ErrorCode.INVALID
    assert NEConvolutionLayer.validate(**arguments)


def test_quantized_types_take_32_bit_biases():
    src, weights = (replace(GOOD[name], dtype="QASYMM8") for name in ("src", "weights"))
    assert NEGEMMConv2d.validate(src, weights, TensorInfo((6,), "S32"))
    assert NEGEMMConv2d.validate(src, weights, TensorInfo((6,), "QASYMM8")).code == ErrorCode.INVALID


def test_a_consistent_type_that_a_method_lacks_is_unsupported():
    src, weights = (replace(GOOD[name], dtype="QASYMM8") for name in ("src", "weights"))
    assert acl_ops.cpu.NEWinogradConvolutionLayer.validate(src, weights).code == ErrorCode.UNSUPPORTED


@pytest.mark.parametrize(
    ("src", "weights", "info"),
    [
        (nhwc(1, 2**19, 2**19, 4), GOOD["weights"], Conv2dInfo()),
        (nhwc(1, 2000, 2000, 1), nhwc(1, 1000, 1000, 1), Conv2dInfo()),  # only im2col is too large
        (GOOD["src"], GOOD["weights"], Conv2dInfo(PadStrideInfo((2**40, 1), (2**40, 0, 0, 0)))),
    ],
)
def test_what_is_too_large_is_unsupported(device, src, weights, info):
    status = function("GEMMConvolutionLayer", device).validate(src, weights, info=info, device=device)
    assert status.code == ErrorCode.UNSUPPORTED


def test_rules_of_the_building_blocks():
    a, b = TensorInfo((2, 3)), TensorInfo((3, 4))
    shapes = ((4,), (2, 4), (2, 1), (3, 4))
    assert [bool(NEGEMM.validate(a, b, TensorInfo(shape))) for shape in shapes] == [True, True, False, False]
    assert not NEGEMM.validate(a, a)
    assert NEArithmeticAddition.validate(TensorInfo((2, 1)), TensorInfo((3,)), a)
    assert not NEArithmeticAddition.validate(a, b)
    assert not NEWeightsReshape.validate(nhwc(4, 2, 3, 3), groups=2)
    assert not NEWeightsReshape.validate(TensorInfo((2, 4, 2, 3, 3)), groups=2)
    assert not NEWeightsReshape.validate(TensorInfo((4, 2, 3, 3), "U8"), TensorInfo((4,), "U8"))


def test_memory_padding_follows_acl():
    info = TensorInfo((2, 3, 4), "F16", padding=(1, 2, 3, 4))
    assert (info.strides, info.offset, info.total_bytes) == ((70, 10, 1), 14, 280)


def test_descriptors_take_integers_only():
    assert TensorInfo([np.int32(2), 3]).shape == (2, 3)
    with pytest.raises(TypeError):
        PadStrideInfo(stride=(1.5, 1))


def test_acl_names_follow_from_the_registry():
    from acl_ops.cl import CLIndirectConvolutionLayer, CLRNNLayer, ClWeightsReshapeKernel
    from acl_ops.gles import GCConvolutionLayer, GCConvolutionLayerReshapeWeights

    named = (CLIndirectConvolutionLayer, CLRNNLayer, ClWeightsReshapeKernel)
    assert [cls.backend for cls in (*named, GCConvolutionLayer, GCConvolutionLayerReshapeWeights)] == [
        *["cl"] * 3,
        *["gles"] * 2,
    ]
    assert acl_ops.OPERATORS["GEMMConv2d"].backends == ("cpu",)
    assert not hasattr(acl_ops.cl, "CLGEMMConv2d")


def test_importing_loads_no_back_end():
    code = "import sys, farm.workers.library; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "pyopencl", "OpenGL", "ray", "hypothesis", "pydantic"} & set(loaded)
