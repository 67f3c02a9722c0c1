"""Tensor metadata: all that `validate()` may read."""

import math
import operator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

Shape = tuple[int, ...]
MAX_RANK = 6


class DataType(StrEnum):
    storage: np.dtype[Any]  # how numpy holds it
    size: int  # in bytes
    limits: tuple[int, int]  # of an integer type, as far as 32-bit arithmetic reaches

    def __new__(cls, name: str, storage: str = "") -> "DataType":
        member = str.__new__(cls, name)
        member._value_ = name
        member.storage = np.dtype(storage)
        member.size = member.storage.itemsize
        if member.storage.kind != "f":
            info = np.iinfo(member.storage)
            member.limits = int(info.min), min(int(info.max), 2**31 - 1)
        return member

    F32 = "F32", "f4"
    F16 = "F16", "f2"
    S32 = "S32", "i4"
    U8 = "U8", "u1"
    S8 = "S8", "i1"
    U16 = "U16", "u2"
    S16 = "S16", "i2"
    U32 = "U32", "u4"
    BF16 = "BF16", "u2"
    QASYMM8 = "QASYMM8", "u1"
    QASYMM8_SIGNED = "QASYMM8_SIGNED", "i1"
    QSYMM8_PER_CHANNEL = "QSYMM8_PER_CHANNEL", "i1"
    QSYMM8 = "QSYMM8", "i1"
    QSYMM16 = "QSYMM16", "i2"
    QASYMM16 = "QASYMM16", "u2"


FLOATS = (DataType.F32, DataType.F16)
ASYMMETRIC = (DataType.QASYMM8, DataType.QASYMM8_SIGNED)
QUANTIZED = tuple(dtype for dtype in DataType if dtype.startswith("Q"))


class DataLayout(StrEnum):
    NCHW = "NCHW"
    NHWC = "NHWC"
    NDHWC = "NDHWC"


@dataclass(frozen=True, slots=True)
class QuantizationInfo:
    """real = scale * (q - offset), with one scale for the tensor or one for each filter."""

    scales: tuple[float, ...] = (1.0,)  # a lone number will do; each is rounded to F32
    offset: int = 0

    def __post_init__(self) -> None:
        with np.errstate(over="ignore"):
            object.__setattr__(self, "scales", tuple(np.array(self.scales, np.float32).ravel().tolist()))
        object.__setattr__(self, "offset", operator.index(self.offset))


UNQUANTIZED = QuantizationInfo()


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """Shapes are in numpy order, and leading 1s are insignificant.

    Memory is dense apart from `padding`, unless `explicit_strides` describes some other arrangement.
    """

    shape: Shape
    dtype: DataType = DataType.F32
    layout: DataLayout = DataLayout.NCHW
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # around the last two axes: top, right, bottom, left
    quantization: QuantizationInfo = UNQUANTIZED
    explicit_strides: Shape | None = None  # in elements

    def __post_init__(self) -> None:
        keep_integers(self, "shape", "padding")
        if type(self.dtype) is not DataType or type(self.layout) is not DataLayout:  # given by name
            object.__setattr__(self, "dtype", DataType(self.dtype))
            object.__setattr__(self, "layout", DataLayout(self.layout))

    def like(self, shape: Shape) -> "TensorInfo":
        """A dense tensor of this shape, with the same tags."""
        return TensorInfo(shape, self.dtype, self.layout, quantization=self.quantization)

    @property
    def padded_shape(self) -> Shape:
        top, right, bottom, left = self.padding
        *outer, rows, columns = with_rank(self.shape, max(2, len(self.shape)))
        return (*outer, top + rows + bottom, left + columns + right)

    @property
    def strides(self) -> Shape:
        """In elements."""
        if self.explicit_strides is not None:
            return self.explicit_strides
        padded = dense_strides(self.padded_shape if any(self.padding) else self.shape)
        return padded[len(padded) - len(self.shape) :]

    @property
    def offset(self) -> int:
        """Elements between the start of its memory and its first element."""
        if self.explicit_strides is not None:
            return sum((1 - n) * s for n, s in zip(self.shape, self.explicit_strides, strict=True) if s < 0)
        top, _, _, left = self.padding
        return top * self.padded_shape[-1] + left if top else left

    @property
    def total_bytes(self) -> int:
        if self.explicit_strides is not None:
            span = sum((n - 1) * abs(s) for n, s in zip(self.shape, self.explicit_strides, strict=True))
            return (span + 1) * self.dtype.size
        return math.prod(self.padded_shape if any(self.padding) else self.shape) * self.dtype.size


def keep_integers(descriptor: object, *fields: str) -> None:
    """Turn these fields of a frozen dataclass into tuples of Python's own integers, or raise `TypeError`."""
    for field in fields:
        object.__setattr__(descriptor, field, tuple(map(operator.index, getattr(descriptor, field))))


def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent
    return tuple(strides[::-1])


def significant(shape: Shape) -> Shape:
    """The shape without its leading 1s."""
    while shape and shape[0] == 1:
        shape = shape[1:]
    return shape


def with_rank(shape: Shape, rank: int, fill: int = 1) -> Shape:
    """Add or drop leading axes."""
    missing = rank - len(shape)
    return (fill,) * missing + shape if missing >= 0 else shape[-missing:]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple
