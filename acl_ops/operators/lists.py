"""Operators that join a list of tensors into one, or part one into a list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from acl_ops.definition import named_members
from acl_ops.movement import Movement, shaped, spliced
from acl_ops.moves import copy
from acl_ops.plan import MAX_LAUNCHES, Plan
from acl_ops.rules import require, require_axis, unsupported
from acl_ops.tensor_info import DataType, Shape, TensorInfo, with_rank
from acl_ops.view import View


def _parts(whole: View, axis: int, sizes: Sequence[int]) -> list[View]:
    return [whole.sliced(axis, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)]


@dataclass(frozen=True)
class ConcatenateLayer(Movement):
    """Joins tensors along an axis, and requantises those whose scale or offset is not that of dst."""

    axis: int = 0

    lists = ("src",)

    def check_quantization(self, name: str, given: TensorInfo, src: TensorInfo) -> None:
        if given.dtype is DataType.QSYMM8_PER_CHANNEL:
            super().check_quantization(name, given, src)

    def infer(self, src: list[TensorInfo]) -> TensorInfo:
        rank = max(len(part.shape) for part in src)
        axis, shape = require_axis("axis", self.axis, rank), with_rank(src[0].shape, rank)
        sizes = [with_rank(part.shape, rank)[axis] for part in src]
        for (name, part), size in zip(named_members("src", src).items(), sizes, strict=True):
            self.check_output(name, part, src[0].like(spliced(shape, axis, size)))
        return shaped(src[0], *spliced(shape, axis, sum(sizes)))

    def compose(self, plan: Plan, src: list[View], dst: View) -> None:
        rank = max(len(part.shape) for part in src)
        sizes = [with_rank(part.shape, rank)[self.axis] for part in src]
        for part, place in zip(src, _parts(dst.with_rank(rank), self.axis % rank, sizes), strict=True):
            copy(plan, part, place)


@dataclass(frozen=True)
class StackLayer(Movement):
    """Joins tensors of one shape along a new axis."""

    axis: int = 0

    lists = ("src",)

    def infer(self, src: list[TensorInfo]) -> TensorInfo:
        for name, part in named_members("src", src).items():
            self.check_output(name, part, src[0])
        shape = src[0].shape
        axis = require_axis("axis", self.axis, len(shape) + 1)
        return shaped(src[0], *shape[:axis], len(src), *shape[axis:])

    def compose(self, plan: Plan, src: list[View], dst: View) -> None:
        rank = len(src[0].shape) + 1
        for position, part in enumerate(src):
            copy(plan, part, dst.with_rank(rank).at(self.axis % rank, position))


@dataclass(frozen=True)
class Split(Movement):
    """Cuts a tensor along an axis into parts of the given `sizes`."""

    axis: int = 0
    sizes: Shape = ()

    lists = ("dst",)

    def completed(self, given: Mapping[str, TensorInfo]) -> "Split":
        if self.sizes or "src" not in given:
            return self
        axis = require_axis("axis", self.axis, rank := len(given["src"].shape))
        parts = self.names(self.outputs, given)
        return Split(axis, tuple(with_rank(given[name].shape, rank)[axis] for name in parts))

    def infer(self, src: TensorInfo) -> dict[str, TensorInfo]:
        axis = require_axis("axis", self.axis, len(src.shape))
        holds = sum(self.sizes) == src.shape[axis] and min(self.sizes, default=0) > 0
        require(holds, f"sizes: {self.sizes} are not the parts of {src.shape[axis]}")
        return named_members("dst", [shaped(src, *spliced(src.shape, axis, size)) for size in self.sizes])

    def compose(self, plan: Plan, src: View, dst: list[View]) -> None:
        for place, part in zip(_parts(src, self.axis % len(src.shape), self.sizes), dst, strict=True):
            copy(plan, place, part)


@dataclass(frozen=True)
class Unstack(Movement):
    """One tensor for each position along an axis, or for the first `count` of them."""

    axis: int = 0
    count: int = 0

    lists = ("dst",)

    def infer(self, src: TensorInfo) -> dict[str, TensorInfo]:
        axis = require_axis("axis", self.axis, len(src.shape))
        require(0 <= self.count <= src.shape[axis], f"count: {self.count} is not from 0 to {src.shape[axis]}")
        if (count := self.count or src.shape[axis]) > MAX_LAUNCHES:
            unsupported(f"dst: {count} tensors are more than {MAX_LAUNCHES}")
        return named_members("dst", [shaped(src, *spliced(src.shape, axis))] * count)

    def compose(self, plan: Plan, src: View, dst: list[View]) -> None:
        for position, part in enumerate(dst):
            copy(plan, src.at(self.axis % len(src.shape), position), part)
