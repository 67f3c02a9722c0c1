"""For a run of a model: what became of each of its layers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from property_tests.case import Case
from reports.findings import Finding
from reports.model import STATUSES, Layer, Network, Omitted
from reports.store import Failure, Store, key_of
from reports.table import FAIL, PASS, Table


def judge_layers(
    stores: Sequence[Store], table: Table, faults: Sequence[Finding], drifting: Mapping[tuple[str, int], str]
) -> Network | None:
    """`drifting` has the finding of each device and table position that stands out."""
    if not (notes := list(filter(None, (store.note("model") for store in stores)))):
        return None
    network = _merged(notes)
    seen: dict[tuple[str, int], str] = {}
    blamed: dict[int, set[str]] = defaultdict(set)
    for device, results in table.results.items():
        for position, verdict in zip(results.case.tolist(), results.rows["verdict"].tolist(), strict=True):
            key, status = int(table.keys[position]), {PASS: "pass", FAIL: "fail"}.get(verdict, "unsupported")
            if finding := drifting.get((device, position)):
                status = "drift"
                blamed[key].add(finding)
            seen[device, key] = status
    for store in stores:
        for failure in store.failures():
            case = store.case(failure.number)
            blamed[key_of(case)].update(_explanations(failure, case, faults))
    for layer in network.layers:
        for device in table.results:
            statuses = (seen.get((device, key), "not_run") for key in layer.cases)
            layer.devices[device] = min(statuses, key=STATUSES.index)
        layer.status = min(layer.devices.values(), key=STATUSES.index, default="not_run")
        layer.findings = sorted({finding for key in layer.cases for finding in blamed[key]})
    network.layers.sort(key=lambda layer: STATUSES.index(layer.status))
    return network


def _merged(notes: Sequence[Mapping[str, Any]]) -> Network:
    """Of one run or several. A layer that they share has the cases of all."""
    layers: dict[tuple[str, ...], Layer] = {}
    for layer in (Layer(**data) for note in notes for data in note["layers"]):
        first = layers.setdefault((layer.op_type, layer.description, *layer.nodes), layer)
        first.cases = list(dict.fromkeys(first.cases + layer.cases))
    unmapped, too_large = (
        list({str(data): Omitted(**data) for note in notes for data in note[name]}.values())
        for name in ("unmapped", "too_large")
    )
    left_out = [Omitted(**data) for data in notes[0]["left_out"] if all(data in n["left_out"] for n in notes)]
    dims = {name: length for note in notes for name, length in note["dims"].items()}
    return Network(dims, list(layers.values()), unmapped, too_large, left_out)


def _explanations(failure: Failure, case: Case, faults: Sequence[Finding]) -> list[str]:
    """The findings whose region holds the failure, or else those that it may be part of."""
    symptom = failure.fault.symptom
    alike = [f for f in faults if f.symptom == symptom and failure.device in f.devices and case.op in f.ops]
    return [f.id for f in [f for f in alike if f.covers(symptom, case, failure.method)] or alike]
