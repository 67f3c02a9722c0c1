"""Nodes that only move data."""

from collections.abc import Sequence

import numpy as np

from farm.models.node import Node, Rule, Value, need
from property_tests.case import MAX_ELEMENTS, MAX_RANK
from property_tests.operators import SPECS

PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}


def concatenate(node: Node, parts: Sequence[Value], axis: int) -> Value:
    names = SPECS["ConcatenateLayer"].inputs
    dst = node.run("ConcatenateLayer", {"axis": axis}, **dict(zip(names, parts, strict=False)))
    return concatenate(node, [dst, *parts[len(names) :]], axis) if parts[len(names) :] else dst


def _reshape(node: Node) -> Value:
    need(node.output.rank <= MAX_RANK, f"a tensor has more than {MAX_RANK} axes")
    return node.run("ReshapeLayer", {"shape": node.output.shape or (1,)}, src=node[0])


def _transpose(node: Node) -> Value:
    order = node.get("perm", range(node[0].rank)[::-1])
    return node.run("Permute", {"permutation": list(order) or [0]}, src=node[0])


def _split(node: Node) -> list[Value]:
    need(all(node.outputs), "the shape of its output is unknown")
    sizes = [part.shape[node.axis()] for part in node.outputs if part]
    return list(node.run_all("Split", {"axis": node.axis(), "sizes": sizes}, src=node[0]).values())


def sliced(node: Node, src: Value, cuts: dict[int, slice]) -> Value:
    starts, ends, strides = zip(
        *(cuts.get(axis, slice(None)).indices(length) for axis, length in enumerate(src.shape)), strict=True
    )
    to_the_front = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    params = {"starts": starts, "ends": ends, "strides": strides, "end_mask": to_the_front}
    return node.run("StridedSlice", params, src=src)


def _slice(node: Node) -> Value:
    starts, ends = node.get("starts", at=1), node.get("ends", at=2)
    axes, steps = node.get("axes", range(len(starts)), at=3), node.get("steps", [1] * len(starts), at=4)
    cuts = {axis % node[0].rank: slice(*cut) for axis, *cut in zip(axes, starts, ends, steps, strict=True)}
    return sliced(node, node[0], cuts)


def _pad(node: Node) -> Value:
    src, pads = node[0], node.get("pads", at=1)
    axes = [axis % src.rank for axis in node.get("axes", range(src.rank), at=3)]
    sides = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    if min(pads) < 0:
        cuts = {a: slice(max(0, -before), min(0, after) or None) for a, (before, after) in sides.items()}
        need(all(range(src.shape[axis])[cut] for axis, cut in cuts.items()), "a tensor is empty")
        src = sliced(node, src, cuts)
    padding = [[max(0, side) for side in sides.get(axis, (0, 0))] for axis in range(src.rank)]
    mode, constant = node.get("mode"), np.ravel(node.get("value", 0, at=2)).item()
    if mode in PAD_MODES and np.isfinite(constant):
        params = {"padding": padding, "constant_value": constant, "mode": PAD_MODES[mode]}
        return node.run("PadLayer", params, src=src)
    need(mode in ("constant", "wrap"), f"PadLayer has no mode {mode}")
    for axis, (before, after) in enumerate(padding):
        if mode == "wrap":
            need(before + src.shape[axis] + after <= MAX_ELEMENTS, "its output is too large")
            places = np.arange(-before, src.shape[axis] + after) % src.shape[axis]
            src = node.run("Gather", {"axis": axis}, src=src, indices=Value(places.shape, "S32", places))
        else:  # a case holds no infinite parameter
            first, last = (
                Value.full((*src.shape[:axis], width, *src.shape[axis + 1 :]), constant, src.dtype)
                for width in (before, after)
            )
            parts = [part for part in (first, src, last) if part.size]
            src = concatenate(node, parts, axis) if parts[1:] else src
    return src


def _expand(node: Node) -> Value:
    shape = node.output.shape
    src = node[0].reshaped(*(1,) * (len(shape) - node[0].rank), *node[0].shape)
    return node.run("Tile", {"multiples": [n // m for n, m in zip(shape, src.shape, strict=True)]}, src=src)


def _shuffled(node: Node, src: Value, groups: int) -> Value:
    """Between ONNX's order CRD of the channels of a block, and DCR, which is ours."""
    if node.get("mode", "DCR") == "DCR" or groups in (1, src.shape[1]):
        return src
    return node.run("ChannelShuffleLayer", {"groups": groups}, src=node.image(src))


def _depth_to_space(node: Node) -> Value:
    block = node.get("blocksize")
    src = _shuffled(node, node[0], node[0].shape[1] // block**2)
    return node.run("DepthToSpaceLayer", {"block_shape": block}, src=node.image(src))


def _space_to_depth(node: Node) -> Value:
    block = node.get("blocksize")
    return _shuffled(
        node, node.run("SpaceToDepthLayer", {"block_shape": block}, src=node.image(node[0])), block**2
    )


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Concat": lambda n: concatenate(n, [part for part in n.operands if part.size], n.axis()),
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Pad": _pad,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Tile": lambda n: n.run("Tile", {"multiples": n.get("repeats", at=1)}, src=n[0]),
    "Transpose": _transpose,
}
