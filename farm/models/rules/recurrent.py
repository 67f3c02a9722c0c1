"""Recurrent nodes, as one call for each step of each direction."""

from collections.abc import Callable
from functools import partial

import numpy as np

from farm.models.node import Node, Rule, Value, need
from farm.models.rules.pointwise import ACTIVATIONS, combine

MAX_STEPS = 4096
Step = Callable[[Value, list[Value]], list[Value]]  # from an input and the state to the next state


def _unrolled(cell: Callable[[Node, int], Step], states: int, node: Node) -> list[Value]:
    def turned(value: Value) -> Value:
        return value.moved(lambda array: array.swapaxes(0, 1)) if node.get("layout") else value

    src, directions, units = turned(node[0]), node[2].shape[0], node[2].shape[2]
    steps, batch, _ = src.shape
    need(steps <= MAX_STEPS, f"it has more than {MAX_STEPS} steps")
    if (lengths := node.optional(4)) and lengths.data is not None:
        need(np.all(lengths.data == steps), "its sequences differ in length")
    blank = Value.full((directions, batch, units), 0, src.dtype)
    initial = [turned(given) if (given := node.optional(5 + n)) else blank for n in range(states)]
    sequences, finals = [], []
    for direction in range(directions):
        step, state, outputs = cell(node, direction), [value.part(direction) for value in initial], {}
        for time in range(steps)[:: -1 if direction or node.get("direction") == "reverse" else 1]:
            state = step(src.part(time), state)
            outputs[time] = state[0].reshaped(1, 1, batch, units)
        sequences.append(Value.joined([outputs[time] for time in range(steps)], 0))
        finals.append([value.reshaped(1, batch, units) for value in state])
    sequence = Value.joined(sequences, 1)
    return [
        sequence.transposed(2, 0, 1, 3) if node.get("layout") else sequence,
        *(turned(Value.joined(parts, 0)) for parts in zip(*finals, strict=True)),
    ]


def _biases(node: Node, direction: int) -> Value:
    """ONNX has one for the input and one for the state."""
    if (both := node.optional(3)) is None:
        return Value.full(node[1].shape[1:2], 0, node[0].dtype)
    halves = both.part(direction).reshaped(2, -1)
    return combine(node, "Add", halves.part(0), halves.part(1))


def _simple_cell(node: Node, direction: int) -> Step:
    name = node.get("activations")[direction]
    need(name in ("Relu", "Sigmoid", "Tanh") and not node.get("clip"), "its activation takes parameters")
    params = {"activation": {"function": ACTIVATIONS[name][0]}}
    weights, recurrent = node[1].part(direction), node[2].part(direction)
    fixed = {"weights": weights, "recurrent_weights": recurrent, "biases": _biases(node, direction)}
    return lambda src, state: [node.run("RNNLayer", params, src=src, hidden_state=state[0], **fixed)]


RULES: dict[str, Rule] = {"RNN": partial(_unrolled, _simple_cell, 1)}
