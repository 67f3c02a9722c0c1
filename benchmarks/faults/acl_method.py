"""The method of Arm Compute Library's own tests: its fixed shapes, with its tolerances."""

import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.faults.exam import Paper, Question, Tolerance, make_case, rnn_shapes
from property_tests.case import Case

# Relative error, absolute error, and the share of elements that may miss both.
TOLERANCES = {
    ("conv", "cpu"): {"F32": (0.01, 0.002, 0), "F16": (0.2, 0.2, 0.07)},
    ("conv", "cl"): {"F32": (0.05, 1e-4, 0), "F16": (0.2, 0, 0.07)},
    ("conv", "gles"): {"F32": (1e-5, 0, 0.07), "F16": (0.2, 0, 0.07)},
    ("rnn", "cpu"): {"F32": (0.001, 0, 0), "F16": (0.1, 0.02, 0.02)},
    ("rnn", "cl"): {"F32": (0.001, 0, 0), "F16": (0.2, 0.02, 0)},
}
ACTIVATIONS = (None, {"function": "relu"}, {"function": "lu_bounded_relu", "a": 0.5, "b": -0.5})
# Between them these reach the tiles and im2col in both layouts.
ROUTES = list(itertools.product(("ConvolutionLayer", "GEMMConvolutionLayer"), ("NHWC", "NCHW")))
SMALL_VARIANTS = list(itertools.product(ROUTES, ("F32", "F16"), ACTIVATIONS))
LARGE_VARIANTS = [(route, "F32", None) for route in ROUTES[:2]]


def papers(shapes: Path, suite: str, backend: str) -> Iterator[Paper]:
    def tolerance(case: Case) -> Tolerance:
        dtype = case.tensors["src"].dtype
        relative, absolute, share = TOLERANCES[suite, backend][dtype]
        forgiven = max(absolute, 0.01 if dtype == "F16" else 1e-5)
        return Tolerance(0) if case.op == "WeightsReshape" else Tolerance(relative, forgiven, 0, 0.01, share)

    for questions in _questions(shapes, suite):
        yield [(question, tolerance(question.case)) for question in questions]


@functools.cache
def _questions(shapes: Path, suite: str) -> list[list[Question]]:
    if suite == "rnn":
        sizes, relu = rnn_shapes(16, 128, 32), {"function": "relu"}
        return [
            [Question.of(make_case("RNNLayer", t, "NCHW", sizes, activation=relu)) for t in ("F32", "F16")]
        ]
    datasets = json.loads(shapes.read_text())["datasets"]
    return [
        list(map(Question.of, _cases(shape, LARGE_VARIANTS if "large" in name else SMALL_VARIANTS)))
        for name in sorted(datasets, key=lambda name: "large" in name)
        for shape in datasets[name]["shapes"]
    ]


def _cases(shape: dict[str, Any], variants: list[Any]) -> Iterator[Case]:
    """ACL lists axes fastest first, and its fixture pads the rows of NHWC tensors in memory."""
    src, weights = ([*shape[name], 1][3::-1] for name in ("src", "weights"))
    left, right, top, bottom = shape["pad"]
    geometry = {"stride": shape["stride"][::-1], "pad": [top, bottom, left, right]}
    geometry |= {"dilation": shape["dilation"][::-1], "groups": shape["num_groups"]}
    for (op, layout), dtype, activation in variants:
        tensors = {"src": src, "weights": weights, "biases": shape["bias"]}
        case = make_case(op, dtype, layout, tensors, activation=activation, **geometry)
        for name in case.tensors if layout == "NHWC" else ():
            case = case.with_tensor(name, padding=(0, 3, 0, 1))
        yield case
    tensors = {"src": weights, "biases": shape["bias"]}
    yield make_case("WeightsReshape", "F32", "NCHW", tensors, groups=shape["num_groups"])
