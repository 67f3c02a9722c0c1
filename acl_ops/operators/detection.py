"""Operators that choose among scored candidates. Lists of results have a fixed size, and end in zeros."""

import math
from dataclasses import dataclass

import numpy as np

from acl_ops import moves
from acl_ops.definition import Definition
from acl_ops.formula import Array, Index, Value, select, when, within
from acl_ops.image import channels_last_shape
from acl_ops.operators.boxes import Transform, transform_boxes
from acl_ops.plan import Plan
from acl_ops.ranking import (
    BOX,
    DROPPED,
    NONE,
    Suppression,
    count_ahead,
    count_picks,
    gather_picked,
    key_of,
    pick_boxes,
    rank_from,
)
from acl_ops.rules import dimensions, require, require_dtype, require_layout, require_positive, require_shape
from acl_ops.tensor_info import ASYMMETRIC, FLOATS, DataType, QuantizationInfo, TensorInfo
from acl_ops.view import View

EIGHTHS = QuantizationInfo((0.125,))


@dataclass(frozen=True)
class TopKV(Definition):
    """Whether each row's target is among its k best predictions"""

    k: int = 1

    inputs = ("predictions", "targets")
    dtypes = (*FLOATS, *ASYMMETRIC, DataType.S32)

    def infer(self, predictions: TensorInfo, targets: TensorInfo) -> TensorInfo:
        require(self.k >= 0, f"k: {self.k} is negative")
        require_dtype(DataType.U32, targets=targets)
        require_shape("targets", targets, shape := dimensions("predictions", predictions, 2)[:1])
        return TensorInfo(shape, DataType.U8)

    def compose(self, plan: Plan, predictions: View, targets: View, dst: View) -> None:
        is_float = predictions.dtype in FLOATS
        values, targets = (predictions if is_float else predictions.as_integers()), targets.with_rank(1)
        values, margin = values.with_rank(2), float(np.finfo(values.dtype.storage).eps if is_float else 0)
        counts = count_ahead(plan, values, targets, margin)
        views, k = (values, targets, counts, dst.with_rank(1)), int(min(self.k, values.shape[1]))
        plan.launch(_in_top, (counts.shape[0], 1), *views, k, rounds=counts.shape[1])


def _in_top(at: Index, values: Array, targets: Array, counts: Array, dst: Array, k: Value) -> None:
    row, target = at[0], targets[at[0]]
    own = values.get((row, target), exists := within(target, values.shape[1]))
    dst[row] = exists & (own == own) & (rank_from(counts, row) < k)


@dataclass(frozen=True)
class GenerateProposalsLayer(Definition):
    """Faster R-CNN's region proposals: the best transformed anchors after non-maximum suppression"""

    image_size: tuple[float, float] = (224.0, 224.0)
    image_scale: float = 1.0
    spatial_scale: float = 1.0
    pre_nms_top_n: int = 6000
    post_nms_top_n: int = 300
    nms_threshold: float = 0.7
    min_size: float = 16.0

    inputs = ("scores", "deltas", "anchors")
    outputs = ("dst", "dst_scores", "count")
    dtypes = (*FLOATS, DataType.QASYMM8)

    def infer(self, scores: TensorInfo, deltas: TensorInfo, anchors: TensorInfo) -> dict[str, TensorInfo]:
        require_positive(2, image_size=self.image_size)
        require_positive(1, image_scale=(self.image_scale,), spatial_scale=(self.spatial_scale,))
        require_positive(1, pre_nms_top_n=(self.pre_nms_top_n,), post_nms_top_n=(self.post_nms_top_n,))
        require(0 <= self.nms_threshold <= 1, f"nms_threshold: {self.nms_threshold} is not from 0 to 1")
        is_quantized = scores.dtype == DataType.QASYMM8
        require_dtype(scores.dtype, deltas=deltas)
        require_dtype(DataType.QSYMM16 if is_quantized else scores.dtype, anchors=anchors)
        require_layout("deltas", deltas, scores.layout)
        images, height, width, shapes = channels_last_shape("scores", scores)
        require(images == 1, f"scores: {images} images, expected 1")
        fits = channels_last_shape("deltas", deltas) == (1, height, width, 4 * shapes)
        require(fits, f"deltas: shape {deltas.shape} does not have four channels for each of scores")
        require_shape("anchors", anchors, (shapes, 4))
        count = int(min(self.pre_nms_top_n, self.post_nms_top_n, height * width * shapes))
        eighths = TensorInfo((count, 5), DataType.QASYMM16, quantization=EIGHTHS)
        return {
            "dst": eighths if is_quantized else TensorInfo((count, 5), scores.dtype),
            "dst_scores": TensorInfo((count,), scores.dtype, quantization=scores.quantization),
            "count": TensorInfo((1,), DataType.U32),
        }

    def compose(
        self, plan: Plan, scores: View, deltas: View, anchors: View, dst: View, dst_scores: View, count: View
    ) -> None:
        scores, dst = scores.channels_last().at(0, 0), dst.with_rank(2)
        grid, total, most = scores.shape, math.prod(scores.shape), dst.shape[0]
        placed, boxes = plan.scratch("anchors", (*grid, 4)), plan.scratch("boxes", (4, total))
        plan.launch(_place_anchors, grid, anchors.with_rank(2), placed, 1 / float(self.spatial_scale))
        limits = Transform(tuple([math.floor(side + 0.5) - 1.0 for side in self.image_size[::-1]]))
        deltas = deltas.channels_last().at(0, 0).split(2, grid[2], 4)
        transform_boxes(plan, placed, deltas, boxes.permuted(1, 0).split(0, *grid), limits)

        listed = plan.scratch("scores", (total, 1, 1))
        moves.copy(plan, scores, listed.restrided((total,), (1,)).split(0, *grid))
        keys = plan.scratch("keys", (2, total), DataType.S32)  # of all, and of those that can be picked
        plan.launch(_key_proposals, (total,), listed, boxes, keys, float(self.min_size * self.image_scale))
        picks = pick_boxes(
            plan, keys.sliced(0, 1, 1), boxes, most, Suppression(float(self.nms_threshold), most, 1.0)
        )
        if self.pre_nms_top_n < total:  # a pick depends only on better boxes, so the cut can come last
            counts = count_ahead(plan, keys.at(0, 0).broadcast((most, total)), picks.at(1, BOX))
            plan.launch(_cut, (most, 1), counts, picks, int(self.pre_nms_top_n), rounds=counts.shape[1])

        moves.fill(plan, dst.at(1, 0).as_bits(), 0)
        gather_picked(plan, boxes.permuted(1, 0).split(1, 1, 4), picks, dst.sliced(1, 1, 4).split(1, 1, 4))
        gather_picked(plan, listed, picks, dst_scores.with_rank(1).split(0, most, 1, 1))
        count_picks(plan, picks, count)


def _place_anchors(at: Index, anchors: Array, placed: Array, stride: Value) -> None:
    for side in range(4):
        placed[*at, side] = anchors[at[2], side] + at[1 - side % 2] * stride


def _key_proposals(at: Index, scores: Array, boxes: Array, keys: Array, min_size: Value) -> None:
    (box,) = at
    wide, tall = (boxes[axis + 2, box] - boxes[axis, box] + 1 >= min_size for axis in (0, 1))
    keys[0, box] = key = key_of(scores[box, 0, 0])
    keys[1, box] = select(wide & tall & (key > 0), key, DROPPED)


def _cut(at: Index, counts: Array, picks: Array, limit: Value) -> None:
    with when(rank_from(counts, at[0]) >= limit):
        picks[at[0], BOX] = NONE
