"""Pooling in two and three dimensions, and its inverse."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from acl_ops.formula import Array, Index, Value, maximum, minimum, select, sqrt, when, within
from acl_ops.image import ImageOperator, spatial_axes, with_extents
from acl_ops.moves import assign, copy
from acl_ops.plan import Plan
from acl_ops.reduction import ARG_MAX, MAX, NOWHERE, SUM, Mean, Reduction, Totals, reduce, square
from acl_ops.rules import (
    dimensions,
    require,
    require_at_least,
    require_choice,
    require_dtype,
    require_layout,
    require_shape,
)
from acl_ops.sliding import Span, Spans, over_window, slide
from acl_ops.tensor_info import (
    ASYMMETRIC,
    FLOATS,
    DataLayout,
    DataType,
    Shape,
    TensorInfo,
    ceil_div,
    dense_strides,
    keep_integers,
)
from acl_ops.view import View, merge_axes


class RootMean(NamedTuple):
    count: Any

    def __call__(self, total: Value) -> Value:
        return sqrt(total / self.count)


def _reduction(pool_type: str, count: Any) -> Reduction:
    if pool_type == "max":
        return Reduction(MAX)
    return (
        Reduction(SUM, finish=Mean(count)) if pool_type == "avg" else Reduction(SUM, square, RootMean(count))
    )


@dataclass(frozen=True)
class Windowed(ImageOperator, abstract=True):
    pool_size: Shape = (2, 2)
    stride: Shape = (1, 1)
    pad: Shape = (0, 0, 0, 0)

    dtypes = (*FLOATS, *ASYMMETRIC)
    rank: ClassVar[int] = 4

    def __post_init__(self) -> None:
        keep_integers(self, "pool_size", "stride", "pad")

    def spans(self) -> list[Span]:
        count = self.rank - 2
        require_at_least("pool_size", self.pool_size, count, 1)
        require_at_least("stride", self.stride, count, 1)
        require_at_least("pad", self.pad, 2 * count, 0)
        return list(map(Span, self.pool_size, self.stride, self.pad[::2], self.pad[1::2]))


@dataclass(frozen=True)
class Pooling(Windowed, abstract=True):
    pool_type: str = "max"
    rounding: str = "floor"
    exclude_padding: bool = False
    is_global: bool = False  # the window is the whole image, whatever its size, stride and padding

    def spans_over(self, shape: Shape, layout: DataLayout) -> Spans:
        axes, spans = spatial_axes(layout, self.rank), self.spans()
        if self.is_global:
            spans = [Span(shape[axis], 1, 0, 0) for axis in axes]
        return tuple(map(dict(zip(axes, spans, strict=True)).get, range(self.rank)))

    def pooled(self, src: TensorInfo) -> TensorInfo:
        require_choice("pool_type", self.pool_type, ("max", "avg", "l2"))
        require_choice("rounding", self.rounding, ("floor", "ceil"))
        shape = dimensions("src", src, self.rank)
        return src.like(tuple(map(self._windows, shape, self.spans_over(shape, src.layout))))

    def _windows(self, extent: int, span: Span | None) -> int:
        if span is None:
            return extent
        room = span.before + extent + span.after - span.size
        require(room >= 0, f"pool_size: {span.size} is more than the padded input's {room + span.size}")
        return 1 + (ceil_div(room, span.stride) if self.rounding == "ceil" else room // span.stride)

    def compose(self, plan: Plan, src: View, dst: View, indices: View | None = None) -> None:
        src, dst = src.with_rank(self.rank), dst.with_rank(self.rank)
        spans, axes = self.spans_over(src.shape, src.layout), spatial_axes(src.layout, self.rank)
        if indices:
            steps = dense_strides(src.shape[1:])
            slide(plan, _pool_with_indices, src, dst, spans, indices.with_rank(self.rank), steps)
        elif all(spans[a] == (src.shape[a], spans[a].stride, 0, 0) for a in axes):  # type: ignore[union-attr]
            reduce(plan, _reduction(self.pool_type, math.prod(src.shape[a] for a in axes)), src, axes, dst)
        else:
            slide(plan, _pool, src, dst, spans, self.pool_type, int(not self.exclude_padding))


def _pool(at: Index, src: Array, dst: Array, spans: Spans, pool_type: str, counts_padding: Value) -> None:
    count: Any = 1
    for position, extent, span in zip(at, src.shape, spans, strict=True):
        if span:
            start = span.start(position)
            end = minimum(start + span.size, extent + span.after * counts_padding)
            count *= maximum(end - maximum(start, -span.before * counts_padding), 1) * 1.0
    reducer, term, finish = _reduction(pool_type, count)
    (total,) = over_window(at, src, spans, reducer, lambda index: (term(src[index]),))
    dst[at] = finish(total) if finish else total


def _pool_with_indices(
    at: Index, src: Array, dst: Array, spans: Spans, indices: Array, steps: Sequence[Value]
) -> None:
    def element(index: Index) -> Totals:
        return src[index], sum(i * step for i, step in zip(index[1:], steps, strict=True))  # type: ignore[return-value]

    dst[at], position = over_window(at, src, spans, ARG_MAX, element)
    indices[at] = select(position == NOWHERE, -1, position)


@dataclass(frozen=True)
class PoolingLayer(Pooling):
    """The maximum, the mean or the root mean square of each window of an image"""

    with_indices: bool = False

    outputs = ("dst", "indices")

    def infer(self, src: TensorInfo) -> dict[str, TensorInfo]:
        dst = self.pooled(src)
        if not self.with_indices:
            return {"dst": dst}
        require(self.pool_type == "max", f"with_indices: {self.pool_type} pooling has none")
        return {"dst": dst, "indices": TensorInfo(dst.shape, DataType.U32, dst.layout)}


@dataclass(frozen=True)
class Pooling3dLayer(Pooling):
    """The maximum, the mean or the root mean square of each window of a volume"""

    pool_size: Shape = (2, 2, 2)
    stride: Shape = (1, 1, 1)
    pad: Shape = (0, 0, 0, 0, 0, 0)

    layouts = (DataLayout.NDHWC, DataLayout.NCHW)
    rank = 5

    def infer(self, src: TensorInfo) -> TensorInfo:
        return self.pooled(src)


@dataclass(frozen=True)
class MaxUnpoolingLayer(Windowed):
    """Puts each element where its index says, and zeros elsewhere"""

    inputs = ("src", "indices")

    def infer(self, src: TensorInfo, indices: TensorInfo) -> TensorInfo:
        shape, axes = dimensions("src", src, 4), spatial_axes(src.layout)
        require_dtype(DataType.U32, indices=indices)
        require_layout("indices", indices, src.layout)
        require_shape("indices", indices, shape)
        plane = [
            (shape[axis] - 1) * span.stride + span.size - span.before - span.after
            for axis, span in zip(axes, self.spans(), strict=True)
        ]
        require(min(plane) >= 1, f"pad: {list(self.pad)} leaves nothing of the output")
        return src.like(with_extents(shape, axes, tuple(plane)))

    def compose(self, plan: Plan, src: View, indices: View, dst: View) -> None:
        src, indices, dst = src.with_rank(4), indices.with_rank(4), dst.with_rank(4)
        # GLES cannot store part of a word twice at once, which overlapping windows would ask for.
        can_scatter = dst.dtype.size == 4 or plan.device.backend != "gles"
        is_flat = len(merge_axes(dst.shape[1:], dst.strides[1:])[0]) == 1
        target = dst if can_scatter and is_flat else plan.scratch("unpooled", dst.shape)
        (size,), (step,) = merge_axes(target.shape[1:], target.strides[1:])
        images = target.restrided((dst.shape[0], size), (target.strides[0], step))
        assign(plan, images, 0.0)
        shape, *steps = merge_axes(src.shape[1:], src.strides[1:], indices.strides[1:])
        src, indices = (
            view.restrided((view.shape[0], *shape), (view.strides[0], *own))
            for view, own in zip((src, indices), steps, strict=True)
        )
        plan.launch(_unpool, src.shape, src, indices, images)
        if target is not dst:
            copy(plan, target, dst)


def _unpool(at: Index, src: Array, indices: Array, images: Array) -> None:
    position = indices[at]
    with when(within(position, images.shape[1])):
        images[at[0], position] = src[at]
