"""Answers worked out from the formulas, for pooling, scaling, normalisation, softmax and reductions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from acl_ops import HostTensor, QuantizationInfo
from tests.library.support import compute, function

NINE = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
TABLE = [[1, -5, 3], [4, 4, -2]]
CORNER = {"stride": (2, 2), "pad": (1, 0, 1, 0)}
CUBE = np.arange(8).reshape(1, 2, 2, 2, 1)
LOCAL = {"norm_size": 3, "alpha": 3.0, "beta": 1.0, "kappa": 2.0}
LN2, LN3 = np.log(2), np.log(3)

KNOWN = [
    ("PoolingLayer", {}, [NINE], [5, 6, 8, 9]),
    ("PoolingLayer", CORNER, [np.negative(NINE)], [-1, -2, -4, -5]),
    ("PoolingLayer", CORNER | {"pool_type": "avg"}, [NINE], [0.25, 1.25, 2.75, 7]),
    ("PoolingLayer", CORNER | {"pool_type": "avg", "exclude_padding": True}, [NINE], [1, 2.5, 5.5, 7]),
    ("PoolingLayer", {"pool_type": "avg", "stride": (2, 2), "rounding": "ceil"}, [NINE], [3, 4.5, 7.5, 9]),
    ("PoolingLayer", {"pool_type": "avg", "is_global": True}, [NINE], [5]),
    ("PoolingLayer", {"pool_type": "l2"}, [[[1, -1], [3, 5]]], [3]),
    ("Pooling3dLayer", {"pool_type": "avg", "pool_size": (2, 1, 1)}, [CUBE], [2, 3, 4, 5]),
    ("Scale", {"size": (1, 4)}, [[0, 8]], [0, 2, 6, 8]),
    ("Scale", {"size": (1, 4), "border_mode": "constant", "border_value": 4}, [[0, 8]], [1, 2, 6, 7]),
    ("Scale", {"size": (1, 4), "sampling": "top_left"}, [[0, 8]], [0, 4, 8, 8]),
    ("Scale", {"size": (1, 4), "sampling": "top_left", "align_corners": True}, [[0, 9]], [0, 3, 6, 9]),
    ("Scale", {"size": (2, 2), "interpolation": "nearest"}, [NINE], [1, 3, 7, 9]),
    ("Scale", {"size": (2, 2), "interpolation": "nearest", "sampling": "top_left"}, [NINE], [1, 2, 4, 5]),
    ("Scale", {"size": (1, 1), "interpolation": "area"}, [NINE], [5]),
    ("SoftmaxLayer", {}, [[0, LN3]], [0.25, 0.75]),
    ("SoftmaxLayer", {"beta": -2}, [[0, LN3]], [0.9, 0.1]),
    ("SoftmaxLayer", {"axis": 0}, [[[1e30, 0], [1e30, -np.inf]]], [0.5, 1, 0.5, 0]),
    ("LogSoftmaxLayer", {}, [[1000, 1000, 0]], [-LN2, -LN2, -1000 - LN2]),
    ("L2NormalizeLayer", {}, [[3, -4]], [0.6, -0.8]),
    ("L2NormalizeLayer", {"epsilon": 100}, [[3, -4]], [0.3, -0.4]),
    ("MeanStdDevNormalizationLayer", {"epsilon": 16}, [[1e6 - 3, 1e6 + 3]], [-0.6, 0.6]),
    ("InstanceNormalizationLayer", {"gamma": 2, "beta": 1}, [[[[1], [3]], [[9], [-5]]]], [-1, 3, 3, -1]),
    ("NormalizationLayer", LOCAL, [[[[1]], [[2]], [[3]]]], [1 / 7, 2 / 16, 3 / 15]),
    ("NormalizationLayer", LOCAL | {"norm_type": "in_map_2d"}, [[[1, 1], [1, 3]]], [1 / 6] * 3 + [0.5]),
    ("NormalizationLayer", LOCAL | {"norm_type": "in_map_1d", "is_scaled": False}, [[1, 1]], [1 / 8] * 2),
    ("BatchNormalizationLayer", {"epsilon": 1}, [[[[5]], [[9]]], [1, 3], [3, 8], [1, 0], [1, -2]], [3, -4]),
    ("ReductionOperation", {}, [TABLE], [-1, 6]),
    ("ReductionOperation", {"operation": "sum_square", "axis": 0}, [TABLE], [17, 41, 13]),
    ("ReductionOperation", {"operation": "prod"}, [TABLE], [-15, -32]),
    ("ReductionOperation", {"operation": "min"}, [TABLE], [-5, -2]),
    ("ArgMinMaxLayer", {}, [TABLE], [2, 0]),
    ("ArgMinMaxLayer", {"operation": "arg_idx_min", "axis": 0}, [TABLE], [0, 0, 1]),
    ("ReduceMean", {"axes": (1, 3)}, [CUBE], [2.5, 4.5]),
]


@pytest.mark.parametrize(("name", "params", "inputs", "expected"), KNOWN, ids=[row[0] for row in KNOWN])
def test_known_answers(cpu, name, params, inputs, expected):
    dst = compute(name, cpu, *map(np.float32, inputs), **params)
    assert_allclose(dst.ravel(), expected, rtol=1e-6, atol=1e-30)


def test_unpooling_puts_the_first_maxima_back(cpu):
    pooling = function("PoolingLayer", cpu)
    dst, indices = pooling.configure(
        np.float32([[1, 7, 3, 3], [7, 2, 3, 4]]), stride=(2, 2), with_indices=True
    )
    pooling.run()
    assert indices.read().ravel().tolist() == [1, 7]
    assert compute("MaxUnpoolingLayer", cpu, dst, indices, stride=(2, 2)).ravel().tolist() == [
        0,
        7,
        *[0] * 5,
        4,
    ]


def test_fusion_scales_each_filter_and_moves_its_bias(cpu):
    weights, statistics = np.ones((2, 1, 1, 2), "f4"), np.float32([[1, 3], [3, 8], [1, 0], [1, -6], [5, 4]])
    fusion = function("FuseBatchNormalization", cpu)
    dst, biases = fusion.configure(weights, *statistics, epsilon=1)
    fusion.run()
    assert_allclose([*dst.read().ravel(), *biases.read()], [0.5, 0.5, -2, -2, 3, -2], rtol=1e-6)


def test_a_quantized_softmax_counts_in_256ths_and_saturates(cpu):
    src = HostTensor(np.uint8([[7, 8], [0, 99]]), dtype="QASYMM8", quantization=QuantizationInfo(LN3, 5))
    assert compute("SoftmaxLayer", cpu, src).tolist() == [[64, 192], [0, 255]]


def test_an_integer_mean_rounds_toward_zero(cpu):
    assert compute("ReduceMean", cpu, np.int32([[-3, -4], [3, 4]]), keep_dims=False).tolist() == [-3, 3]


def test_an_axis_longer_than_a_gpus_loops(device):
    src = np.ones(70_001, "f4")
    src[[66_000, 70_000]] = 2
    assert compute("ReductionOperation", device, src).item() == 70_003
    assert compute("ArgMinMaxLayer", device, src).item() == 66_000
