"""Operators that see a tensor in another shape or order, or see a part of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from acl_ops.movement import Movement, shaped
from acl_ops.moves import copy, reshape
from acl_ops.plan import Plan
from acl_ops.rules import require, require_axis
from acl_ops.tensor_info import Shape, TensorInfo, with_rank
from acl_ops.view import View


@dataclass(frozen=True)
class ReshapeLayer(Movement):
    """The same elements in the same order, in another `shape`."""

    shape: Shape = ()

    def completed(self, given: Mapping[str, TensorInfo]) -> "ReshapeLayer":
        return self if self.shape or "dst" not in given else ReshapeLayer(given["dst"].shape)

    def infer(self, src: TensorInfo) -> TensorInfo:
        size = math.prod(src.shape)
        holds = math.prod(self.shape) == size and min(self.shape, default=1) > 0
        require(holds, f"shape: {self.shape} does not hold the {size} elements of src")
        return shaped(src, *self.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        reshape(plan, src, dst)


@dataclass(frozen=True)
class FlattenLayer(Movement):
    """The last three axes as one."""

    def infer(self, src: TensorInfo) -> TensorInfo:
        return shaped(src, *src.shape[:-3], math.prod(src.shape[-3:]))

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        reshape(plan, src, dst)


class Viewing(Movement, abstract=True):
    """`dst` is a copy of a view of `src`."""

    def view(self, src: View) -> View:
        """Also applies the rules."""
        return src

    def infer(self, src: TensorInfo) -> TensorInfo:
        return shaped(src, *self.view(View("src", src.dtype, src.shape, src.strides)).shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        copy(plan, self.view(src), dst)


@dataclass(frozen=True)
class Permute(Viewing):
    """Axis i of dst is axis `permutation[i]` of src."""

    permutation: Shape = ()

    def view(self, src: View) -> View:
        rank = max(len(src.shape), len(self.permutation))
        src = src.with_rank(rank)
        holds = sorted(self.permutation) == list(range(rank))
        require(holds, f"permutation: {self.permutation} does not name each of {rank} axes once")
        return src.permuted(*self.permutation)


@dataclass(frozen=True)
class Transpose(Viewing):
    """Swaps the last two axes."""

    def view(self, src: View) -> View:
        rank = max(2, len(src.shape))
        return src.with_rank(rank).permuted(*range(rank - 2), -1, -2)


@dataclass(frozen=True)
class Reverse(Viewing):
    """Reverses the order along some axes."""

    axes: Shape = ()

    def view(self, src: View) -> View:
        for axis in {require_axis("axes", axis, len(src.shape)) for axis in self.axes}:
            src = src.flipped(axis)
        return src


@dataclass(frozen=True)
class Slice(Viewing):
    """src[start:end, ...]"""

    starts: Shape = ()
    ends: Shape = ()

    def view(self, src: View) -> View:
        require(min(self.starts, default=0) >= 0, f"starts: {self.starts} has a negative one")
        return StridedSlice(self.starts, self.ends).view(src)


@dataclass(frozen=True)
class StridedSlice(Viewing):
    """src[start:end:stride, ...], with masks as in TensorFlow."""

    starts: Shape = ()
    ends: Shape = ()
    strides: Shape = ()
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0

    def view(self, src: View) -> View:
        rank = len(src.shape)
        for name in ("starts", "ends", "strides"):
            require(len(getattr(self, name)) <= rank, f"{name}: src has only {rank} axes")
        require(0 not in self.strides, f"strides: {self.strides} has a 0")
        for axis in reversed(range(rank)):
            start, end = (
                _unmasked(self.starts, self.begin_mask, axis),
                _unmasked(self.ends, self.end_mask, axis),
            )
            if self.shrink_axis_mask >> axis & 1:
                src = src.at(axis, require_axis("starts", start or 0, src.shape[axis]))
            else:
                first, stop, step = slice(start, end, _unmasked(self.strides, 0, axis)).indices(
                    src.shape[axis]
                )
                count = max(0, -((first - stop) // step))
                src = src.sliced(axis, first, count, step)
        return src


def _unmasked(values: Shape, mask: int, axis: int) -> int | None:
    return values[axis] if axis < len(values) and not mask >> axis & 1 else None


@dataclass(frozen=True)
class Tile(Movement):
    """Repeats src along its last axes, as `numpy.tile` does."""

    multiples: Shape = ()

    def infer(self, src: TensorInfo) -> TensorInfo:
        require(min(self.multiples, default=1) >= 1, f"multiples: {self.multiples} has one below 1")
        return shaped(src, *map(math.prod, self._pairs(src.shape)))

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        pairs = self._pairs(src.shape)
        src, dst = src.with_rank(len(pairs)), dst.with_rank(len(pairs))
        for axis, (multiple, extent) in reversed(list(enumerate(pairs))):
            src, dst = src.split(axis, 1, extent), dst.split(axis, multiple, extent)
        copy(plan, src, dst)

    def _pairs(self, shape: Shape) -> list[tuple[int, int]]:
        rank = max(len(shape), len(self.multiples))
        return list(zip(with_rank(self.multiples, rank), with_rank(shape, rank), strict=True))
