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
from property_tests.precision import OPENCL, Precision
from property_tests.trial import Trial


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
        node = replace(graph.node(proto), channels_last=channels_last, execute=with_stored_inputs)
        graph.record(proto, translate(node))
    outputs = [graph.values.get(info.name) for info in test.model.graph.output]
    need(all(value and value.data is not None for value in outputs), "it computes nothing but constants")
    return [value.data for value in outputs]


def expected(test):
    return [np.asarray(as_array(data)) for data in test.data_sets[0][1]]


def by_reference(case, inputs, part="value"):
    """The judge as an executor. `part` may also be an end of its intervals."""
    (outputs,) = Trial(case, None, [inputs]).expected(Precision(OPENCL))
    arrays = {name: getattr(output, part) for name, output in outputs.items()}
    with np.errstate(all="ignore"):
        return {name: array.astype(STORAGE[case.tensors[name].dtype]) for name, array in arrays.items()}


@cache
def sorted_out():
    """The tests that map, each with its cases; and the names of the others, by reason."""
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    mapped, others = [], defaultdict(list)
    for test in tests:
        cases = []

        def noting(case, inputs, cases=cases):
            cases.append(case)
            return by_reference(case, inputs)

        try:
            carry_out(test, noting)
            need(cases, "it computes nothing but constants")
            mapped.append((test, cases))
        except Unmappable as reason:
            others[str(reason)].append(test.name.removeprefix("test_"))
    return mapped, others


if __name__ == "__main__":
    mapped, others = sorted_out()
    print(f"onnx {onnx.__version__}: {len(mapped)} tests map, {sum(map(len, others.values()))} do not")
    for reason, names in sorted(others.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):4} {reason}" + ("" if "--counts" in sys.argv else f": {' '.join(names)}"))
