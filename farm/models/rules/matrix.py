"""Matrix products."""

from dataclasses import replace

import numpy as np

from farm.models.node import Node, Rule, Value
from farm.models.rules.pointwise import quantized


def _gemm(node: Node) -> Value:
    a, b = (node[n].transposed() if node.get(name) else node[n] for n, name in enumerate(("transA", "transB")))
    c, scalars = node.optional(2), {name: node.get(name) for name in ("alpha", "beta")}
    rows, columns = a.shape[0], b.shape[1]
    is_row = c is None or (c.size == columns and c.shape[-1:] == (columns,))
    if is_row and set(scalars.values()) == {1} and (node.get("transB") or a.dtype[0] == "Q"):
        weights = b.transposed()
        return node.run("FullyConnectedLayer", src=a, weights=weights, biases=c and c.reshaped(columns))
    if c and not is_row:
        c = c.moved(lambda array: np.broadcast_to(array, (rows, columns)))
    return node.run("GEMM", scalars, a=a, b=b, c=c)


RULES: dict[str, Rule] = {"Gemm": _gemm}
