"""The distinct layers of a model, and the cases that check them."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from farm.errors import UsageError
from farm.models.node import Node, Unmappable, Value, need
from farm.models.rules import translate
from farm.models.rules.pointwise import quantized
from property_tests.case import Case, CaseError
from property_tests.operators import SPECS
from property_tests.schema import check_runnable, unknown
from reports.model import Layer, Network, Omitted
from reports.render.wording import printable, some
from reports.store import key_of

FILLS = ("exact", "uniform")
QUANTIZED_FILLS = (*FILLS, "small")  # under real scales, the other two give zeros and saturate


def read_layers(
    path: Path, dims: Mapping[str, int], ops: Container[str], seed: int
) -> tuple[Network, list[Case]]:
    """Only cases of `ops` are kept."""
    if not find_spec("onnx"):
        raise UsageError("--model needs the onnx package: pip install 'conformance-farm[onnx]'")
    from farm.models.graph import Graph, read_model

    graph = Graph(read_model(path), dims)
    for name in dims.keys() - graph.dims.keys():
        why = unknown(name, graph.dims) if graph.dims else f"{path} has no symbolic length"
        raise UsageError(printable(f"--dim: {why}"))
    layers: dict[tuple[str, tuple[Case, ...]], list[str]] = defaultdict(list)
    omitted = unmapped, too_large, left_out = [
        defaultdict[tuple[str, str], list[str]](list) for _ in range(3)
    ]
    for name, op_type, mapped in _map(graph):
        if isinstance(mapped, Unmappable):
            unmapped[op_type, str(mapped)].append(name)
        elif wanted := tuple(case for case in mapped if case.op in ops):
            try:
                for case in wanted:
                    check_runnable(case)
                layers[op_type, wanted].append(name)
            except CaseError as error:
                too_large[op_type, str(error).removeprefix("tensors: ")].append(name)
        else:
            left_out[op_type, "it needs none of the chosen operators"].append(name)

    network, cases = Network(graph.dims, [], *map(_listed, omitted)), dict[int, Case]()
    for (op_type, blanks), names in layers.items():
        own = {key_of(case): case for blank in blanks for case in _filled(blank, seed)}
        network.layers.append(Layer(_once(names), op_type, _describe(blanks[0]), list(own)))
        cases |= own
    if not cases:
        reasons = [f"{o.op_type} {some(o.nodes)}: {o.reason}" for o in network.unmapped + network.too_large]
        lines = [f"{path}: no node maps to a case of the chosen operators", *reasons[:20]]
        raise UsageError("\n  ".join(map(printable, lines)))
    return network, list(cases.values())


def _map(graph: Any) -> Iterator[tuple[str, str, list[Case] | Unmappable]]:
    """Each node, and once more in 8 bits if it stands between DequantizeLinear and QuantizeLinear."""
    from farm.models.graph import name_of, text

    integers: dict[str, Value] = {}  # what each dequantized tensor was made from
    fusable: dict[str, Node] = {}  # by output, with their inputs in 8 bits
    for proto in graph.steps():
        try:
            node = graph.node(proto)
            if node.op_type == "DequantizeLinear":
                integers[proto.output[0]] = quantized(node, 0)
            elif proto.input and proto.input[0] in integers:
                inputs = [
                    integers.get(name, value) for name, value in zip(proto.input, node.inputs, strict=True)
                ]
                fusable[proto.output[0]] = replace(node, inputs=inputs)
            cases, results = _cases(node)
            graph.record(proto, results)
            yield node.name, node.op_type, cases
            if node.op_type == "QuantizeLinear" and (inner := fusable.get(proto.input[0])):
                yield from _fused(inner, node)
        except Unmappable as reason:
            if not graph.constants.issuperset(proto.output or [""]):
                yield name_of(proto), text(proto.op_type), reason


def _fused(inner: Node, quantize: Node) -> Iterator[tuple[str, str, list[Case] | Unmappable]]:
    try:
        cases, _ = _cases(replace(inner, outputs=[quantized(quantize, 0, quantize.output)]))
        need(SPECS[cases[0].op].lead(cases[0]).is_quantized, "it is mapped in floats only")
        yield inner.name, inner.op_type, cases
    except Unmappable as reason:
        yield inner.name, inner.op_type, Unmappable(f"in 8 bits, {reason}")


def _cases(node: Node) -> tuple[list[Case], list[Value]]:
    cases: dict[Case, None] = {}

    def collect(case: Case, data: Mapping[str, Any]) -> dict[str, Any]:
        cases[case] = None
        return {}

    for channels_last in (False, True):
        results = translate(replace(node, channels_last=channels_last, execute=collect))
    return list(cases), results


def _filled(case: Case, seed: int) -> list[Case]:
    fills = QUANTIZED_FILLS if SPECS[case.op].lead(case).is_quantized else FILLS
    return [replace(case, fill=fill, seed=seed) for fill in fills]


def _describe(case: Case) -> str:
    spec = SPECS[case.op]
    shapes = [f"{name} {list(t.shape)}" for name, t in case.tensors.items() if name not in spec.optional]
    return f"{case.op} in {spec.lead(case).dtype}: {some(shapes, 4)}"


def _once(names: list[str]) -> list[str]:
    """The steps of a node's definition all bear its name."""
    return list(dict.fromkeys(names))


def _listed(nodes: Mapping[tuple[str, str], list[str]]) -> list[Omitted]:
    return [Omitted(_once(names), op_type, reason) for (op_type, reason), names in nodes.items()]
