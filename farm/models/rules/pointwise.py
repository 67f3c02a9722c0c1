"""Element-wise nodes, casts and quantization."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from farm.models.node import NARROWED, Node, Rule, Value, need
from property_tests.case import STORAGE
from property_tests.quantization import PER_CHANNEL

LARGEST = float(np.finfo(np.float32).max)
QUANTIZED = {"U8": "QASYMM8", "S8": "QASYMM8_SIGNED", "U16": "QASYMM16", "S16": "QSYMM16", "S32": "S32"}
WRAP = {"policy": "wrap"}
UNARY = {
    "Abs": "AbsLayer",
    "BitwiseNot": "BitwiseNot",
    "Exp": "ExpLayer",
    "Floor": "Floor",
    "Identity": "Copy",
    "Log": "LogLayer",
    "Neg": "NegLayer",
    "Not": "LogicalNot",
    "Round": "RoundLayer",
    "Sin": "SinLayer",
}
BINARY: dict[str, tuple[str, dict[str, Any]]] = {
    "Add": ("ArithmeticAddition", WRAP),
    "And": ("LogicalAnd", {}),
    "BitwiseAnd": ("BitwiseAnd", {}),
    "BitwiseOr": ("BitwiseOr", {}),
    "BitwiseXor": ("BitwiseXor", {}),
    "Div": ("ElementwiseDivision", {}),
    "Equal": ("Comparison", {"operation": "equal"}),
    "Greater": ("Comparison", {"operation": "greater"}),
    "GreaterOrEqual": ("Comparison", {"operation": "greater_equal"}),
    "Less": ("Comparison", {"operation": "less"}),
    "LessOrEqual": ("Comparison", {"operation": "less_equal"}),
    "Max": ("ElementwiseMax", {}),
    "Min": ("ElementwiseMin", {}),
    "Mul": ("PixelWiseMultiplication", WRAP),
    "Or": ("LogicalOr", {}),
    "Pow": ("ElementwisePower", {}),
    "PRelu": ("PReluLayer", {}),
    "Sub": ("ArithmeticSubtraction", WRAP),
    "Sum": ("ArithmeticAddition", WRAP),
    "Xor": ("BitwiseXor", {}),
}
# Each with the attribute that is its coefficient `a`.
ACTIVATIONS = {
    "Elu": ("elu", "alpha"),
    "HardSwish": ("hard_swish", ""),
    "LeakyRelu": ("leaky_relu", "alpha"),
    "Relu": ("relu", ""),
    "Sigmoid": ("logistic", ""),
    "Softplus": ("soft_relu", ""),
    "Sqrt": ("sqrt", ""),
    "Swish": ("swish", "alpha"),
    "Tanh": ("tanh", ""),
}


def activate(node: Node, src: Value, function: str, **coefficients: float) -> Value:
    return node.run("ActivationLayer", {"activation": {"function": function, **coefficients}}, src=src)


def scaled(node: Node, src: Value, factor: float, shift: float = 0) -> Value:
    return src if (factor, shift) == (1, 0) else activate(node, src, "linear", a=factor, b=shift)


def combine(node: Node, op_type: str, first: Value, second: Value | float | None) -> Value:
    """By one of `BINARY`."""
    if second is None:
        return first
    op, params = BINARY[op_type]
    other = second if isinstance(second, Value) else Value.full((), second, first.dtype)
    return node.run(op, {} if first.dtype[0] in "FQ" and params is WRAP else params, src0=first, src1=other)


def quantized(node: Node, position: int, value: Value | None = None) -> Value:
    """An input, or `value`, with the scale and zero point that follow that input."""
    value = value or node[position]
    need(value.dtype in QUANTIZED, f"nothing is quantized as {value.dtype}")
    if value.dtype == "S32":
        return value
    scales = np.ravel(node.get("scale", at=position + 1)).tolist()
    offsets = set(np.ravel(node.get("zero point", 0, at=position + 2)).tolist())
    if len(set(scales)) == len(offsets) == 1:
        return replace(value, dtype=QUANTIZED[value.dtype], scale=(scales[0],), offset=offsets.pop())
    need(not node.get("block_size"), "it is quantized in blocks")
    need(value.dtype == "S8" and offsets == {0}, "scales for each channel need S8 with no zero point")
    return replace(value, dtype=PER_CHANNEL, scale=tuple(scales))


def _unary(op: str, node: Node) -> Value:
    return node.run(op, src=node[0])


def _binary(node: Node, op_type: str = "") -> Value:
    need("axis" not in node.attributes, "it broadcasts as before opset 7")
    if node.op_type == "Pow" and node[0].dtype != node[1].dtype:
        return combine(node, "Pow", node[0], node.run("Cast", {"dtype": node[0].spec().dtype}, src=node[1]))
    if len(node.operands) == 1:
        return _unary("Copy", node)
    return reduce(partial(combine, node, op_type or node.op_type), node.operands)


def _activation(node: Node) -> Value:
    function, attribute = ACTIVATIONS[node.op_type]
    return activate(node, node[0], function, **({"a": node.get(attribute)} if attribute else {}))


def _clip(node: Node) -> Value:
    if node[0].dtype[0] in "SU" or any(limit.data is None for limit in node.operands[1:]):
        limited = combine(node, "Min", combine(node, "Max", node[0], node.optional(1)), node.optional(2))
        return _unary("Copy", node) if limited is node[0] else limited
    low, high = (
        np.clip(node.get(name, limit, at=at), -LARGEST, LARGEST).item()
        for name, limit, at in (("min", -LARGEST, 1), ("max", LARGEST, 2))
    )
    return activate(node, node[0], "lu_bounded_relu", a=high, b=min(low, high))


def _gelu(node: Node) -> Value:
    if node.get("approximate") == "none":
        return activate(node, node[0], "gelu")
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(y)) / 2 is the logistic of 2y
    factor = scaled(node, activate(node, node[0], "square"), 0.044715 * slope, slope)
    return combine(node, "Mul", node[0], activate(node, combine(node, "Mul", node[0], factor), "logistic"))


def _celu(node: Node) -> Value:
    alpha = node.get("alpha")
    return scaled(node, activate(node, scaled(node, node[0], 1 / alpha), "elu", a=1), alpha)


def _cos(node: Node) -> Value:
    """1 - 2·sin²(x/2), since adding π/2 would round a large x."""
    sine = node.run("SinLayer", src=scaled(node, node[0], 0.5))
    return scaled(node, activate(node, sine, "square"), -2, 1)


def _cosh(node: Node) -> Value:
    halves = (scaled(node, node.run("ExpLayer", src=scaled(node, node[0], sign)), 0.5) for sign in (1, -1))
    return combine(node, "Add", *halves)


def _is_infinite(node: Node) -> Value:
    limits = {"detect_positive": math.inf, "detect_negative": -math.inf}
    found = [
        combine(node, "Equal", node[0], limit if node.get(name) else math.nan)
        for name, limit in limits.items()
    ]
    return combine(node, "Or", *found)


def _shrink(node: Node) -> Value:
    dst = Value.full((), 0, node[0].dtype)
    for order, sign in (("Greater", 1), ("Less", -1)):
        beyond = combine(node, order, node[0], sign * node.get("lambd"))
        dst = where(node, beyond, combine(node, "Sub", node[0], sign * node.get("bias")), dst)
    return dst


def _sign(node: Node) -> Value:
    dst = node[0]
    for order, sign in (("Greater", 1), ("Less", -1)):
        dst = where(node, combine(node, order, dst, 0), Value.full((), sign, dst.dtype), dst)
    return dst


def _gated(gate: Callable[[Node], Value], node: Node) -> Value:
    return combine(node, "Mul", gate(node), node[1])


def _hard_sigmoid(node: Node) -> Value:
    line = scaled(node, node[0], node.get("alpha"), node.get("beta"))
    return activate(node, line, "bounded_relu", a=1)


def where(node: Node, *operands: Value) -> Value:
    return node.run("Select", {}, **dict(zip(("condition", "src0", "src1"), operands, strict=True)))


def _dropout(node: Node) -> list[Value]:
    need(not (node.get("training mode", at=2) and node.get("ratio", 0.5, at=1)), "it is in training mode")
    mask = {"value": 1, "shape": node[0].spec().shape, "dtype": "U8"}
    return [_unary("Copy", node), *[node.run("Fill", mask) for _ in range(1, node.used)]]


def _cast(node: Node) -> Value:
    if (dtype := node.output.dtype) == "BOOL":
        return node.run("LogicalNot", src=combine(node, "Equal", node[0], 0))
    need(NARROWED.get(dtype, dtype) in STORAGE, f"no operator takes {dtype}")
    return node.run("Cast", {"dtype": NARROWED.get(dtype, dtype), **WRAP}, src=node[0])


def _quantize(node: Node) -> Value:
    dst = quantized(node, 0, node.output)
    need(dst.dtype != PER_CHANNEL, "QuantizationLayer has one scale")
    return node.run("QuantizationLayer", {"dtype": dst.dtype}, src=node[0], dst=dst)


def _dequantize(node: Node) -> Value:
    src = quantized(node, 0)
    axis = {"axis": node.axis(1)} if src.scale[1:] else {}
    return node.run("DequantizationLayer", {"dtype": node.output.dtype, **axis}, src=src)


def _range(node: Node) -> Value:
    params = {name: node.get(name, at=at) for at, name in enumerate(("start", "end", "step"))}
    return node.run("Range", params | {"dtype": node.output.spec().dtype})


def _fill(node: Node) -> Value:
    value, dst = node.get("value", Value.full((), 0, "F32")), node.output.spec()
    return node.run("Fill", {"value": float(value.data.item()), "shape": dst.shape, "dtype": dst.dtype})


RULES: dict[str, Rule] = {
    **{op_type: partial(_unary, op) for op_type, op in UNARY.items()},
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(ACTIVATIONS, _activation),
    "Cast": _cast,
    "CastLike": _cast,
    "Ceil": lambda n: n.run("NegLayer", src=n.run("Floor", src=_unary("NegLayer", n))),
    "Celu": _celu,
    "Clip": _clip,
    "ConstantOfShape": _fill,
    "Cos": _cos,
    "Cosh": _cosh,
    "DequantizeLinear": _dequantize,
    "Dropout": _dropout,
    "GeGLU": partial(_gated, _gelu),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "IsInf": _is_infinite,
    "IsNaN": lambda n: n.run("Comparison", {"operation": "not_equal"}, src0=n[0], src1=n[0]),
    "Mean": lambda n: scaled(n, _binary(n, "Sum"), 1 / len(n.operands)),
    "Mish": lambda n: combine(n, "Mul", n[0], activate(n, activate(n, n[0], "soft_relu"), "tanh")),
    "QuantizeLinear": _quantize,
    "Range": _range,
    "Reciprocal": lambda n: combine(n, "Div", Value.full((), 1, n[0].dtype), n[0]),
    "Selu": lambda n: scaled(n, activate(n, n[0], "elu", a=n.get("alpha")), n.get("gamma")),
    "Shrink": _shrink,
    "Sign": _sign,
    "Sinh": lambda n: combine(n, "Mul", activate(n, n[0], "tanh"), _cosh(n)),
    "Softsign": lambda n: combine(n, "Div", n[0], scaled(n, _unary("AbsLayer", n), 1, 1)),
    "SwiGLU": partial(_gated, lambda n: activate(n, n[0], "swish", a=n.get("alpha"))),
    "Tan": lambda n: combine(n, "Div", _unary("SinLayer", n), _cos(n)),
    "ThresholdedRelu": lambda n: where(
        n, combine(n, "Greater", n[0], n.get("alpha")), n[0], Value.full((), 0, n[0].dtype)
    ),
    "Where": lambda n: where(n, *n.operands),
}
