"""The results of one or more runs as arrays. A case that several runs share is one case."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from property_tests.case import Case
from property_tests.outcome import Verdict
from reports.store import VERDICTS, Store

PASS, REJECTED, UNSUPPORTED, FAIL = map(VERDICTS.index, Verdict)


class Stratum(NamedTuple):
    op: str
    dtype: str
    aspect: str


@dataclass(frozen=True)
class Results:
    """Of one device, by ascending case."""

    case: np.ndarray  # positions in the table
    rows: np.ndarray  # of store.RESULT_ROW; `method` is a position in `Table.methods`


class Table:
    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = stores
        strata: dict[str, int] = {}
        methods: dict[str, int] = {}
        cases, results = [], []
        for store in stores:
            labels = store.labels()
            by_device = {device: store.results(device) for device in store.devices()}
            for rows in by_device.values():
                rows["method"] = _renumber(rows["method"], labels, methods)
            cases.append(store.cases(max(map(len, by_device.values()), default=0)))
            cases[-1]["stratum"] = _renumber(cases[-1]["stratum"], labels, strata)
            results.append(by_device)
        self.strata = [Stratum(*text.split()) for text in strata]
        self.methods = list(methods)

        self._starts = np.cumsum([0, *map(len, cases)])
        keys = np.concatenate([_with_occurrence(rows["digest"]) for rows in cases])
        _, self._origin, position = np.unique(keys, return_index=True, return_inverse=True)
        everything = np.concatenate(cases)
        self.keys = everything["digest"][self._origin]
        self.stratum, self.classes = everything["stratum"][self._origin], everything["classes"][self._origin]

        self.results: dict[str, Results] = {}
        for device in sorted({device for by_device in results for device in by_device}):
            parts = [
                (start, r[device]) for start, r in zip(self._starts, results, strict=False) if device in r
            ]
            where = np.concatenate([position[start : start + len(rows)] for start, rows in parts])
            rows = np.concatenate([rows for _, rows in parts])
            failures_first = np.argsort(
                rows["verdict"] != FAIL, kind="stable"
            )  # of two results, a failure counts
            case, chosen = np.unique(where[failures_first], return_index=True)
            self.results[device] = Results(case, rows[failures_first[chosen]])

    def __len__(self) -> int:
        return len(self._origin)

    def case(self, position: int) -> Case:
        run = int(np.searchsorted(self._starts, self._origin[position], side="right")) - 1
        return self._stores[run].case(int(self._origin[position] - self._starts[run]))

    def of_ops(self, ops: Container[str], positions: np.ndarray) -> np.ndarray:
        """For each of the cases, whether its operator is among `ops`."""
        return np.array([stratum.op in ops for stratum in self.strata], bool)[self.stratum[positions]]


def _renumber(ids: np.ndarray, labels: dict[int, str], shared: dict[str, int]) -> np.ndarray:
    lookup = np.zeros(max(labels, default=0) + 1, np.int32)
    lookup[ids] = 1
    for label in np.flatnonzero(lookup).tolist():
        lookup[label] = shared.setdefault(labels[label], len(shared))
    return lookup[ids]


def _with_occurrence(digests: np.ndarray) -> np.ndarray:
    """A case that one run holds twice stays two cases."""
    order = np.argsort(digests, kind="stable")
    keys = np.empty_like(digests)
    keys[order] = digests[order] + np.arange(len(order)) - np.searchsorted(digests[order], digests[order])
    return keys
