"""A node as a mapping rule sees it, and the calls of operators with which the rule answers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from property_tests.case import MAX_RANK, STORAGE, Case, CaseError, Shape, TensorSpec
from property_tests.operators import SPECS

NARROWED = {"S64": "S32", "U64": "U32", "BOOL": "U8"}

# Carries out a case. Whoever only collects cases gets no data and gives none.
Executor = Callable[[Case, Mapping[str, Any]], Mapping[str, np.ndarray]]


class Unmappable(Exception):
    """Says why no case expresses a node."""


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unmappable(otherwise)


@dataclass(frozen=True, eq=False)
class Value:
    shape: Shape
    dtype: str  # as in cases, one of `NARROWED`, or ONNX's name for a type that cases lack
    data: np.ndarray | None = None
    layout: str = "NCHW"
    scale: tuple[float, ...] = (1.0,)
    offset: int = 0

    @staticmethod
    def full(shape: Shape, number: float, dtype: str) -> "Value":
        return Value(shape, dtype, np.broadcast_to(number, shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Value":
        """Another view of the same elements, as an application would arrange them for the library."""
        moved = move(np.broadcast_to(0, self.shape) if self.data is None else self.data)
        return replace(self, shape=moved.shape, data=None if self.data is None else moved, layout="NCHW")

    def reshaped(self, *shape: int) -> "Value":
        return self.moved(lambda array: array.reshape(shape))

    def transposed(self, *order: int) -> "Value":
        return self.moved(lambda array: array.transpose(order or None))

    def part(self, index: Any) -> "Value":
        return self.moved(lambda array: array[index])

    @staticmethod
    def joined(parts: Sequence["Value"], axis: int) -> "Value":
        shape, arrays = list(parts[0].shape), [part.data for part in parts if part.data is not None]
        shape[axis] = sum(part.shape[axis] for part in parts)
        data = np.concatenate(arrays, axis) if len(arrays) == len(parts) else None
        return replace(parts[0], shape=tuple(shape), data=data)

    def spec(self) -> TensorSpec:
        dtype = NARROWED.get(self.dtype, self.dtype)
        return TensorSpec(self.shape or (1,), dtype, self.layout, scale=self.scale, offset=self.offset)


@dataclass(frozen=True)
class Node:
    name: str
    op_type: str
    opset: int
    attributes: Mapping[str, Any]  # with the defaults of its opset
    inputs: Sequence[Value | None]  # None: left out
    outputs: Sequence[Value | None]  # as ONNX infers them, if it can
    used: int = 1  # outputs, up to the last that the graph reads
    channels_last: bool = False
    execute: Executor = field(default=lambda case, data: {})

    def __getitem__(self, position: int) -> Value:
        if (value := self.optional(position)) is None:
            raise Unmappable(f"input {position} is missing")
        return value

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def operands(self) -> list[Value]:
        return [value for value in self.inputs if value]

    @property
    def output(self) -> Value:
        if not self.outputs or self.outputs[0] is None:
            raise Unmappable("the shape of its output is unknown")
        return self.outputs[0]

    def get(self, name: str, default: Any = None, *, at: int | None = None) -> Any:
        """A setting as plain data: an attribute, or the input that has replaced it in later opsets."""
        if at is None or (value := self.optional(at)) is None:
            return self.attributes.get(name, default)
        if value.data is None:
            raise Unmappable(f"its {name} is computed at run time, or its external file was not read")
        return value.data.tolist()

    def axis(self, default: int = 0) -> int:
        return self.get("axis", default) % max(1, self[0].rank)

    def image(self, value: Value) -> Value:
        """One of ONNX's NCHW tensors in the layout that is being tried."""
        need(3 <= value.rank <= 5, "it has more than three spatial axes, or none")
        value = value.part(np.s_[:, :, None]) if value.rank == 3 else value
        if not self.channels_last:
            return value
        layout = "NHWC" if value.rank == 4 else "NDHWC"
        return replace(value.moved(lambda array: np.moveaxis(array, 1, -1)), layout=layout)

    def run(self, op: str, params: Mapping[str, Any] | None = None, **tensors: Value | None) -> Value:
        return self.run_all(op, params, **tensors)["dst"]

    def run_all(
        self, op: str, params: Mapping[str, Any] | None = None, **tensors: Value | None
    ) -> dict[str, Value]:
        """Calls an operator. A given output lends its type and quantization. Images come back as NCHW."""
        given = {name: value for name, value in tensors.items() if value}
        if self.outputs and (output := self.outputs[0]) and output.dtype[0] == "Q":
            given.setdefault("dst", output)
        case = _case(op, params or {}, given)
        results = self.execute(case, {n: value.data for n, value in given.items() if n in SPECS[op].inputs})
        outputs = {}
        for name in SPECS[op].written(case):
            t = case.tensors[name]
            value = Value(t.shape, t.dtype, results.get(name), scale=t.scale, offset=t.offset)
            is_turned = t.layout != "NCHW" and len(t.shape) > 3
            outputs[name] = value.moved(lambda a: np.moveaxis(a, -1, 1)) if is_turned else value
        return outputs


Rule = Callable[[Node], Value | Sequence[Value]]


def _case(op: str, params: Mapping[str, Any], given: Mapping[str, Value]) -> Case:
    need(op in SPECS, f"there is no {op}")
    spec, tensors = SPECS[op], {name: value.spec() for name, value in given.items()}
    inputs = {name: tensor for name, tensor in tensors.items() if name not in spec.outputs}
    need(all(tensor.size for tensor in tensors.values()), "a tensor is empty")
    for tensor in tensors.values():
        need(tensor.dtype in STORAGE, f"no operator takes {tensor.dtype}")
    need(all(len(t.shape) <= MAX_RANK for t in tensors.values()), f"a tensor has more than {MAX_RANK} axes")
    lead = tensors.get(next(iter(spec.inputs), "dst"))
    if lead and not spec.judges(lead.dtype):
        raise Unmappable(f"{op} takes no {lead.dtype}")
    try:
        described = {name: tensor.to_dict() for name, tensor in inputs.items()}
        case = Case.from_dict({"op": op, "tensors": described, "params": dict(params)})
    except CaseError as error:
        raise Unmappable(f"{op} refuses {error}") from None
    for name, t in tensors.items():
        if name not in inputs and name in case.tensors and case.tensors[name].is_quantized:
            case = case.with_tensor(name, dtype=t.dtype, scale=t.scale, offset=t.offset)
    if flaw := spec.flaw(case):
        raise Unmappable(f"it breaks the rule of {op} on {flaw}")
    return case
