"""A view, as a formula sees it."""

from collections.abc import Sequence
from typing import NamedTuple

from acl_ops.formula.control import Variable, when
from acl_ops.formula.emitter import EMITTER, Handle
from acl_ops.formula.functions import rint, select
from acl_ops.formula.value import Kind, Operand, Value, apply, as_kind
from acl_ops.tensor_info import FLOATS, QUANTIZED, DataType

Subscript = Value | float | Sequence[Operand]


class Encoding(NamedTuple):
    """Of an integer type: real = scale · (stored - offset), and what can be stored."""

    scale: Value
    inverse_scale: Value
    offset: Value
    lowest: Value
    highest: Value


class Array:
    """Float and quantized elements read and write as real numbers. Integers are stored modulo their size."""

    def __init__(
        self,
        handle: Handle,
        dtype: DataType,
        shape: Sequence[Value],
        strides: Sequence[Value],
        encoding: Encoding,
    ) -> None:
        self._handle, self._strides = handle, strides
        self._dtype = dtype  # a GPU kernel also serves the other types of its class
        self.shape, self.encoding = shape, encoding
        self.kind = Kind.FLOAT if dtype in (*FLOATS, *QUANTIZED, DataType.BF16) else Kind.INT

    def __getitem__(self, index: Subscript) -> Value:
        loaded = EMITTER.get().load(self._handle, self._index(index), self._strides)
        stored = Value(Kind.FLOAT if self._dtype in FLOATS else Kind.INT, loaded)
        if self._dtype in QUANTIZED:
            return (stored - self.encoding.offset) * self.encoding.scale
        return (stored << 16).reinterpreted() if self._dtype is DataType.BF16 else stored

    def get(self, index: Subscript, valid: Value, otherwise: Operand = 0) -> Value:
        """Touches no memory unless `valid`."""
        result = Variable(as_kind(self.kind, otherwise))
        with when(valid):
            result.set(self[index])
        return result.now()

    def __setitem__(self, index: Subscript, operand: Operand) -> None:
        value = as_kind(self.kind, operand)
        if self._dtype in QUANTIZED:
            value = self._quantized(value)
        elif self._dtype is DataType.BF16:
            bits = value.reinterpreted()
            value = select(value != value, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        EMITTER.get().store(self._handle, self._index(index), self._strides, value)

    def _quantized(self, value: Value) -> Value:
        """One product and one rounding, which no device can fuse: all get the same bits."""
        _, inverse_scale, offset, lowest, highest = self.encoding
        steps = rint(value * inverse_scale)
        steps = select(steps > lowest - offset, steps, lowest - offset)  # NaN too
        return apply("convert", Kind.INT, select(steps < highest - offset, steps, highest - offset)) + offset

    def _index(self, index: Subscript) -> list[Value]:
        parts = index if isinstance(index, Sequence) else (index,)
        if len(parts) != len(self._strides):
            raise IndexError(f"{len(parts)} indices for {len(self._strides)} axes")
        return [as_kind(Kind.INT, part) for part in parts]
