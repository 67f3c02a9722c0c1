"""Operators that cut regions out of images. A coordinate that comes from a tensor is checked before use."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from acl_ops.formula import (
    Array,
    Index,
    Kind,
    Value,
    Variable,
    ceil,
    clamp,
    floor,
    loop,
    maximum,
    minimum,
    select,
    to_int,
    when,
    within,
)
from acl_ops.image import ImageOperator, channels_last_shape
from acl_ops.plan import Plan
from acl_ops.rules import (
    require,
    require_dtype,
    require_positive,
    rows_of,
    unsupported,
)
from acl_ops.tensor_info import (
    ASYMMETRIC,
    FLOATS,
    DataLayout,
    DataType,
    Shape,
    TensorInfo,
    ceil_div,
    keep_integers,
)
from acl_ops.view import View

FARTHEST = 2**29  # pixel coordinate, so that differences fit 32 bits
MAX_OUTPUT_SIDE = 2**15


def nearest_pixel(x: Value) -> Value:
    """Ties go up."""
    return clamp(to_int(floor(x + 0.5)), -FARTHEST, FARTHEST)


def share(part: Value, length: Value, parts: Value) -> tuple[Value, Value]:
    """divmod(part · length, parts), without overflow."""
    rest = part * (length % parts)
    return part * (length // parts) + rest // parts, rest % parts


class Patches(ImageOperator, abstract=True):
    """`dst` is a batch of small images in the layout of `src`."""

    def patches(self, src: TensorInfo, count: int, size: Shape) -> TensorInfo:
        require_positive(2, output_size=size)
        channels = channels_last_shape("src", src)[3]
        return src.like(
            (count, *size, channels) if src.layout == DataLayout.NHWC else (count, channels, *size)
        )


@dataclass(frozen=True)
class Resampling(Patches, abstract=True):
    output_size: tuple[int, int] = (7, 7)

    def __post_init__(self) -> None:
        keep_integers(self, "output_size")

    def images(self, src: View, dst: View) -> tuple[View, View]:
        if max(self.output_size) > MAX_OUTPUT_SIDE:
            unsupported(f"output_size: {self.output_size} is past {MAX_OUTPUT_SIDE}")
        return src.channels_last(), dst.channels_last()


@dataclass(frozen=True)
class RoiLayer(Resampling, abstract=True):
    spatial_scale: float = 1.0

    inputs = ("src", "rois")
    dtypes = (*FLOATS, *ASYMMETRIC)

    def pooled(self, src: TensorInfo, rois: TensorInfo, dtype: DataType) -> TensorInfo:
        require_dtype(dtype, rois=rois)
        require_positive(1, spatial_scale=(self.spatial_scale,))
        return self.patches(src, rows_of("rois", rois, 5), self.output_size)


class Sampling(NamedTuple):
    scale: float
    shift: float
    least_size: float
    fewest: int  # samples along each axis of a bin
    most: Shape


@dataclass(frozen=True)
class ROIAlignLayer(RoiLayer):
    """The mean of bilinear samples in each bin of each region"""

    sampling_ratio: int = 0  # or about one sample a pixel
    aligned: bool = False

    def infer(self, src: TensorInfo, rois: TensorInfo) -> TensorInfo:
        require(self.sampling_ratio >= 0, f"sampling_ratio: {self.sampling_ratio} is negative")
        return self.pooled(src, rois, DataType.QASYMM16 if src.dtype in ASYMMETRIC else src.dtype)

    def compose(self, plan: Plan, src: View, rois: View, dst: View) -> None:
        (src, dst), rois, ratio = self.images(src, dst), rois.with_rank(2), int(self.sampling_ratio)
        down, across = (ratio or ceil_div(src.shape[a], dst.shape[a]) + 1 for a in (1, 2))
        shift, least_size = (0.5, 0.0) if self.aligned else (0.0, 1.0)
        sampling = Sampling(float(self.spatial_scale), shift, least_size, max(ratio, 1), (down, across))
        batches = rois if rois.dtype in FLOATS else rois.as_integers()
        plan.launch(align, dst.shape, src, rois, batches, dst, sampling, rounds=down * (across + 1))


def align(at: Index, src: Array, rois: Array, batches: Array, dst: Array, sampling: Sampling) -> None:
    roi, channel = at[0], at[3]
    batch = to_int(batches[roi, 0].to(Kind.FLOAT))

    def samples(axis: int) -> tuple[Value, Value, Value]:
        """Where the bin starts, the step between its samples, and their number."""
        low, high, bins = rois[roi, 3 - axis], rois[roi, 5 - axis], dst.shape[axis]
        size = maximum((high - low) * sampling.scale, sampling.least_size)
        pixels = maximum(to_int(ceil(size)), 1)
        count = clamp((pixels - 1) // bins + 1, sampling.fewest, sampling.most[axis - 1])
        bin_size = size / bins
        return low * sampling.scale - sampling.shift + at[axis] * bin_size, bin_size / count, count

    (top, step_y, down), (left, step_x, across) = samples(1), samples(2)
    total = Variable(0.0)
    for i in loop(down):
        near_y, y0, y1, dy = _neighbours(top + (i + 0.5) * step_y, src.shape[1])
        for j in loop(across):
            near_x, x0, x1, dx = _neighbours(left + (j + 0.5) * step_x, src.shape[2])
            with when(near_y & near_x & within(batch, src.shape[0])):
                upper, lower = (
                    blend(src[batch, y, x0, channel], src[batch, y, x1, channel], dx) for y in (y0, y1)
                )
                total += blend(upper, lower, dy)
    dst[at] = total * (1.0 / (down.to(Kind.FLOAT) * across))


def _neighbours(position: Value, extent: Value) -> tuple[Value, Value, Value, Value]:
    """Whether a sample counts, the pixels on either side of it, and the weight of the second."""
    inside = clamp(position, 0, extent - 1)
    first = clamp(to_int(inside), 0, extent - 1)
    return (position >= -1) & (position <= extent), first, minimum(first + 1, extent - 1), inside - first


def blend(first: Value, second: Value, weight: Value) -> Value:
    return first * (1 - weight) + second * weight


@dataclass(frozen=True)
class ROIPoolingLayer(RoiLayer):
    """The maximum in each bin of each region"""

    def infer(self, src: TensorInfo, rois: TensorInfo) -> TensorInfo:
        return self.pooled(src, rois, DataType.U16)

    def compose(self, plan: Plan, src: View, rois: View, dst: View) -> None:
        src, dst = self.images(src, dst)
        rounds = src.shape[1] * (src.shape[2] + 1)  # a region may be so large that one bin holds the image
        plan.launch(pool, dst.shape, src, rois.with_rank(2), dst, float(self.spatial_scale), rounds=rounds)


def pool(at: Index, src: Array, rois: Array, dst: Array, scale: Value) -> None:
    roi, channel = at[0], at[3]

    def edges(axis: int) -> list[Value]:
        low, high = rois[roi, 3 - axis], rois[roi, 5 - axis]
        start, size = nearest_pixel(low * scale), maximum(nearest_pixel((high - low) * scale), 1)
        return [
            minimum(start + share(at[axis] + n, size, dst.shape[axis])[0], src.shape[axis]) for n in (0, 1)
        ]

    batch, (top, bottom), (left, right) = rois[roi, 0], edges(1), edges(2)
    has_pixels = (batch < src.shape[0]) & (top < bottom) & (left < right)
    largest = Variable(select(has_pixels, -math.inf, 0.0))
    with when(has_pixels):
        for y in loop(top, bottom):
            for x in loop(left, right):
                largest.set(maximum(largest, src[batch, y, x, channel]))
    dst[at] = largest
