"""Picks, from a run, a few cases that show the breadth of what each device accepts."""

from collections import defaultdict

import numpy as np

from reports.baseline import Accepted
from reports.table import PASS, Table

CASES_AN_OPERATOR = 10
CANDIDATES = 1000


def accepted_cases(table: Table) -> list[Accepted]:
    devices_by_choice = defaultdict(list)
    for device, results in table.results.items():
        passed = results.case[results.rows["verdict"] == PASS]
        for op in sorted({stratum.op for stratum in table.strata}):
            candidates = passed[table.of_ops([op], passed)][:CANDIDATES]
            if len(candidates):
                devices_by_choice[tuple(candidates[_broadest(table.classes[candidates])].tolist())].append(
                    device
                )
    return [
        Accepted(devices=devices, cases=[table.case(position) for position in choice])
        for choice, devices in devices_by_choice.items()
    ]


def _broadest(classes: np.ndarray) -> list[int]:
    """Greedily, the cases that add the most parameter classes."""
    rows = np.frombuffer(classes.tobytes(), np.uint8).reshape(len(classes), -1)
    unseen = rows > 0
    chosen: list[int] = []
    while len(chosen) < CASES_AN_OPERATOR and unseen.any():
        chosen.append(int(unseen.sum(axis=1).argmax()))
        unseen &= rows != rows[chosen[-1]]
    return chosen
