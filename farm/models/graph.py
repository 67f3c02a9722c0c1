"""Reads an ONNX model and walks its graph, working out shapes and constants on the way."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import TensorProto, helper, numpy_helper

from farm.errors import UsageError
from farm.models.node import Node, Unmappable, Value, need
from farm.models.rules import RULES

MAX_CONSTANT = 2**16  # elements; a larger tensor is a weight, whose values are not needed
MAX_ELEMENTS = 2**48
_SHORT_NAMES = {"FLOAT": "F32", "FLOAT16": "F16", "BFLOAT16": "BF16"} | {
    f"{long}{bits}": f"{short}{bits}"
    for long, short in (("INT", "S"), ("UINT", "U"))
    for bits in (8, 16, 32, 64)
}
DTYPES = {number: _SHORT_NAMES.get(name, name) for name, number in TensorProto.DataType.items()}
_NUMBERS = {name: number for number, name in DTYPES.items()}
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "If", "Loop", "Scan", "Sequence")


def read_model(path: Path) -> onnx.ModelProto:
    """Without the weights, if they are kept in other files."""
    try:
        need(content := path.read_bytes(), "the file is empty")
        model = onnx.load_model_from_string(content)
        need(model.HasField("graph"), "not an ONNX model, or a truncated one: it has no graph")
        need(model.opset_import, "not an ONNX model, or a truncated one: it names no operator set")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except DecodeError:
        raise UsageError(f"{path}: not an ONNX model, or a truncated one") from None
    except Unmappable as error:
        raise UsageError(f"{path}: {error}") from None
    constants = (attribute.t for node in model.graph.node for attribute in node.attribute)
    for tensor in filter(_is_external, (*model.graph.initializer, *constants)):
        with suppress(
            OSError, LookupError, RuntimeError, TypeError, ValueError
        ):  # a node that needs it says so
            _fetch_if_small(tensor, path.parent.resolve())
    with suppress(Exception):  # calls that cannot be inlined are listed as unmapped
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    return model


def _fetch_if_small(tensor: TensorProto, folder: Path) -> None:
    """Shapes and scales may be external too. The model names their file, so it must lie in `folder`."""
    place = {entry.key: entry.value for entry in tensor.external_data}
    file, count = (folder / place["location"]).resolve(), math.prod(tensor.dims)
    if 0 <= count <= MAX_CONSTANT and file.is_relative_to(folder) and file.is_file():
        with file.open("rb") as stream:
            stream.seek(int(place.get("offset", 0)))
            tensor.raw_data = stream.read(count * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)
        tensor.data_location = TensorProto.DEFAULT


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")


class Graph:
    def __init__(self, model: onnx.ModelProto, dims: Mapping[str, int]) -> None:
        self._model, graph = model, model.graph
        self._opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
        self._read = {name for node in graph.node for name in node.input} | {o.name for o in graph.output}
        self._declared = {info.name: info for info in (*graph.value_info, *graph.output)}
        self.values = {tensor.name: _stored(tensor) for tensor in graph.initializer}
        self.values |= {s.values.name: _value(s.dims, s.values.data_type) for s in graph.sparse_initializer}
        self.constants = set(self.values)
        self.dims: dict[str, int] = {}  # the symbolic lengths of the inputs
        for info in graph.input:
            if info.name not in self.constants:
                for axis, dim in enumerate(info.type.tensor_type.shape.dim):
                    if not dim.HasField("dim_value") or dim.dim_value < 0:
                        dim.dim_param = name = text(dim.dim_param) or f"{text(info.name)}:{axis}"
                        self.dims[name] = dims.get(name, 1)
                self.values[info.name] = self._typed(info.type)

    def steps(self) -> Iterator[onnx.NodeProto]:
        """The nodes in order, but for those that only prepare constants."""
        return self._walk(self._model.graph.node)

    def _walk(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for proto in nodes:
            self.values |= self._infer(proto)
            if self._fold(proto):
                continue
            if proto.op_type not in RULES and (body := self._definition(proto)):
                self._read.update(name for inner in body for name in inner.input)
                yield from self._walk(body)
            else:
                yield proto

    def _definition(self, proto: onnx.NodeProto) -> list[onnx.NodeProto]:
        """The simpler nodes by which ONNX defines this one, if it does. They take its name."""
        with suppress(Exception):  # of many kinds, for a node that is unknown or ill-formed
            inputs = [helper.make_value_info(name, _type(self.values[name])) for name in proto.input if name]
            alone = helper.make_model(
                helper.make_graph([proto], "node", inputs, []), opset_imports=self._model.opset_import
            )
            inlined = onnx.inliner.inline_selected_functions(
                alone, [(proto.domain, proto.op_type)], inline_schema_functions=True
            )
            outside, body = {"", *proto.input, *proto.output}, list(inlined.graph.node)
            for inner in body:
                inner.name = name_of(proto)
                for names in (inner.input, inner.output):
                    names[:] = [name if name in outside else f"{proto.output}/{name}" for name in names]
            return body if all(inner.op_type != proto.op_type for inner in body) else []
        return []

    def node(self, proto: onnx.NodeProto) -> Node:
        need(not _domain(proto.domain), f"its domain is {text(proto.domain)}")
        need(schema := self._schema(proto), "ONNX knows no such operator")
        need(
            all(self.values.get(name) for name in proto.input if name),
            "an input is no tensor, or its shape is unknown",
        )
        defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
        return Node(
            name_of(proto),
            proto.op_type,
            self._opsets[""],
            {a.name: _plain(a) for a in (*defaults, *proto.attribute)},
            [self.values[name] if name else None for name in proto.input],
            [self.values.get(name) for name in proto.output],
            max((n + 1 for n, name in enumerate(proto.output) if name and name in self._read), default=1),
        )

    def record(self, proto: onnx.NodeProto, results: Sequence[Value]) -> None:
        """What a node's mapping gave, which may know a shape that ONNX could not infer."""
        self.values |= dict(zip(proto.output, results, strict=False))

    def _schema(self, proto: onnx.NodeProto) -> Any:
        domain = _domain(proto.domain)
        with suppress(onnx.defs.SchemaError, KeyError, TypeError):
            return onnx.defs.get_schema(proto.op_type, self._opsets[domain], domain)
        return None

    def _typed(self, described: onnx.TypeProto) -> Value | None:
        tensor = described.tensor_type
        lengths = [
            dim.dim_value if dim.HasField("dim_value") else self.dims.get(dim.dim_param, -1)
            for dim in tensor.shape.dim
        ]
        return _value(lengths, tensor.elem_type) if tensor.HasField("shape") else None

    def _infer(self, proto: onnx.NodeProto) -> dict[str, Value | None]:
        """By ONNX's shape inference, or else as the model declares them."""
        inputs, inferred = {name: v for name in proto.input if (v := self.values.get(name))}, {}
        with suppress(Exception):  # of many kinds, for a node that is unknown or ill-formed
            inferred = onnx.shape_inference.infer_node_outputs(
                self._schema(proto),
                proto,
                {n: _type(v) for n, v in inputs.items()},
                {n: numpy_helper.from_array(v.data) for n, v in inputs.items() if v.data is not None},
                opset_imports=list(self._model.opset_import),
            )
        declared = {name: self._declared[name].type for name in proto.output if name in self._declared}
        return {
            name: next(filter(None, (self._typed(d[name]) for d in (inferred, declared) if name in d)), None)
            for name in filter(None, proto.output)
        }

    def _fold(self, proto: onnx.NodeProto) -> bool:
        inputs = {name: self.values.get(name) for name in proto.input if name}
        reads_no_element = proto.op_type in ("Shape", "Size", "CastLike") and all(inputs.values())
        read = list(inputs)[: proto.op_type == "CastLike"] if reads_no_element else inputs
        if text(proto.op_type).startswith(_NEVER_FOLDED) or not self.constants.issuperset(read):
            return False
        if not self._schema(proto):
            return False
        self.constants.update(proto.output)
        outputs = [self.values.get(name) for name in proto.output]
        if (
            all(value and value.size <= MAX_CONSTANT for value in outputs)
            and all((value := inputs[name]) and value.data is not None for name in read)
            and not any(
                _is_external(a.t) or a.HasField("sparse_tensor") or a.HasField("g") for a in proto.attribute
            )
        ):
            with suppress(Exception):  # a node that needs these values then says so
                for name, value, data in zip(
                    proto.output, outputs, self._evaluate(proto, inputs), strict=True
                ):
                    self.values[name] = value and replace(value, data=np.asarray(data).reshape(value.shape))
        return proto.op_type != "DequantizeLinear"  # its scales are those of the layer that reads it

    def _evaluate(self, proto: onnx.NodeProto, inputs: Mapping[str, Any]) -> Any:
        from onnx.reference import ReferenceEvaluator

        def array(value: Value) -> np.ndarray:
            blank = np.zeros((), helper.tensor_dtype_to_np_dtype(_NUMBERS[value.dtype]))
            return np.broadcast_to(blank, value.shape) if value.data is None else value.data

        with np.errstate(all="ignore"):
            evaluator = ReferenceEvaluator(proto, opsets=self._opsets)
            return evaluator.run(None, {name: array(value) for name, value in inputs.items()})


def name_of(proto: onnx.NodeProto) -> str:
    return text(proto.name or next(iter(proto.output), "") or proto.op_type)


def _type(value: Any) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(_NUMBERS[value.dtype], value.shape)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def _value(shape: Sequence[int], elem_type: int) -> Value | None:
    is_sound = min(shape, default=0) >= 0 and math.prod(shape) <= MAX_ELEMENTS and elem_type in DTYPES
    return Value(tuple(shape), DTYPES[elem_type]) if is_sound else None


def _stored(tensor: TensorProto) -> Value | None:
    value = _value(tensor.dims, tensor.data_type)
    if value and value.size <= MAX_CONSTANT and not _is_external(tensor):
        with suppress(ValueError, TypeError):  # its data is cut short
            return replace(value, data=numpy_helper.to_array(tensor))
    return value


def _plain(attribute: onnx.AttributeProto) -> Any:
    value: Any = None if attribute.ref_attr_name else helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return _stored(value)
    if attribute.type == attribute.STRINGS:
        return [text(item) for item in value]
    return text(value) if isinstance(value, bytes) else value
