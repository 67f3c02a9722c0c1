"""What checking one case on one device comes to."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    PASS = "pass"  # it ran, and was right
    REJECTED = "rejected"  # ill-formed, and refused
    UNSUPPORTED = "unsupported"  # well-formed, and declined
    FAIL = "fail"


class Kind(StrEnum):
    CONTRACT = "contract"
    WRONG_RESULT = "wrong_result"
    MEMORY = "memory"
    NONDETERMINISTIC = "nondeterministic"
    CRASH = "crash"
    TIMEOUT = "timeout"
    DRIFT = "drift"


# One bad index gives a wrong number in one case and reads a guard in the next, so these share a symptom.
WRONG_VALUES = "wrong values"
UNSTEADY = "results that vary between runs"


@dataclass(frozen=True, slots=True)
class Fault:
    kind: Kind
    symptom: str  # failures with different symptoms are different faults
    message: str
    evidence: dict[str, Any] | None = None  # see evidence.py


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    method: str = ""
    fault: Fault | None = None
    reason: str = ""  # why it was refused
    errors: tuple[float, float] | None = None  # see Expected.errors
    variants: tuple[str, ...] = ()  # the tuned code that ran

    @staticmethod
    def failure(kind: Kind, symptom: str, message: str) -> "Outcome":
        return Outcome(Verdict.FAIL, fault=Fault(kind, symptom, message))

    @property
    def symptom(self) -> str | None:
        return self.fault.symptom if self.fault else None
