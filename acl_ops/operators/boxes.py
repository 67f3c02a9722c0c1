"""Operators that make and move boxes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from acl_ops.definition import Definition
from acl_ops.formula import Array, Index, Value, clamp, exp, minimum, select
from acl_ops.image import channels_last_shape
from acl_ops.plan import SHORT_ROW, Plan
from acl_ops.rules import (
    dimensions,
    require,
    require_dtype,
    require_layout,
    require_positive,
    require_shape,
    rows_of,
)
from acl_ops.tensor_info import FLOATS, DataType, TensorInfo
from acl_ops.view import View

LARGEST_GROWTH = math.log(1000 / 16)
SAME_RATIO = 1e-6


def decoded(centre: Value, size: Value, shift: Value, growth: Value) -> tuple[Value, Value]:
    """The ends of an anchor's side, moved by `shift` times its size and stretched by exp(`growth`)."""
    centre, half = centre + shift * size, 0.5 * exp(growth) * size
    return centre - half, centre + half


class Transform(NamedTuple):
    last_pixel: tuple[float, ...]  # (x, y)
    per_delta: tuple[float, ...] = (1.0,) * 4
    before: float = 1.0
    after: float = 1.0
    largest_growth: float = LARGEST_GROWTH
    correction: float = 0.0


def transform_boxes(plan: Plan, boxes: View, deltas: View, dst: View, transform: Transform) -> None:
    """Of views with three axes and then (x1, y1, x2, y2). `boxes` broadcasts."""
    views = [boxes.broadcast(dst.shape), deltas, dst]
    if dst.shape[2] < min(SHORT_ROW, dst.shape[1]):
        views = [view.permuted(0, 2, 1, 3) for view in views]
    plan.launch(_transform, views[2].shape[:3], *views, transform)


def _transform(at: Index, boxes: Array, deltas: Array, dst: Array, how: Transform) -> None:
    for axis in (0, 1):
        low, high = (boxes[*at, n] * how.before for n in (axis, axis + 2))
        shift, growth = (deltas[*at, n] * how.per_delta[n] for n in (axis, axis + 2))
        size = high - low + 1
        low, high = decoded(low + 0.5 * size, size, shift, minimum(growth, how.largest_growth))
        dst[*at, axis] = how.after * clamp(low, 0, how.last_pixel[axis])
        dst[*at, axis + 2] = how.after * clamp(high - how.correction, 0, how.last_pixel[axis])


@dataclass(frozen=True)
class BoundingBoxTransform(Definition):
    """Boxes moved and stretched by the deltas of each class, and clipped to the image"""

    image_size: tuple[float, float] = (224.0, 224.0)
    image_scale: float = 1.0
    apply_scale: bool = False
    weights: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    correct_transform_coords: bool = False
    bbox_xform_clip: float = LARGEST_GROWTH

    inputs = ("boxes", "deltas")
    dtypes = (*FLOATS, DataType.QASYMM16)

    def infer(self, boxes: TensorInfo, deltas: TensorInfo) -> TensorInfo:
        require_positive(2, image_size=self.image_size)
        require_positive(4, weights=self.weights)
        require_positive(1, image_scale=(self.image_scale,))
        require_dtype(DataType.QASYMM8 if boxes.dtype == DataType.QASYMM16 else boxes.dtype, deltas=deltas)
        classes = max(1, dimensions("deltas", deltas, 2)[1] // 4)
        require_shape("deltas", deltas, shape := (rows_of("boxes", boxes, 4), 4 * classes))
        return boxes.like(shape)

    def compose(self, plan: Plan, boxes: View, deltas: View, dst: View) -> None:
        transform = Transform(
            tuple([float(np.floor(side / self.image_scale + 0.5)) - 1 for side in self.image_size[::-1]]),
            tuple([1 / float(weight) for weight in self.weights]),
            1 / float(self.image_scale),
            float(self.image_scale if self.apply_scale else 1),
            float(self.bbox_xform_clip),
            float(self.correct_transform_coords),
        )
        boxes, deltas, dst = (v.with_rank(3).split(2, v.shape[-1] // 4, 4) for v in (boxes, deltas, dst))
        transform_boxes(plan, boxes, deltas, dst, transform)


@dataclass(frozen=True)
class PriorBoxLayer(Definition):
    """SSD's default boxes for each pixel of a feature map, and their variances"""

    min_sizes: tuple[float, ...] = (30.0,)
    max_sizes: tuple[float, ...] = ()
    aspect_ratios: tuple[float, ...] = ()
    flip: bool = True
    clip: bool = False
    variances: tuple[float, ...] = (0.1,)
    offset: float = 0.5
    steps: tuple[float, float] = (0.0, 0.0)  # or the image's size over the feature map's
    image_size: tuple[int, int] = (0, 0)  # or that of `image`

    inputs = ("src", "image")
    dtypes = (DataType.F32,)

    def infer(self, src: TensorInfo, image: TensorInfo) -> TensorInfo:
        require_dtype(src.dtype, image=image)
        require_layout("image", image, src.layout)
        require_positive(max(1, len(self.min_sizes)), min_sizes=self.min_sizes)
        require_positive(len(self.aspect_ratios), aspect_ratios=self.aspect_ratios)
        require_positive(1 if len(self.variances) == 1 else 4, variances=self.variances)
        if self.max_sizes:
            require_positive(len(self.min_sizes), max_sizes=self.max_sizes)
            pairs = zip(self.min_sizes, self.max_sizes, strict=True)
            require(all(low <= high for low, high in pairs), "max_sizes: one is below its min size")
        for name, pair in (("steps", self.steps), ("image_size", self.image_size)):
            require(len(pair) == 2 and min(pair) >= 0, f"{name}: {pair} is not a pair of at least 0")
        channels_last_shape("image", image)
        _, height, width, _ = channels_last_shape("src", src)
        return TensorInfo((2, height * width * 4 * len(self._sides())), src.dtype)

    def _sides(self) -> list[tuple[float, float]]:
        """The width and height of each prior."""
        ratios = [1.0]
        for ratio in self.aspect_ratios:
            if all(abs(ratio - known) >= SAME_RATIO for known in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        sides = []
        for n, size in enumerate(self.min_sizes):
            squares = [size, math.sqrt(size * self.max_sizes[n])] if self.max_sizes else [size]
            sides += [(side, side) for side in squares]
            sides += [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sides

    def compose(self, plan: Plan, src: View, image: View, dst: View) -> None:
        src, image = src.channels_last(), image.channels_last()
        (height, width), sides = src.shape[1:3], self._sides()
        size = self.image_size if all(self.image_size) else image.shape[1:3]
        steps = self.steps if all(self.steps) else (size[0] / height, size[1] / width)

        def first_cell() -> np.ndarray:
            """The corners, how they move from one row and from one column to the next, and the variances."""
            down, across = np.diag(steps)[:, ::-1]
            corners = self.offset * (down + across) + np.array(sides)[:, None] * [[-0.5], [0.5]]
            rows = [np.resize(row / size[::-1], corners.size) for row in (corners, down, across)]
            return np.stack([*rows, np.resize(self.variances, corners.size)])

        table = plan.constant("priors", (4, 4 * len(sides)), DataType.F32, first_cell)
        dst = dst.with_rank(2).split(1, height, width, table.shape[1])
        plan.launch(_priors, dst.shape[1:], table, dst, bool(self.clip), (src, image))


def _priors(at: Index, table: Array, dst: Array, clip: Value, held: tuple[Array, ...]) -> None:
    """It reads nothing of `held`, but a function marks the inputs that no kernel takes as unused."""
    y, x, field = at
    corner = table[0, field] + y * table[1, field] + x * table[2, field]
    dst[0, *at], dst[1, *at] = select(clip, clamp(corner, 0, 1), corner), table[3, field]
