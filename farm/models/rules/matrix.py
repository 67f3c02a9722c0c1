"""Matrix products and the Fourier transform."""

from dataclasses import replace

import numpy as np

from farm.models.node import Node, Rule, Value, need
from farm.models.rules.movement import sliced
from farm.models.rules.pointwise import QUANTIZED, combine, quantized
from property_tests.case import MAX_ELEMENTS


def _gemm(node: Node) -> Value:
    need(node[0].size, "a tensor is empty")
    a, b, c = node[0], node[1].transposed() if node.get("transB") else node[1], node.optional(2)
    a = a.moved(lambda array: array.swapaxes(-1, -2)) if node.get("transA") and a.rank > 1 else a
    scalars, shape = {name: node.get(name) for name in ("alpha", "beta")}, (*a.shape[:-1], b.shape[1])
    a, is_row = a.reshaped(-1, a.shape[-1]), c is None or (c.size,) == c.shape[-1:] == shape[-1:]
    if is_row and set(scalars.values()) == {1} and (node.get("transB") or a.dtype[0] == "Q"):
        dst = node.run("FullyConnectedLayer", src=a, weights=b.transposed(), biases=c and c.reshaped(-1))
        return dst.reshaped(*shape)
    if c and not is_row:
        c = c.moved(lambda array: np.broadcast_to(array, shape))
    return node.run("GEMM", scalars, a=a, b=b, c=c and c.reshaped(-1, shape[-1])).reshaped(*shape)


def _matmul(node: Node) -> Value:
    lhs, rhs = node[0], node[1]
    if len(rhs.scale) > 1:  # MatMul has one scale
        return _gemm(replace(node, attributes={"alpha": 1, "beta": 1}))
    lhs = lhs.reshaped(1, -1) if lhs.rank == 1 else lhs
    return node.run("MatMul", lhs=lhs, rhs=rhs.reshaped(-1, 1) if rhs.rank == 1 else rhs)


def _linear_matmul(node: Node) -> Value:
    inputs = [quantized(node, 0), quantized(node, 3)]
    return _matmul(replace(node, inputs=inputs, outputs=[quantized(node, 5, node.output)]))


def _integer_matmul(node: Node) -> Value:
    def operand(position: int) -> Value:
        offset, *others = set(np.ravel(node.get("zero point", 0, at=position + 2)).tolist())
        need(not others, "it has a zero point for each row or column")
        return replace(node[position], dtype=QUANTIZED[node[position].dtype], offset=offset)

    return node.run("GEMMLowpMatrixMultiplyCore", a=operand(0), b=operand(1))


def _fourier(node: Node) -> Value:
    src, is_real = node[0], node[0].shape[-1] == 1
    axis = node.get("axis", -2, at=2) % src.rank
    need(node.get("length", src.shape[axis], at=1) == src.shape[axis], "it pads or cuts the signal")
    need(is_real or not node.get("onesided"), "it is given half of a spectrum")
    params = {"axis": axis, "real_src": is_real, "direction": "inverse" if node.get("inverse") else "forward"}
    dst = node.run("FFT1D", params, src=src.reshaped(*src.shape[:-1]) if is_real else src)
    return sliced(node, dst, {axis: slice(src.shape[axis] // 2 + 1)}) if node.get("onesided") else dst


def _short_time_fourier(node: Node) -> Value:
    batch, frames, bins, _ = node.output.shape
    window, is_real = node.optional(2), node[0].shape[-1] == 1
    length = window.size if window else node.get("frame length", at=3)
    need(frames * length <= MAX_ELEMENTS, "its output is too large")
    places = np.arange(frames)[:, None] * node.get("frame step", at=1) + np.arange(length)
    src = node.run("Gather", {"axis": 1}, src=node[0], indices=Value(places.shape, "S32", places))
    src = combine(node, "Mul", src, window and window.reshaped(-1, 1))
    src = src.reshaped(batch, frames, length) if is_real else src
    return sliced(node, node.run("FFT1D", {"axis": 2, "real_src": is_real}, src=src), {2: slice(bins)})


RULES: dict[str, Rule] = {
    "DFT": _fourier,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "MatMulInteger": _integer_matmul,
    "QLinearMatMul": _linear_matmul,
    "STFT": _short_time_fourier,
}
