"""Symbols for the numbers in a formula, with Python's operators."""

from collections.abc import Callable
from enum import IntEnum
from typing import NoReturn, TypeAlias

from acl_ops.formula.emitter import EMITTER, Handle

Operand: TypeAlias = "Value | float"


class Kind(IntEnum):
    """Mixed operands take the later kind."""

    BOOL = 0
    INT = 1  # 32 bits, which wrap around
    FLOAT = 2  # 32 bits
    DOUBLE = 3  # on the CPU only


def kind_of(operand: Operand) -> Kind:
    if isinstance(operand, Value):
        return operand.kind
    return Kind.BOOL if isinstance(operand, bool) else Kind.INT if isinstance(operand, int) else Kind.FLOAT


def as_kind(kind: Kind, operand: Operand) -> "Value":
    if not isinstance(operand, Value):
        return Value(kind, EMITTER.get().constant(kind, operand))
    if operand.kind is Kind.BOOL and kind is not Kind.BOOL:
        return apply("select", kind, operand, as_kind(kind, 1), as_kind(kind, 0))
    if kind < Kind.FLOAT and kind < operand.kind:
        raise TypeError(f"expected {kind.name}, got {operand.kind.name}")
    return operand if operand.kind is kind else apply("convert", kind, operand)


def alike(*operands: Operand, least: Kind = Kind.BOOL) -> list["Value"]:
    kind = max(least, *map(kind_of, operands))
    return [as_kind(kind, operand) for operand in operands]


def apply(operation: str, result: Kind, *operands: "Value") -> "Value":
    return Value(result, EMITTER.get().apply(operation, result, operands))


def _operator(
    operation: str, least: Kind, most: Kind = Kind.DOUBLE, swap: bool = False, result: Kind | None = None
) -> Callable[["Value", Operand], "Value"]:
    def operate(self: "Value", other: Operand) -> "Value":
        a, b = alike(other, self, least=least) if swap else alike(self, other, least=least)
        if a.kind > most:
            raise TypeError(f"{operation} takes no {a.kind.name}")
        return apply(operation, a.kind if result is None else result, a, b)

    return operate


class Value:
    """`//` and `%` are for integers that are not negative, and shifts for distances of 0 to 31."""

    def __init__(self, kind: Kind, handle: Handle) -> None:
        self.kind, self._handle = kind, handle

    @property
    def handle(self) -> Handle:
        return self._handle

    __add__ = __radd__ = _operator("add", Kind.INT)
    __mul__ = __rmul__ = _operator("multiply", Kind.INT)
    __sub__ = _operator("subtract", Kind.INT)
    __rsub__ = _operator("subtract", Kind.INT, swap=True)
    __truediv__ = _operator("divide", Kind.FLOAT)
    __rtruediv__ = _operator("divide", Kind.FLOAT, swap=True)
    __floordiv__ = _operator("divide", Kind.INT, Kind.INT)
    __rfloordiv__ = _operator("divide", Kind.INT, Kind.INT, swap=True)
    __lshift__ = _operator("shift_left", Kind.INT, Kind.INT)
    __rlshift__ = _operator("shift_left", Kind.INT, Kind.INT, swap=True)
    __rshift__ = _operator("shift_right", Kind.INT, Kind.INT)  # keeps the sign
    __rrshift__ = _operator("shift_right", Kind.INT, Kind.INT, swap=True)
    __and__ = __rand__ = _operator("and", Kind.BOOL, Kind.INT)
    __or__ = __ror__ = _operator("or", Kind.BOOL, Kind.INT)
    __xor__ = __rxor__ = _operator("xor", Kind.BOOL, Kind.INT)
    __lt__ = _operator("<", Kind.INT, result=Kind.BOOL)
    __le__ = _operator("<=", Kind.INT, result=Kind.BOOL)
    __gt__ = _operator(">", Kind.INT, result=Kind.BOOL)
    __ge__ = _operator(">=", Kind.INT, result=Kind.BOOL)
    __eq__ = _operator("==", Kind.INT, result=Kind.BOOL)  # type: ignore[assignment]
    __ne__ = _operator("!=", Kind.INT, result=Kind.BOOL)  # type: ignore[assignment]

    def __mod__(self, other: Operand) -> "Value":
        return self - self // other * other

    def __neg__(self) -> "Value":
        return 0 - self if self.kind <= Kind.INT else apply("negate", self.kind, self)

    def __abs__(self) -> "Value":
        if self.kind is Kind.INT:
            return apply("select", Kind.INT, self < 0, -self, self)
        return apply("fabs", self.kind, self)

    def __invert__(self) -> "Value":
        return self ^ (True if self.kind is Kind.BOOL else -1)

    def __bool__(self) -> NoReturn:
        raise TypeError("a formula's values are not known yet: use when(), select(), & or |")

    def to(self, kind: Kind) -> "Value":
        return as_kind(kind, self)

    def reinterpreted(self) -> "Value":
        """A float's bits as an integer, or the reverse."""
        return apply("reinterpret", Kind.INT if self.kind is Kind.FLOAT else Kind.FLOAT, self)
