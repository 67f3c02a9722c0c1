"""NVIDIA's OpenGL ES compares subnormal numbers as 0, and then selects one of them unflushed."""

import numpy as np
import pytest

from property_tests import Case
from property_tests.precision import RELAXED, Precision
from property_tests.trial import Trial

TINY = 2.0**-126


def tensors(layout="NCHW", **shapes):
    return {name: {"shape": shape, "dtype": "F32", "layout": layout} for name, shape in shapes.items()}


CASES = {
    "ReductionOperation": (tensors(src=[64, 2]), {"axis": -1, "operation": "max"}),
    "PoolingLayer": (tensors("NHWC", src=[64, 1, 2, 1]), {"pool_size": [1, 2], "pool_type": "max"}),
}


@pytest.mark.parametrize("op", CASES)
def test_a_maximum_may_confuse_subnormal_numbers_and_no_others(op):
    given, params = CASES[op]
    trial = Trial.of(Case.from_dict({"op": op, "tensors": given, "params": params, "data": {"fill": "tiny"}}))
    pairs = trial.steps[0]["src"].reshape(-1, 2)
    expected = trial.expected(Precision(RELAXED))[0]["dst"]
    refused = expected.outside(pairs.min(axis=1).reshape(expected.low.shape)).ravel()
    look_equal = (np.abs(pairs) < TINY).all(axis=1)
    assert look_equal.any()
    np.testing.assert_array_equal(refused, ~look_equal)
