"""Formulas as statements in what OpenCL C and GLSL ES have in common, over the macros of each prelude."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from acl_ops.formula import Kind, Value
from acl_ops.formula.emitter import Emitter
from acl_ops.formula.tracing import float_bits
from acl_ops.tensor_info import FLOATS, DataType

TYPES = {Kind.BOOL: "bool", Kind.INT: "int", Kind.FLOAT: "float"}
SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "shift_left": "<<", "shift_right": ">>"}
SIGNS |= {"and": "&", "or": "|", "xor": "^"} | {sign: sign for sign in ("<", "<=", ">", ">=", "==", "!=")}
LOGICAL_SIGNS = {"and": "&&", "or": "||", "xor": "!="}
WRAPPING = ("add", "subtract", "multiply", "shift_left")
WORDS_PER_ARRAY = 3


class Buffer(NamedTuple):
    name: str
    is_float: bool
    start: str
    size: str  # of an element, in bytes
    sign_shift: str  # how far its sign bit is below bit 31, or 0 if it has none


def array_words(start: int, dtype: DataType) -> tuple[int, int, int]:
    return start, dtype.size, 32 - 8 * dtype.size if dtype.storage.kind == "i" else 0


class Printer(Emitter):
    """Array n is the buffer `array<n>`, and its words are at `ARRAY_WORDS`. The others are at `WORDS`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.written: set[str] = set()
        self._names = (f"v{n}" for n in itertools.count())

    def _define(self, kind: Kind, expression: str) -> str:
        name = next(self._names)
        self.lines.append(f"{TYPES[kind]} {name} = {expression};")
        return name

    def constant(self, kind: Kind, number: float) -> str:
        if kind is Kind.FLOAT:
            return f"as_float({float_bits(number)}u)"
        return str(bool(number)).lower() if kind is Kind.BOOL else f"as_int({int(number) & 0xFFFFFFFF}u)"

    def argument(self, kind: Kind, position: int) -> str:
        word = f"ARGUMENT(WORDS + {position})"
        return f"as_float({word})" if kind is Kind.FLOAT else word

    def array(self, position: int, dtype: DataType) -> Buffer:
        words = [f"ARGUMENT(ARRAY_WORDS + {WORDS_PER_ARRAY * position + n})" for n in range(WORDS_PER_ARRAY)]
        return Buffer(f"array{position}", dtype in FLOATS, *words)

    def apply(self, operation: str, result: Kind, operands: Sequence[Value]) -> str:
        names, kind = [operand.handle for operand in operands], operands[0].kind
        if operation == "select":
            expression = "{} ? {} : {}".format(*names)
        elif operation == "negate":
            expression = f"-{names[0]}"
        elif kind is Kind.INT and operation in WRAPPING:
            expression = f"as_int(as_uint({names[0]}) {SIGNS[operation]} as_uint({names[1]}))"
        elif operation in SIGNS:
            expression = f" {(LOGICAL_SIGNS if kind is Kind.BOOL else SIGNS)[operation]} ".join(names)
        else:
            function = {"convert": f"convert_{TYPES[result]}", "reinterpret": f"as_{TYPES[result]}"}
            expression = f"{function.get(operation, operation)}({', '.join(names)})"
        return self._define(result, expression)

    def _offset(self, array: Buffer, index: Sequence[Value], strides: Sequence[Value]) -> str:
        terms = [f"{i.handle} * {stride.handle}" for i, stride in zip(index, strides, strict=True)]
        return self._define(Kind.INT, " + ".join([array.start, *terms]))

    def load(self, array: Buffer, index: Sequence[Value], strides: Sequence[Value]) -> str:
        place = f"{array.name}, {array.size}, {self._offset(array, index, strides)}"
        if array.is_float:
            return self._define(Kind.FLOAT, f"LOAD({place})")
        return self._define(
            Kind.INT, f"as_int(LOAD_BITS({place}) << {array.sign_shift}) >> {array.sign_shift}"
        )

    def store(self, array: Buffer, index: Sequence[Value], strides: Sequence[Value], value: Value) -> None:
        place = f"{array.name}, {array.size}, {self._offset(array, index, strides)}"
        self.written.add(array.name)
        statement = "STORE({}, {})" if array.is_float else "STORE_BITS({}, as_uint({}))"
        self.lines.append(f"{{ {statement.format(place, value.handle)}; }}")

    def variable(self, kind: Kind, for_spare_lanes: bool) -> str:
        return self._define(kind, self.constant(kind, 0))

    def read(self, kind: Kind, variable: str) -> str:
        return self._define(kind, variable)

    def write(self, variable: str, value: Value) -> None:
        self.lines.append(f"{variable} = {value.handle};")

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self.lines.append(f"{head} {{")
        yield
        self.lines.append("}")

    @contextmanager
    def branch(self, condition: Value) -> Iterator[None]:
        with self._block(f"if ({condition.handle})"):
            yield

    @contextmanager
    def loop(self, start: Value, stop: Value) -> Iterator[str]:
        name = next(self._names)
        with self._block(f"for (int {name} = {start.handle}; {name} < {stop.handle}; {name}++)"):
            yield name
