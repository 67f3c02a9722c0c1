"""Convolution and pooling. One-dimensional nodes become images of one row."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from farm.models.node import Node, Rule, Value, need
from farm.models.rules.pointwise import combine, quantized, scaled


def _geometry(node: Node, kernel: Sequence[int]) -> dict[str, Any]:
    count = len(kernel)
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = node.get("pads") or [0] * 2 * count
    sides = list(zip(pads[:count], pads[count:], strict=True))
    if (mode := node.get("auto_pad", "")).startswith("SAME"):
        for axis, length in enumerate(node[0].shape[2:]):
            reach = (length - 1) // strides[axis] * strides[axis] + dilations[axis] * (kernel[axis] - 1) + 1
            sides[axis] = _halves(max(0, reach - length), mode)
    row = int(count == 1)
    return {
        "stride": [1] * row + strides,
        "dilation": [1] * row + dilations,
        "pad": [0, 0] * row + [side for pair in sides for side in pair],
    }


def _halves(total: int, mode: str) -> tuple[int, int]:
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return before, total - before


def _convolution(node: Node) -> Value:
    src, weights, groups = node[0], node[1], node.get("group")
    params = _geometry(node, weights.shape[2:]) | {"groups": groups}
    if src.rank == 5:
        need(params.pop("groups") == 1, "Conv3D has no groups")
        src, weights = replace(node, channels_last=True).image(src), weights.transposed(2, 3, 4, 1, 0)
        weights = replace(weights, layout=src.layout)
        return node.run("Conv3D", params, src=src, weights=weights, biases=node.optional(2))
    tensors = {"src": node.image(src), "weights": node.image(weights), "biases": node.optional(2)}
    dst = node.run("ConvolutionLayer", params, **tensors)
    if groups == src.shape[1] > 1:  # an application may call either
        params["depth_multiplier"] = weights.shape[0] // params.pop("groups")
        tensors["weights"] = node.image(weights.moved(lambda array: array.swapaxes(0, 1)))
        return node.run("DepthwiseConvolutionLayer", params, **tensors)
    return dst


def _linear_convolution(node: Node) -> Value:
    inputs = [quantized(node, 0), quantized(node, 3), node.optional(8)]
    return _convolution(replace(node, inputs=inputs, outputs=[quantized(node, 5, node.output)]))


def _deconvolution(node: Node) -> Value:
    """Dilation, and an output that reaches past the last tap, become zeros in the weights."""
    need(node[0].rank < 5, "deconvolution has two spatial axes")
    src, weights, dst = (
        v.part(np.s_[:, :, None]) if v.rank == 3 else v for v in (node[0], node[1], node.output)
    )
    geometry, crops = _geometry(node, node[1].shape[2:]), list[int]()
    for axis, added in enumerate([0, 0, *node.get("output_padding", [])][-2:]):
        reach = geometry["dilation"][axis] * (weights.shape[2 + axis] - 1) + 1
        total = geometry["stride"][axis] * (src.shape[2 + axis] - 1) + reach - dst.shape[2 + axis]
        is_implied = node.get("output_shape") or node.get("auto_pad").startswith("SAME")
        before = _halves(total + added, node.get("auto_pad"))[0] if is_implied else geometry["pad"][2 * axis]
        crops += [before, total - before]
    if min(crops) < 0 or max(geometry["dilation"]) > 1:
        spread = {"stride": geometry["dilation"], "pad": [max(0, -crop) for crop in crops]}
        weights = replace(node, outputs=[]).run("DeconvolutionLayerUpsample", spread, src=node.image(weights))
    params, parts = {"stride": geometry["stride"], "pad": [max(0, crop) for crop in crops]}, []
    depth, filters, biases = src.shape[1] // node.get("group"), weights.shape[1], node.optional(2)
    for group in range(node.get("group")):
        channels = slice(group * depth, (group + 1) * depth)
        tensors = {
            "src": node.image(src.part(np.s_[:, channels])),
            "weights": node.image(weights.part(channels).transposed(1, 0, 2, 3)),
            "biases": biases and biases.part(slice(group * filters, (group + 1) * filters)),
        }
        parts.append(node.run("DeconvolutionLayer", params, **tensors))
    return Value.joined(parts, 1)


def _pool(pool_type: str, node: Node) -> list[Value]:
    src, kernel = node[0], node.get("kernel_shape") or list(node[0].shape[2:])
    params = _geometry(node, kernel) | {
        "pool_size": [1] * (len(kernel) == 1) + kernel,
        "pool_type": pool_type,
    }
    need(set(params.pop("dilation")) == {1}, "pooling has no dilation")
    params["exclude_padding"] = "AveragePool" in node.op_type and not node.get("count_include_pad")
    if node.get("ceil_mode") and node.output.size > _rounded_down(src, params):
        params["rounding"] = "ceil"  # ONNX drops a last window that starts in the padding
    if node.used > 1:
        need(src.shape[0] == 1 and not node.get("storage_order"), "its indices count in another order")
        both = node.run_all("PoolingLayer", params | {"with_indices": True}, src=_indexed(node, src))
        return [both["dst"], replace(both["indices"], dtype="S32")]
    src = replace(src, dtype={"U8": "QASYMM8", "S8": "QASYMM8_SIGNED"}.get(src.dtype, src.dtype))
    dst = node.run("Pooling3dLayer" if src.rank == 5 else "PoolingLayer", params, src=node.image(src))
    return [scaled(node, dst, math.sqrt(math.prod(kernel))) if pool_type == "l2" else dst]


def _norm_pool(node: Node) -> list[Value]:
    if (p := node.get("p")) == 2:
        return _pool("l2", node)
    powers = combine(node, "Pow", node.run("AbsLayer", src=node[0]), p)
    (mean,) = _pool("avg", replace(node, inputs=[powers]))
    count = math.prod(node.get("kernel_shape") or powers.shape[2:])
    return [combine(node, "Pow", scaled(node, mean, count), 1 / p)]


def _rounded_down(src: Value, params: dict[str, Any]) -> int:
    """The size of a pooling's output."""
    pad, lengths = params["pad"], (1, *src.shape[2:])[-len(params["stride"]) :]
    return math.prod(src.shape[:2]) * math.prod(
        (length + pad[2 * axis] + pad[2 * axis + 1] - params["pool_size"][axis]) // params["stride"][axis] + 1
        for axis, length in enumerate(lengths)
    )


def _indexed(node: Node, value: Value) -> Value:
    """Indices count through the layout, so ONNX's hold in NCHW alone."""
    need(value.rank < 5, "only two-dimensional pooling has indices")
    return replace(node, channels_last=False).image(value)


def _unpool(node: Node) -> Value:
    kernel = node.get("kernel_shape")
    need(node[0].shape[0] == 1, "its indices count in another order")
    need(not node.optional(2), "MaxUnpoolingLayer takes no output shape")
    params = _geometry(node, kernel) | {"pool_size": [1] * (len(kernel) == 1) + kernel}
    del params["dilation"]
    src, indices = _indexed(node, node[0]), _indexed(node, replace(node[1], dtype="U32"))
    return node.run("MaxUnpoolingLayer", params, src=src, indices=indices)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), partial(_pool, "avg")),
    **dict.fromkeys(("LpPool", "GlobalLpPool"), _norm_pool),
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), partial(_pool, "max")),
    "Conv": _convolution,
    "ConvTranspose": _deconvolution,
    "MaxUnpool": _unpool,
    "QLinearConv": _linear_convolution,
}
