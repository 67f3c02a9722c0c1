"""A test case: plain data that names an operator, its tensors, its parameters and how to fill the inputs."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

MAX_RANK = 6
FORMAT = 1
MAX_ELEMENTS = 2**26  # in all the tensors of a case, memory padding included

# How each data type is held in numpy. BF16 travels as its bits.
STORAGE: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
    "S32": np.dtype("<i4"),
    "U32": np.dtype("<u4"),
    "S16": np.dtype("<i2"),
    "U16": np.dtype("<u2"),
    "S8": np.dtype("i1"),
    "U8": np.dtype("u1"),
    "QASYMM8": np.dtype("u1"),
    "QASYMM8_SIGNED": np.dtype("i1"),
    "QSYMM8_PER_CHANNEL": np.dtype("i1"),
    "QSYMM8": np.dtype("i1"),
    "QSYMM16": np.dtype("<i2"),
    "QASYMM16": np.dtype("<u2"),
}
LAYOUTS = ("NCHW", "NHWC", "NDHWC")
NO_PADDING = (0, 0, 0, 0)

Shape = tuple[int, ...]


@cache
def limits_of(dtype: str) -> tuple[int, int]:
    """Of an integer type."""
    return int(np.iinfo(STORAGE[dtype]).min), int(np.iinfo(STORAGE[dtype]).max)


class CaseError(ValueError):
    """Data that is no case at all, as opposed to a case that `validate()` must refuse."""


@dataclass(frozen=True, slots=True)
class TensorSpec:
    shape: Shape  # numpy order
    dtype: str = "F32"
    layout: str = "NCHW"
    padding: tuple[int, int, int, int] = NO_PADDING  # around the last two axes: top, right, bottom, left
    scale: tuple[float, ...] = (1.0,)  # real = scale · (stored - offset); per channel, one for each filter
    offset: int = 0

    @property
    def is_quantized(self) -> bool:
        return self.dtype[0] == "Q"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def padded_shape(self) -> Shape:
        """The shape of its memory, of rank 2 or more."""
        top, right, bottom, left = self.padding
        *outer, rows, columns = (1,) * (2 - len(self.shape)) + self.shape
        return (*outer, top + rows + bottom, left + columns + right)

    def to_dict(self) -> dict[str, Any]:
        data = {"shape": list(self.shape), "dtype": self.dtype, "layout": self.layout}
        if any(self.padding):
            data["padding"] = list(self.padding)
        if self.scale == (1.0,) and not self.offset:
            return data
        return data | {"scale": list(self.scale) if self.scale[1:] else self.scale[0], "offset": self.offset}

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "TensorSpec":
        shape, padding, scale = (
            tuple(data["shape"]),
            tuple(data.get("padding", NO_PADDING)),
            data.get("scale", 1.0),
        )
        scales = tuple(scale) if isinstance(scale, list | tuple) else (scale,)
        return TensorSpec(shape, data["dtype"], data["layout"], padding, scales, data.get("offset", 0))


@dataclass(frozen=True, slots=True)
class Case:
    """`params` is JSON data with every default filled in; `activation` is absent where there is none."""

    op: str
    tensors: dict[str, TensorSpec]
    params: dict[str, Any] = field(default_factory=dict)
    fill: str = "uniform"
    seed: int = 0
    giant: int = 0  # if set, validate() is also asked about a twin of about 2**giant elements

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "Case":
        """Check outside data, fill in the defaults and infer a missing `dst`. Raises `CaseError`."""
        from property_tests.schema import parse_case  # pydantic is slow to import, and sandboxes do without

        return parse_case(data)

    @staticmethod
    def from_trusted(data: Mapping[str, Any]) -> "Case":
        """The inverse of `to_dict`, with no checks."""
        tensors = {name: TensorSpec.from_dict(tensor) for name, tensor in data["tensors"].items()}
        return Case(data["op"], tensors, data["params"], **data["data"])

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "op": self.op,
            "tensors": {name: tensor.to_dict() for name, tensor in self.tensors.items()},
            "params": {
                name: v.copy() if isinstance(v, list | dict) else v for name, v in self.params.items()
            },
            "data": {"fill": self.fill, "seed": self.seed} | ({"giant": self.giant} if self.giant else {}),
        }

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_dict(), sort_keys=True).encode()).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest())

    def with_tensor(self, name: str, **changes: Any) -> "Case":
        return replace(self, tensors=self.tensors | {name: replace(self.tensors[name], **changes)})

    def with_params(self, **changes: Any) -> "Case":
        return replace(self, params=self.params | changes)
