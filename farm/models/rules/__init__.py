"""The mapping: for each ONNX operator, a rule that expresses a node by calls of our operators."""

from dataclasses import replace

from farm.models.node import NARROWED, Node, Rule, Unmappable, Value, need
from farm.models.rules import (
    indexing,
    matrix,
    movement,
    pointwise,
    recurrent,
    reductions,
    resampling,
    windows,
)

RULES: dict[str, Rule] = {
    op_type: rule
    for module in (indexing, matrix, movement, pointwise, recurrent, reductions, resampling, windows)
    for op_type, rule in module.RULES.items()
}


def translate(node: Node) -> list[Value]:
    """Makes the node's calls, and gives its outputs in ONNX's shapes. Raises `Unmappable`."""
    need(node.op_type in RULES, "no operator does this")
    need(all(value.size for value in node.outputs if value), "a tensor is empty")
    try:
        answer = RULES[node.op_type](node)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise Unmappable(f"its attributes or shapes are ill-formed ({error})") from error
    results = [answer] if isinstance(answer, Value) else list(answer)
    need(len(results) >= node.used, f"nothing gives its output {len(results)}")
    return [_as_inferred(*pair) for pair in zip(results, node.outputs, strict=False)]


def _as_inferred(result: Value, inferred: Value | None) -> Value:
    if inferred is None:
        return result
    lengths = [[length for length in value.shape if length != 1] for value in (result, inferred)]
    need(lengths[0] == lengths[1], "the operator gives another shape")
    is_same_type = result.dtype in (inferred.dtype, NARROWED.get(inferred.dtype))
    need(is_same_type or result.dtype[0] == "Q", f"the operator gives no {inferred.dtype}")
    data = result.reshaped(*inferred.shape).data
    return replace(inferred, data=data != 0 if inferred.dtype == "BOOL" and data is not None else data)
