"""What the operators that only move elements have in common."""

import operator
from collections.abc import Mapping
from dataclasses import fields
from typing import ClassVar

from acl_ops.definition import Definition
from acl_ops.device import Device
from acl_ops.plan import Plan
from acl_ops.rules import dimensions, require
from acl_ops.tensor_info import MAX_RANK, QUANTIZED, DataLayout, DataType, Shape, TensorInfo, keep_integers


class Movement(Definition, abstract=True):
    """Bits move unchanged, so all tensors have one dtype and one quantization."""

    inputs: ClassVar[tuple[str, ...]] = ("src",)
    dtypes = tuple(DataType)
    layouts = tuple(DataLayout)

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            if field.type is int:
                object.__setattr__(self, field.name, operator.index(getattr(self, field.name)))
            elif field.type == Shape:
                keep_integers(self, field.name)

    def completed(self, given: Mapping[str, TensorInfo]) -> "Movement":
        """With the parameters that were left out and that, as in ACL, the given outputs imply."""
        return self

    def plan(self, device: Device, given: Mapping[str, TensorInfo]) -> tuple[Plan, dict[str, TensorInfo]]:
        return Definition.plan(self.completed(given), device, given)

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        super().check_output(name, given, expected)
        self.check_quantization(name, given, expected)

    def check_quantization(self, name: str, given: TensorInfo, src: TensorInfo) -> None:
        same = given.dtype not in QUANTIZED or given.quantization == src.quantization
        require(same, f"{name}: the scale and offset differ from those of src")


def shaped(src: TensorInfo, *shape: int) -> TensorInfo:
    """An output that holds elements of `src`."""
    dst = src.like(shape or (1,))
    require(min(dimensions("dst", dst, MAX_RANK)) >= 1, f"dst: shape {shape} would be empty")
    return dst


def spliced(shape: Shape, axis: int, *extents: int) -> Shape:
    """With these in the place of one axis."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])
