"""How much of the space of cases a device has really run."""

from collections.abc import Iterable, Mapping

import numpy as np

from property_tests.case import Case
from property_tests.operators import SPECS
from reports.model import Coverage

Legend = Mapping[str, Mapping[str, list[str]]]  # by family and knob, the names of the classes


def classes_of(case: Case) -> bytes:
    """For each knob, 1 + the position of its class; nothing for an ill-formed case."""
    spec = SPECS[case.op]
    settings = spec.settings_of(case)
    if settings["broken"] != "none":
        return b""
    return bytes(
        1 + max(0, knob.classify(settings[name])) for name, knob in spec.knobs.items() if knob.covered
    )


def legend(ops: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    """Stored with the run, so that its classes can be read after the knobs have changed."""
    specs = {SPECS[op].name: SPECS[op] for op in ops}
    return {
        family: {n: list(k.classes) for n, k in spec.knobs.items() if k.covered}
        for family, spec in specs.items()
    }


def measure(names: Legend, classes: Mapping[str, np.ndarray]) -> Coverage:
    """`classes` holds, by family, what `classes_of` gave for each case that ran."""
    coverage = Coverage()
    for family, knobs in names.items():
        sizes = np.array([len(labels) for labels in knobs.values()])
        rows = np.frombuffer(classes[family].tobytes(), np.uint8).reshape(-1, classes[family].itemsize)
        columns = np.minimum(rows[:, : len(sizes)], sizes) - 1 + (np.cumsum(sizes) - sizes)
        met = np.zeros((sizes.sum(), sizes.sum()), bool)
        for start in range(0, len(columns), 4096):
            present = np.zeros((len(columns[start : start + 4096]), sizes.sum()), np.float32)
            np.put_along_axis(present, columns[start : start + 4096], 1, axis=1)
            met |= present.T @ present > 0
        coverage.pairs_reached += int(np.triu(met, 1).sum())
        coverage.pairs_possible += int(sizes.sum() ** 2 - (sizes**2).sum()) // 2
        labels = [f"{family}: {knob} = {label}" for knob, labels in knobs.items() for label in labels]
        coverage.unreached += [label for label, seen in zip(labels, met.diagonal(), strict=True) if not seen]
    return coverage
