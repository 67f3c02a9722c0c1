"""Reductions, and the normalisations that are built on them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from farm.models.node import Node, Rule, Value, need
from farm.models.rules.pointwise import LARGEST, activate, combine, scaled, where

# What is done first, along each axis, and last.
REDUCTIONS = {
    "ReduceL1": ("AbsLayer", "sum", ""),
    "ReduceL2": ("", "sum_square", "sqrt"),
    "ReduceLogSum": ("", "sum", "LogLayer"),
    "ReduceMax": ("", "max", ""),
    "ReduceMin": ("", "min", ""),
    "ReduceProd": ("", "prod", ""),
    "ReduceSum": ("", "sum", ""),
    "ReduceSumSquare": ("", "sum_square", ""),
}


def _axes(node: Node) -> list[int]:
    axes = node.get("axes", at=1)
    if not axes and node.get("noop_with_empty_axes"):
        need(node.op_type in ("ReduceSum", "ReduceProd", "ReduceMin", "ReduceMax"), "it reduces no axis")
        return []
    return sorted({axis % node[0].rank for axis in axes} if axes else range(max(1, node[0].rank)))


def _along(node: Node, value: Value, operation: str, axes: Sequence[int]) -> Value:
    for axis in axes:
        value = node.run("ReductionOperation", {"axis": axis, "operation": operation}, src=value)
        operation = operation.removesuffix("_square")
    return value


def _log_sum_exp(node: Node) -> Value:
    """In F32 and about a finite peak, so that the sum does not overflow."""
    src, axes = node.run("Cast", {"dtype": "F32"}, src=node[0]), _axes(node)
    peak = activate(node, _along(node, src, "max", axes), "lu_bounded_relu", a=LARGEST, b=-LARGEST)
    total = _along(node, node.run("ExpLayer", src=combine(node, "Sub", src, peak)), "sum", axes)
    dst = combine(node, "Add", node.run("LogLayer", src=total), peak)
    return node.run("Cast", {"dtype": node[0].spec().dtype}, src=dst)


def _reduce(node: Node) -> Value:
    first, operation, last = REDUCTIONS[node.op_type]
    if node[0].dtype == "BOOL":
        truths = _along(node, node.run("Cast", {"dtype": "S32"}, src=node[0]), operation, _axes(node))
        return combine(node, "Greater", truths, 0)
    value = _along(node, node.run(first, src=node[0]) if first else node[0], operation, _axes(node))
    if value is node[0]:
        return node.run("Copy", src=value)
    if last == "sqrt":
        return activate(node, value, last)
    return node.run(last, src=value) if last else value


def _mean(node: Node, src: Value, axes: Sequence[int]) -> Value:
    return node.run("ReduceMean", {"axes": list(axes)}, src=src)


def _search(operation: str, node: Node) -> Value:
    params, length = {"axis": node.axis(), "operation": operation}, node[0].shape[node.axis()]
    if not node.get("select_last_index"):
        return replace(node.run("ArgMinMaxLayer", params, src=node[0]), dtype="S32")
    found = node.run("ArgMinMaxLayer", params, src=node.run("Reverse", {"axes": [node.axis()]}, src=node[0]))
    return combine(node, "Sub", Value.full((), length - 1, "S32"), replace(found, dtype="S32"))


def _rows(src: Value, axis: int) -> Value:
    return src.reshaped(-1, math.prod(src.shape[axis:]))


def _softmax(op: str, node: Node) -> Value:
    if node.opset >= 13:
        return node.run(op, {"axis": node.axis()}, src=node[0])
    return node.run(op, src=_rows(node[0], node.axis())).reshaped(*node[0].shape)


def _standardised(node: Node, rows: Value) -> Value:
    params = {"epsilon": node.get("epsilon")}
    return node.run("MeanStdDevNormalizationLayer", params, src=rows).reshaped(*node[0].shape)


def _inverse_root(node: Node, squares: Value) -> Value:
    mean = _mean(node, squares, range(node.axis(), squares.rank))
    return node.run("RsqrtLayer", src=scaled(node, mean, 1, node.get("epsilon")))


def _layer_normalization(node: Node) -> list[Value]:
    src = node[0]
    dst = combine(node, "Mul", _standardised(node, _rows(src, node.axis())), node[1])
    dst = combine(node, "Add", dst, node.optional(2))
    if node.used == 1:
        return [dst]
    mean = _mean(node, src, range(node.axis(), src.rank))
    return [dst, mean, _inverse_root(node, node.run("ElementwiseSquaredDiff", src0=src, src1=mean))]


def _rms_normalization(node: Node) -> Value:
    unit = combine(node, "Mul", node[0], _inverse_root(node, activate(node, node[0], "square")))
    return combine(node, "Mul", unit, node[1])


def _per_channel_affine(node: Node, src: Value) -> Value:
    gamma, beta = (node[n].reshaped(-1, *[1] * (src.rank - 2)) for n in (1, 2))
    return combine(node, "Add", combine(node, "Mul", src, gamma), beta)


def _planar(node: Node) -> Value:
    """For operators that treat all the positions of a channel alike."""
    src = node[0]
    return node.image(src if src.rank == 4 else src.reshaped(*src.shape[:2], 1, -1))


def _instance_normalization(node: Node) -> Value:
    unit = node.run("InstanceNormalizationLayer", {"epsilon": node.get("epsilon")}, src=_planar(node))
    return _per_channel_affine(node, unit.reshaped(*node[0].shape))


def _group_normalization(node: Node) -> Value:
    need(node.opset >= 21, "it has a scale for each group, as before opset 21")
    rows = node[0].reshaped(node[0].shape[0] * node.get("num_groups"), -1)
    return _per_channel_affine(node, _standardised(node, rows))


def _batch_normalization(node: Node) -> Value:
    need(not node.get("training_mode"), "it is in training mode")
    statistics = dict(zip(("gamma", "beta", "mean", "var"), node.operands[1:], strict=True))
    dst = node.run(
        "BatchNormalizationLayer", {"epsilon": node.get("epsilon")}, src=_planar(node), **statistics
    )
    return dst.reshaped(*node[0].shape)


def _local_response(node: Node) -> Value:
    need(node.get("size") % 2, "NormalizationLayer has no window of even size")
    names = {"norm_size": "size", "alpha": "alpha", "beta": "beta", "kappa": "bias"}
    params = {ours: node.get(theirs) for ours, theirs in names.items()}
    return node.run("NormalizationLayer", params, src=_planar(node)).reshaped(*node[0].shape)


def _lp_normalization(node: Node) -> Value:
    if node.get("p") == 1:
        norm = _along(node, node.run("AbsLayer", src=node[0]), "sum", [node.axis()])
        divisor = where(node, combine(node, "Equal", norm, 0), Value.full((), 1, norm.dtype), norm)
        return combine(node, "Div", node[0], divisor)
    return node.run("L2NormalizeLayer", {"axis": node.axis()}, src=node[0])


RULES: dict[str, Rule] = {
    **dict.fromkeys(REDUCTIONS, _reduce),
    "ArgMax": partial(_search, "arg_idx_max"),
    "ArgMin": partial(_search, "arg_idx_min"),
    "BatchNormalization": _batch_normalization,
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _instance_normalization,
    "LayerNormalization": _layer_normalization,
    "LogSoftmax": partial(_softmax, "LogSoftmaxLayer"),
    "LpNormalization": _lp_normalization,
    "LRN": _local_response,
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMean": lambda n: _mean(n, n[0], _axes(n)),
    "RMSNormalization": _rms_normalization,
    "Softmax": partial(_softmax, "SoftmaxLayer"),
}
