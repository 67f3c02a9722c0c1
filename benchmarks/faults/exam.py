"""What the two other methods share: uniform data, a plain reference, one run, and a tolerance."""

import pickle
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from farm.workers.device import Device
from farm.workers.sandbox import Sandbox, SandboxError
from farm.workers.session import create_target
from property_tests import Target
from property_tests.activations import FUNCTIONS
from property_tests.case import STORAGE, Case
from property_tests.guards import Guarded

TIMEOUT = 20.0  # seconds, and as many again for each megabyte of questions


class Tolerance(NamedTuple):
    """An element may be off by `absolute`, or by `relative` plus `slack`; a `share` may be off by more."""

    relative: float
    absolute: float = 0.0
    slack: float = 0.0
    slack_at_zero: float = 0.0
    share: float = 0.0

    def admits(self, actual: np.ndarray, expected: np.ndarray) -> bool:
        error = np.abs(actual.astype(np.float32) - expected)
        allowed = np.maximum(self.relative * np.abs(expected) + self.slack, self.absolute)
        close = (error <= allowed) | ((expected == 0) & (error <= self.slack_at_zero)) | (actual == expected)
        return bool(np.count_nonzero(~close) <= self.share * close.size)


class Question(NamedTuple):
    case: Case
    inputs: dict[str, np.ndarray]
    expected: np.ndarray

    @staticmethod
    def of(case: Case) -> "Question":
        random = np.random.default_rng(case.seed)
        inputs = {
            name: random.uniform(-1, 1, spec.shape).astype(STORAGE[spec.dtype])
            for name, spec in case.tensors.items()
            if name != "dst"
        }
        reference = {"RNNLayer": _rnn, "WeightsReshape": _reshape}.get(case.op, _convolution)
        with np.errstate(over="ignore"):
            value = reference(case, **{name: array.astype(float) for name, array in inputs.items()})
            if activation := case.params.get("activation"):
                formula = FUNCTIONS[activation["function"]].formula
                value = formula(value, activation.get("a", 0), activation.get("b", 0))
            return Question(case, inputs, value.astype(inputs["src"].dtype))


def _convolution(case: Case, src: np.ndarray, weights: np.ndarray, biases: Any = 0) -> np.ndarray:
    channels_last = case.tensors["src"].layout == "NHWC"
    axes = (0, 1, 2, 3) if channels_last else (0, 2, 3, 1)
    src, weights = src.transpose(axes), weights.transpose(axes)
    batch, height, width, filters = (case.tensors["dst"].shape[axis] for axis in axes)
    (sy, sx), (dy, dx), groups = case.params["stride"], case.params["dilation"], case.params["groups"]
    top, bottom, left, right = case.params["pad"]
    src = np.pad(src, ((0, 0), (top, bottom + sy), (left, right + sx), (0, 0)))
    total = np.zeros((groups, batch * height * width, filters // groups))
    for ky, kx in np.ndindex(weights.shape[1:3]):
        pixels = src[:, ky * dy :: sy, kx * dx :: sx][:, :height, :width].reshape(total.shape[1], groups, -1)
        total += pixels.swapaxes(0, 1) @ weights[:, ky, kx].reshape(groups, filters // groups, -1).mT
    dst = total.swapaxes(0, 1).reshape(batch, height, width, filters) + biases
    return dst if channels_last else dst.transpose(0, 3, 1, 2)


def _rnn(case: Case, **t: np.ndarray) -> np.ndarray:
    return t["src"] @ t["weights"].T + t["biases"] + t["hidden_state"] @ t["recurrent_weights"]


def _reshape(case: Case, src: np.ndarray, biases: np.ndarray | None = None) -> np.ndarray:
    filters = np.column_stack([src.reshape(len(src), -1), *([] if biases is None else [biases])])
    return filters.reshape(case.params["groups"], -1, filters.shape[1]).mT.reshape(case.tensors["dst"].shape)


Paper = list[tuple[Question, Tolerance]]
_target: list[Target] = []  # in a sandbox


def _passes(target: Target, question: Question, tolerance: Tolerance) -> bool:
    case, inputs, expected = question
    if not (status := target.validate(case)):
        return status.code.name == "UNSUPPORTED"
    tensors = {name: Guarded(spec, blank=True).view for name, spec in case.tensors.items()}
    run = target.configure(case, tensors)
    for name, array in inputs.items():
        tensors[name][...] = array
    run()
    with np.errstate(all="ignore"):
        return tolerance.admits(tensors["dst"], expected.astype(np.float32))


def _mark(device: Device, packed: bytes) -> tuple[list[int], float]:
    """In the sandbox: the questions that fail, and the CPU time that they all took."""
    _target[:] = _target or [create_target(device)]
    paper, began = pickle.loads(packed), time.process_time()
    return [
        i for i, entry in enumerate(paper) if not _passes(_target[0], *entry)
    ], time.process_time() - began


def _sit(sandbox: Sandbox, device: Device, packed: bytes) -> tuple[list[int], float]:
    return sandbox.call(_mark, device, packed, timeout=TIMEOUT * (1 + len(packed) / 1e6))


def without_false_alarms(healthy: Device, papers: Iterable[Paper]) -> tuple[list[bytes], int]:
    """The papers less the questions that a healthy device fails, and how many those were."""
    kept, dropped = [], 0
    with Sandbox(healthy.launch) as sandbox:
        for paper in papers:
            failed, _ = _sit(sandbox, healthy, pickle.dumps(paper))
            kept.append(pickle.dumps([entry for i, entry in enumerate(paper) if i not in failed]))
            dropped += len(failed)
    return kept, dropped


def seconds_to_mark(device: Device, paper: Paper) -> float:
    """With the kernels compiled."""
    with Sandbox(device.launch) as sandbox:
        return [_sit(sandbox, device, pickle.dumps(paper))[1] for _ in range(2)][-1]


def finds(device: Device, runs: Iterable[list[bytes]], *, fresh: bool = False) -> Iterator[bool]:
    """For each run of papers. A wrong result, an exception, a crash and a hang all count."""
    with ExitStack() as stack:
        sandbox = None
        for papers in runs:
            if fresh or not sandbox or sandbox.closed:
                sandbox = stack.enter_context(Sandbox(device.launch))
                _sit(sandbox, device, pickle.dumps([]))  # a device that will not open is no finding
            try:
                yield any(_sit(sandbox, device, packed)[0] for packed in papers)
            except SandboxError:
                yield True


def make_case(op: str, dtype: str, layout: str, shapes: dict[str, Any], seed: int = 0, **params: Any) -> Case:
    """`shapes` of rank 4 are given with the channels first."""

    def tensor(shape: list[int]) -> dict[str, Any]:
        moved = [shape[axis] for axis in (0, 2, 3, 1)] if layout == "NHWC" and len(shape) == 4 else shape
        return {"shape": moved, "dtype": dtype, "layout": layout}

    tensors = {name: tensor(list(shape)) for name, shape in shapes.items() if shape}
    given = {name: value for name, value in params.items() if value is not None}
    data = {"fill": "uniform", "seed": seed}
    return Case.from_dict({"format": 1, "op": op, "tensors": tensors, "params": given, "data": data})


def rnn_shapes(batch: int, inputs: int, units: int) -> dict[str, Any]:
    state = {"recurrent_weights": (units, units), "hidden_state": (batch, units)}
    return {"src": (batch, inputs), "weights": (units, inputs), "biases": (units,), **state}
