"""A finding: one fault or one drift, however many cases and devices show it."""

import hashlib
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from property_tests.case import Case
from property_tests.operators import SPECS, features_of
from property_tests.outcome import Fault, Kind
from property_tests.regions import Region


class Standing(StrEnum):
    NEW = "new"
    KNOWN = "known"  # waived by the baseline
    FLAKY = "flaky"  # waived, and known to come and go, so its absence is no fix
    FIXED = "fixed"  # its case now passes on every device that failed it
    NOTED = "noted"  # drift within bounds, with no baseline to hold it against


@dataclass
class Drift:
    aspect: str  # sums, denormals, or a built-in function
    dtype: str
    size: float  # the typical error of the cases that stand out, as a multiple of `against`
    against: str  # round-to-nearest, its peers, or an earlier run
    direction: str  # toward zero, away from zero, or unbiased
    cause: str  # empty unless a probe supports one
    scope: str  # whether it follows one board, one driver version or every device
    share: float  # of the measured cases that stand out
    peer_ratio: float | None = None  # its error over that of unaffected peers on the same cases


@dataclass
class Finding:
    id: str
    kind: Kind
    symptom: str
    message: str
    case: Case
    devices: list[str]  # that fail it
    passing: list[str] = field(default_factory=list)
    ops: list[str] = field(default_factory=list)  # every operator in which it was seen
    failures: int = 0  # verdicts of the run that it accounts for
    shrunk: bool = False
    flaky: bool = False
    region: Region | None = None  # None where it could not be mapped
    history: list[Case] = field(default_factory=list)  # must run first, in the same process
    evidence: dict[str, Any] | None = None  # of `case`; see property_tests/evidence.py
    first_evidence: dict[str, Any] | None = None  # of the case before shrinking, where a pattern shows better
    drift: Drift | None = None
    origins: dict[str, list[str]] = field(default_factory=dict)  # by device, the options that add it
    spread: bool = False  # it now fails well outside the region in which it was known
    standing: Standing = Standing.NEW
    reason: str = ""  # the waiver's
    since: str = ""  # when the first bad run started, if earlier runs are known
    changed: list[str] = field(default_factory=list)  # between the last good run and that one

    @staticmethod
    def identify(*facts: str) -> str:
        return hashlib.sha256("\0".join(facts).encode(errors="replace")).hexdigest()[:8]

    @staticmethod
    def of(case: Case, fault: Fault, device: str) -> "Finding":
        identifier = Finding.identify(fault.symptom, case.digest())
        finding = Finding(identifier, fault.kind, fault.symptom, encodable(fault.message), case, [device])
        finding.ops, finding.evidence = [case.op], fault.evidence
        return finding

    def charge(self, device: str, op: str) -> None:
        """Count one more failure as this fault's."""
        self.failures += 1
        self.ops = sorted({*self.ops, op})
        if device not in self.devices:
            self.devices = sorted([*self.devices, device])
            self.passing = [other for other in self.passing if other != device]

    def covers(self, symptom: str, case: Case, method: str | None = None) -> bool:
        """Whether such a failure lies in this fault's region."""
        if symptom != self.symptom or SPECS[case.op] is not SPECS[self.case.op]:
            return False
        return case == self.case if self.region is None else features_of(case, method) in self.region

    def is_same_fault(self, other: "Finding") -> bool:
        """Judged without a device, for findings of different runs: each case lies in the other's region."""
        return self.covers(other.symptom, other.case) and other.covers(self.symptom, self.case)

    @property
    def summary(self) -> str:
        notes = [
            self.message.partition("\n")[0],
            str(self.region or ""),
            f"only after {len(self.history)} earlier case(s)" if self.history else "",
            "flaky" if self.flaky else "",
        ]
        return "; ".join(filter(None, notes))

    @property
    def case_file(self) -> str:
        return f"cases/{self.id}.json"

    def to_dict(self) -> dict[str, Any]:
        region = None if self.region is None else self.region.to_list()
        cases = {"case": self.case.to_dict(), "history": [case.to_dict() for case in self.history]}
        return vars(self) | cases | {"region": region, "drift": self.drift and asdict(self.drift)}

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "Finding":
        if not data["id"].isalnum():  # it becomes a file name
            raise ValueError(f"{data['id']!r} is no finding id")
        parsed: dict[str, Any] = {
            "kind": Kind(data["kind"]),
            "standing": Standing(data["standing"]),
            "case": Case.from_trusted(data["case"]),
            "history": [Case.from_trusted(case) for case in data["history"]],
            "region": None if data["region"] is None else Region.parse(data["region"]),
            "drift": data["drift"] and Drift(**data["drift"]),
        }
        return Finding(**data | parsed)


def encodable(text: str) -> str:
    """Without the lone surrogates that a driver's bytes may have become, which UTF-8 cannot hold."""
    return text.encode(errors="replace").decode()
