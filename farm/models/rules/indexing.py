"""Nodes that pick elements by their position. Indices are rewritten as an application would."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from farm.models.node import Node, Rule, Value, need
from farm.models.rules.pointwise import combine, where

SCATTERS = {"none": "update", "add": "add", "max": "max", "min": "min"}


def _from_the_front(indices: Value, lengths: Sequence[int]) -> Value:
    """Our indices are never negative."""
    return indices if indices.data is None else replace(indices, data=indices.data % np.array(lengths))


def _flat_indices(node: Node) -> Value:
    """From positions along one axis to positions in the flattened input."""
    if (given := node[1].data) is None:
        return node[1]
    places = [given if axis == node.axis() else own for axis, own in enumerate(np.indices(given.shape))]
    return replace(node[1], data=np.ravel_multi_index(places, node[0].shape, "wrap"))


def _gather(node: Node) -> Value:
    indices = _from_the_front(node[1], [node[0].shape[node.axis()]])
    return node.run("Gather", {"axis": node.axis()}, src=node[0], indices=indices)


def _gather_elements(node: Node) -> Value:
    return node.run("Gather", {"axis": 0}, src=node[0].reshaped(-1), indices=_flat_indices(node))


def _gather_blocks(node: Node) -> Value:
    src, given, batch = node[0], node[1], node.get("batch_dims", 0)
    lengths, rows = src.shape[: batch + given.shape[-1]], None
    if given.data is not None:
        places = [*np.indices(given.shape[:-1])[:batch], *np.moveaxis(given.data, -1, 0)]
        rows = np.asarray(np.ravel_multi_index(places, lengths, "wrap"))
    blocks = src.reshaped(math.prod(lengths), *src.shape[len(lengths) :])
    return node.run("Gather", {"axis": 0}, src=blocks, indices=Value(given.shape[:-1], "S32", rows))


def _scatter(node: Node, src: Value, indices: Value, updates: Value) -> Value:
    function = node.get("reduction", "none")
    need(function in SCATTERS, f"Scatter has no function {function}")
    indices = _from_the_front(indices, src.shape[: indices.shape[-1]])
    return node.run("Scatter", {"function": SCATTERS[function]}, src=src, updates=updates, indices=indices)


def _scatter_elements(node: Node) -> Value:
    dst = _scatter(node, node[0].reshaped(-1), _flat_indices(node).reshaped(-1, 1), node[2].reshaped(-1))
    return dst.reshaped(*node[0].shape)


def _positions(node: Node, shape: Sequence[int], axis: int, first: int = 0) -> Value:
    """Along one axis, ready to broadcast."""
    params = {"start": first, "end": first + shape[axis], "step": 1, "dtype": "S32"}
    return node.run("Range", params).reshaped(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def _triangle(node: Node) -> Value:
    shape, order = node[0].shape, "GreaterOrEqual" if node.get("upper") else "LessOrEqual"
    diagonal = _positions(node, shape, -2, node.get("diagonal", 0, at=1))
    kept = combine(node, order, _positions(node, shape, -1), diagonal)
    return where(node, kept, node[0], Value.full((), 0, node[0].dtype))


def _marked(node: Node, indices: Value, on: Value, off: Value) -> Value:
    """`on` where the position along the node's axis is that of `indices`, which are 1 long there."""
    positions = _positions(node, node.output.shape, node.get("axis"))
    return where(node, combine(node, "Equal", indices, positions), on, off)


def _one_hot(node: Node) -> Value:
    axis = node.get("axis")
    indices = node.run("Cast", {"dtype": "S32"}, src=node[0].moved(lambda a: np.expand_dims(a, axis)))
    from_the_end = combine(node, "Add", indices, node.output.shape[axis])
    indices = where(node, combine(node, "Less", indices, 0), from_the_end, indices)
    return _marked(node, indices, node[2].part(np.s_[1:]), node[2].part(np.s_[:1]))


def _hardmax(node: Node) -> Value:
    src, axis = node[0], node.axis()
    need(node.opset >= 13 or axis == src.rank - 1, "it flattens its input, as before opset 13")
    best = node.run("ArgMinMaxLayer", {"axis": axis, "operation": "arg_idx_max"}, src=src)
    best = replace(best, dtype="S32").reshaped(*src.shape[:axis], 1, *src.shape[axis + 1 :])
    return _marked(node, best, Value.full((), 1, src.dtype), Value.full((), 0, src.dtype))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Scatter", "ScatterElements"), _scatter_elements),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_blocks,
    "Hardmax": _hardmax,
    "OneHot": _one_hot,
    "ScatterND": lambda n: _scatter(n, n[0], n[1], n[2]),
    "Trilu": _triangle,
}
