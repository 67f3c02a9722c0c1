"""What a back end implements to compile formulas. Handles are its own business."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from acl_ops.tensor_info import DataType

if TYPE_CHECKING:
    from acl_ops.formula.value import Kind, Value

Handle = Any


class Emitter(ABC):
    specialises = False
    may_flush = True  # denormal numbers, when it compares them
    spare_lanes = 1  # how many rounds of a sweep would run side by side

    @abstractmethod
    def constant(self, kind: "Kind", number: float) -> Handle: ...

    @abstractmethod
    def argument(self, kind: "Kind", position: int) -> Handle:
        """One of the launch's 32-bit words."""

    @abstractmethod
    def array(self, position: int, dtype: DataType) -> Handle: ...

    @abstractmethod
    def apply(self, operation: str, result: "Kind", operands: Sequence["Value"]) -> Handle: ...

    @abstractmethod
    def load(self, array: Handle, index: Sequence["Value"], strides: Sequence["Value"]) -> Handle:
        """A float from F32 or F16, and from any other type the integer that is stored."""

    @abstractmethod
    def store(
        self, array: Handle, index: Sequence["Value"], strides: Sequence["Value"], value: "Value"
    ) -> None: ...

    @abstractmethod
    def variable(self, kind: "Kind", for_spare_lanes: bool) -> Handle: ...

    @abstractmethod
    def read(self, kind: "Kind", variable: Handle) -> Handle: ...

    @abstractmethod
    def write(self, variable: Handle, value: "Value") -> None: ...

    @abstractmethod
    def branch(self, condition: "Value") -> AbstractContextManager[object]: ...

    @abstractmethod
    def loop(self, start: "Value", stop: "Value") -> AbstractContextManager[Handle]: ...

    def sweep(self, start: "Value", stop: "Value") -> AbstractContextManager[Handle]:
        return self.loop(start, stop)


EMITTER: ContextVar[Emitter] = ContextVar("emitter")  # that of the formula being traced
