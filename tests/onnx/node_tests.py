"""ONNX's own node tests, carried out through the mapping.

`python -m tests.onnx.node_tests` names those that cannot be mapped, by reason, and prints the table of
docs/models.md.
"""

import re
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from farm.models.graph import Graph
from farm.models.node import Unmappable, need
from farm.models.rules import translate
from property_tests.case import STORAGE, Case
from property_tests.precision import OPENCL, Precision
from property_tests.trial import Trial

# The rows of the table in docs/models.md. A reason counts in the first whose pattern it matches.
GROUPS = {
    "No operator does this": "no operator does|its domain|training mode",
    "A data type that the operator lacks": "takes (no )?[A-Z]|quantized as|on quantization|Range on limits",
    "An empty tensor, or over 6 axes": "is empty|more than 6 axes",
    "Sequences, optionals, or nothing to compute": "is no tensor|nothing but constants",
    "A resizing that `Scale` lacks": "^Scale ",
    "Another option that the operator lacks": "",
}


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


def remembering(execute):
    """Many tests come twice, as a node and as its definition, and so make the same calls."""
    known = {}

    def once(case, inputs):
        key = case, *(array.tobytes() for array in inputs.values())
        if key not in known:
            known[key] = execute(case, inputs)
        return known[key]

    return once


def expected(test):
    return [np.asarray(as_array(data)) for data in test.data_sets[0][1]]


def by_reference(case, inputs, part="value"):
    """The judge as an executor. `part` may also be an end of its intervals."""
    (outputs,) = Trial(case, None, [inputs]).expected(Precision(OPENCL))
    arrays = {name: getattr(output, part) for name, output in outputs.items()}
    with np.errstate(all="ignore"):
        return {name: array.astype(STORAGE[case.tensors[name].dtype]) for name, array in arrays.items()}


class Mapped(NamedTuple):
    test: TestCase
    cases: list[Case]
    by_reference: list[np.ndarray]


@cache
def sorted_out():
    """The tests that map; and the names of the others, by reason."""
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    mapped, others, execute = [], defaultdict(list), remembering(by_reference)
    for test in tests:
        cases = []

        def noting(case, inputs, cases=cases):
            cases.append(case)
            return execute(case, inputs)

        try:
            outputs = carry_out(test, noting)
            need(cases, "it computes nothing but constants")
            mapped.append(Mapped(test, cases, outputs))
        except Unmappable as reason:
            others[str(reason)].append(test.name.removeprefix("test_"))
    return mapped, others


def table():
    mapped, others = sorted_out()
    counts = Counter({"**Mapped**": len(mapped)})
    for reason, names in others.items():
        counts[next(row for row, pattern in GROUPS.items() if re.search(pattern, reason))] += len(names)
    rows = [f"| {row} | {count:,} |" for row, count in counts.most_common()]
    return "\n".join([f"| Node tests of onnx {onnx.__version__} | {counts.total():,} |", "|---|--:|", *rows])


if __name__ == "__main__":
    for reason, names in sorted(sorted_out()[1].items(), key=lambda item: -len(item[1])):
        print(f"{len(names):4} {reason}: {' '.join(names)}")
    print(table())
