"""Operators that reduce axes."""

import math
from dataclasses import dataclass
from typing import ClassVar

from acl_ops.definition import Definition
from acl_ops.formula import Value, select
from acl_ops.plan import Plan
from acl_ops.reduction import (
    ARG_MAX,
    ARG_MIN,
    MAX,
    MIN,
    NOWHERE,
    PRODUCT,
    SUM,
    Mean,
    Reduction,
    reduce,
    reduced_shape,
    square,
)
from acl_ops.rules import require, require_axis, require_choice, require_shape
from acl_ops.tensor_info import ASYMMETRIC, FLOATS, QUANTIZED, DataType, Shape, TensorInfo, keep_integers
from acl_ops.view import View

POSITION_TYPES = (DataType.S32, DataType.U32)


def _position(_: Value, position: Value) -> Value:
    return select(position == NOWHERE, 0, position)


SEARCHES = {
    "arg_idx_max": Reduction(ARG_MAX, finish=_position),
    "arg_idx_min": Reduction(ARG_MIN, finish=_position),
}
REDUCTIONS = {
    "sum": Reduction(SUM),
    "mean_sum": Reduction(SUM),
    "sum_square": Reduction(SUM, square),
    "prod": Reduction(PRODUCT),
    "min": Reduction(MIN),
    "max": Reduction(MAX),
    **SEARCHES,
}


class Reducing(Definition, abstract=True):
    operation: str
    keep_dims: bool

    inputs = ("src",)
    dtypes = (*FLOATS, *ASYMMETRIC, DataType.S32)
    operations: ClassVar[tuple[str, ...]] = tuple(REDUCTIONS)

    def reduced(self, shape: Shape) -> Shape:
        return (require_axis("axis", self.axis, len(shape)),)  # type: ignore[attr-defined]

    def infer(self, src: TensorInfo) -> TensorInfo:
        require_choice("operation", self.operation, self.operations)
        axes = self.reduced(src.shape)
        kept = tuple([extent for axis, extent in enumerate(src.shape) if axis not in axes]) or (1,)
        shape = reduced_shape(src.shape, axes) if self.keep_dims else kept
        return TensorInfo(shape, DataType.S32, src.layout) if self.operation in SEARCHES else src.like(shape)

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        if self.operation in SEARCHES and given.dtype in POSITION_TYPES:
            return require_shape(name, given, expected.shape)
        super().check_output(name, given, expected)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        axes, reduction = self.reduced(src.shape), REDUCTIONS[self.operation]
        if self.operation == "mean_sum":
            reduction = reduction._replace(finish=Mean(math.prod(src.shape[axis] for axis in axes)))
        if self.operation in SEARCHES and src.dtype in QUANTIZED:
            src = src.as_integers()
        shape = reduced_shape(src.shape, axes)
        steps = iter([step for extent, step in zip(dst.shape, dst.strides, strict=True) if extent > 1])
        dst = dst.restrided(shape, tuple([next(steps) if extent > 1 else 0 for extent in shape]))
        reduce(plan, reduction, src, axes, dst)


@dataclass(frozen=True)
class ReductionOperation(Reducing):
    """The sum, mean, sum of squares, product, minimum or maximum along an axis, or the extreme's index"""

    axis: int = -1
    operation: str = "sum"
    keep_dims: bool = True


@dataclass(frozen=True)
class ArgMinMaxLayer(Reducing):
    """The first index of the largest or the smallest element along an axis"""

    axis: int = -1
    operation: str = "arg_idx_max"
    keep_dims: bool = False

    operations = tuple(SEARCHES)


@dataclass(frozen=True)
class ReduceMean(Reducing):
    """The mean over several axes"""

    axes: Shape = (-1,)
    keep_dims: bool = True

    operation = "mean_sum"

    def __post_init__(self) -> None:
        keep_integers(self, "axes")

    def reduced(self, shape: Shape) -> Shape:
        axes = tuple([require_axis("axes", axis, len(shape)) for axis in self.axes])
        require(0 < len(axes) == len(set(axes)), f"axes: needs one or more, each once, got {list(self.axes)}")
        return axes
