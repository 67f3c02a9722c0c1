"""Recurrent nodes, as one call for each step of each direction."""

from collections.abc import Callable
from functools import partial

import numpy as np

from farm.models.node import Node, Rule, Value, need
from farm.models.rules.pointwise import ACTIVATIONS, activate, combine, scaled
from property_tests.operators.lstm import BIASES, FEED, PEEPHOLES, RECURRENT

MAX_STEPS = 4096
GATES = ("input", "output", "forget", "cell")  # of an LSTM, in ONNX's order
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


def _biases(node: Node, direction: int) -> list[Value]:
    """ONNX has one for the input and one for the state."""
    both = node.optional(3) or Value.full((node[1].shape[0], 2 * node[1].shape[1]), 0, node[0].dtype)
    return _pieces(both.part(direction), 2)


def _pieces(value: Value, count: int) -> list[Value]:
    stacked = value.reshaped(count, -1, *value.shape[1:])
    return [stacked.part(n) for n in range(count)]


def _functions(node: Node, direction: int, *defaults: str) -> list[str]:
    names = node.get("activations", defaults * 2)[direction * len(defaults) :][: len(defaults)]
    need({*names} <= {"Relu", "Sigmoid", "Tanh"}, "its activation takes parameters")
    need(not node.get("clip"), "it clips its gates")
    return [ACTIVATIONS[name][0] for name in names]


def _simple_cell(node: Node, direction: int) -> Step:
    params = {"activation": {"function": _functions(node, direction, "Tanh")[0]}}
    weights, recurrent = node[1].part(direction), node[2].part(direction)
    biases = combine(node, "Add", *_biases(node, direction))
    fixed = {"weights": weights, "recurrent_weights": recurrent, "biases": biases}
    return lambda src, state: [node.run("RNNLayer", params, src=src, hidden_state=state[0], **fixed)]


def _lstm_cell(node: Node, direction: int) -> Step:
    gates, cell, output = _functions(node, direction, "Sigmoid", "Tanh", "Tanh")
    need(gates == "logistic" and cell == output, "LSTMLayer has logistic gates and one activation")
    need(not node.get("input_forget"), "it couples its gates")
    packed = [
        (FEED, node[1].part(direction)),
        (RECURRENT, node[2].part(direction)),
        (BIASES, combine(node, "Add", *_biases(node, direction))),
        *([(PEEPHOLES, node[7].part(direction))] if node.optional(7) else []),
    ]
    fixed = {
        names[gate]: piece
        for names, value in packed
        for gate, piece in zip(GATES, _pieces(value, len(names)), strict=False)
    }

    def step(src: Value, state: list[Value]) -> list[Value]:
        tensors = fixed | {"src": src, "output_state": state[0], "cell_state": state[1]}
        written = node.run_all("LSTMLayer", {"activation": {"function": cell}}, **tensors)
        return [written["dst"], written["cell_state"]]

    return step


def _gru_cell(node: Node, direction: int) -> Step:
    gate, function = _functions(node, direction, "Sigmoid", "Tanh")
    weights = [_pieces(node[n].part(direction), 3) for n in (1, 2)]
    biases = [_pieces(half, 3) for half in _biases(node, direction)]

    def step(src: Value, state: list[Value]) -> list[Value]:
        def dense(x: Value, side: int, n: int) -> Value:
            return node.run("FullyConnectedLayer", src=x, weights=weights[side][n], biases=biases[side][n])

        def activated(name: str, n: int, recalled: Value) -> Value:
            return activate(node, combine(node, "Add", dense(src, 0, n), recalled), name)

        (old,) = state
        update, reset = (activated(gate, n, dense(old, 1, n)) for n in (0, 1))
        if node.get("linear_before_reset"):
            new = activated(function, 2, combine(node, "Mul", reset, dense(old, 1, 2)))
        else:
            new = activated(function, 2, dense(combine(node, "Mul", reset, old), 1, 2))
        admitted = combine(node, "Mul", scaled(node, update, -1, 1), new)
        return [combine(node, "Add", admitted, combine(node, "Mul", update, old))]

    return step


RULES: dict[str, Rule] = {
    "GRU": partial(_unrolled, _gru_cell, 1),
    "LSTM": partial(_unrolled, _lstm_cell, 2),
    "RNN": partial(_unrolled, _simple_cell, 1),
}
