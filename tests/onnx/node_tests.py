"""ONNX's own node tests, carried out through the mapping.

`python -m tests.onnx.node_tests` lists those that cannot be mapped, by reason; `--counts` leaves out names.
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from farm.models.graph import Graph
from farm.models.node import Unmappable, need
from farm.models.rules import translate
from property_tests.case import STORAGE


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def stored(array, dtype):
    """In a case's type. 64-bit integers are narrowed only if they fit."""
    array = np.asarray(array)
    if dtype == "BF16":
        return array if array.dtype == np.uint16 else (array.astype("<f4").view("<u4") >> 16).astype("<u2")
    narrowed = array.astype(STORAGE[dtype])
    need(array.dtype.kind not in "iu" or (narrowed == array).all(), "its integers do not fit 32 bits")
    return narrowed


def carry_out(test, execute, channels_last=False):
    """The outputs of the test's graph, if `execute(case, inputs)` gives those of each case."""

    def with_stored_inputs(case, data):
        tensors = case.tensors
        inputs = {n: stored(array, tensors[n].dtype).reshape(tensors[n].shape) for n, array in data.items()}
        return execute(case, inputs)

    graph, ((given, _),) = Graph(test.model, {}), test.data_sets
    for info, data in zip(test.model.graph.input, map(as_array, given), strict=True):
        if (value := graph.values[info.name]) and isinstance(data, np.ndarray | np.generic):
            graph.values[info.name] = replace(value, shape=data.shape, data=np.asarray(data))
    for proto in graph.steps():
        try:
            node = replace(graph.node(proto), channels_last=channels_last, execute=with_stored_inputs)
            graph.record(proto, translate(node))
        except Unmappable as reason:
            reason.op_type = proto.op_type
            raise
    outputs = [graph.values.get(info.name) for info in test.model.graph.output]
    need(all(value and value.data is not None for value in outputs), "it computes nothing but constants")
    return [value.data for value in outputs]


def expected(test):
    return [np.asarray(as_array(data)) for data in test.data_sets[0][1]]


@cache
def load():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def sort_out(execute):
    """The tests that map, each with its cases and its outputs; and the names of the others, by reason."""
    mapped, others = [], defaultdict(list)
    for test in load():
        cases = []

        def noting(case, inputs, cases=cases):
            cases.append(case)
            return execute(case, inputs)

        try:
            outputs = carry_out(test, noting)
            need(cases, "it computes nothing but constants")
            mapped.append((test, cases, outputs))
        except Unmappable as reason:
            others[str(reason)].append(test.name.removeprefix("test_"))
    return mapped, others
