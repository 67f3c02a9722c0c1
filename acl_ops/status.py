"""The answer of `validate()`."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


class ErrorCode(StrEnum):
    OK = "ok"
    INVALID = "invalid"  # no device could run it
    UNSUPPORTED = "unsupported"  # well-formed, but this method or device declines it


@dataclass(frozen=True, slots=True)
class Status:
    """True when the configuration can run; otherwise `reason` names the tensor and the rule."""

    code: ErrorCode = ErrorCode.OK
    reason: str = ""

    @classmethod
    def ok(cls) -> Self:
        return cls()

    @classmethod
    def invalid(cls, why: str) -> Self:
        return cls(ErrorCode.INVALID, why)

    @classmethod
    def unsupported(cls, why: str) -> Self:
        return cls(ErrorCode.UNSUPPORTED, why)

    def __bool__(self) -> bool:
        return self.code is ErrorCode.OK

    def __str__(self) -> str:
        return f"{self.code}: {self.reason}" if self.reason else str(self.code)

    def raise_if_error(self) -> None:
        if not self:
            raise ConfigurationError(self)


class ConfigurationError(ValueError):
    """Raised by `configure()` for what `validate()` refuses."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status
