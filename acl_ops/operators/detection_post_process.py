"""The last layer of an SSD detector."""

from dataclasses import dataclass

from acl_ops import moves
from acl_ops.definition import Definition
from acl_ops.formula import Array, Index, Value, Variable, fold, loop, maximum, select
from acl_ops.operators.boxes import decoded
from acl_ops.plan import SHORT_ROW, Plan
from acl_ops.ranking import (
    BOX,
    CLASS,
    DROPPED,
    NONE,
    Suppression,
    ahead,
    count_picks,
    foremost,
    gather_picked,
    key_of,
    pick_boxes,
)
from acl_ops.rules import require, require_dtype, require_positive, require_shape, rows_of
from acl_ops.tensor_info import ASYMMETRIC, DataType, TensorInfo
from acl_ops.view import View


@dataclass(frozen=True)
class DetectionPostProcessLayer(Definition):
    """SSD's detections: decoded boxes with their classes and scores, after non-maximum suppression"""

    max_detections: int = 10
    max_classes_per_detection: int = 1
    score_threshold: float = 0.0
    iou_threshold: float = 0.5
    scales: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0)  # of y, x, height and width
    use_regular_nms: bool = False
    detections_per_class: int = 100

    inputs = ("box_encodings", "scores", "anchors")
    outputs = ("dst", "dst_classes", "dst_scores", "count")
    dtypes = (DataType.F32, *ASYMMETRIC)

    def infer(self, encodings: TensorInfo, scores: TensorInfo, anchors: TensorInfo) -> dict[str, TensorInfo]:
        counts = "max_detections", "max_classes_per_detection", "detections_per_class"
        require_positive(1, **{name: (getattr(self, name),) for name in counts})
        require_positive(4, scales=self.scales)
        require(
            0 < self.iou_threshold <= 1, f"iou_threshold: {self.iou_threshold} is not above 0 and at most 1"
        )
        require_dtype(encodings.dtype, scores=scores, anchors=anchors)
        boxes = rows_of("box_encodings", encodings, 4)
        require_shape("anchors", anchors, (boxes, 4))
        require_shape("scores", scores, (boxes, max(2, scores.shape[-1])))
        slots = int(self.max_detections * self.max_classes_per_detection)
        shapes = (slots, 4), (slots,), (slots,), (1,)
        return {name: TensorInfo(shape) for name, shape in zip(self.outputs, shapes, strict=True)}

    def compose(self, plan: Plan, encodings: View, scores: View, anchors: View, *outputs: View) -> None:
        scores = scores.with_rank(2).sliced(1, 1, scores.shape[-1] - 1)  # without the background
        (total, classes), most = scores.shape, int(self.max_detections)
        boxes, per_unit = (
            plan.scratch("boxes", (4, total)),
            tuple([1 / float(scale) for scale in self.scales]),
        )
        plan.launch(_decode, (total,), encodings.with_rank(2), anchors.with_rank(2), boxes, per_unit)

        lists, each = (
            (classes, 1) if self.use_regular_nms else (1, int(min(self.max_classes_per_detection, classes)))
        )
        keys, rivals = plan.scratch("keys", (lists, total), DataType.S32), classes // lists
        rivalries = scores.split(1, lists, rivals)
        shape = (lists, 1, total) if rivals < SHORT_ROW else (lists, total, 1)
        plan.launch(_key_best, shape, rivalries, keys, float(self.score_threshold), rounds=rivals)
        per_class = int(min(self.detections_per_class, most)) if self.use_regular_nms else most
        picks = pick_boxes(plan, keys, boxes, most, Suppression(float(self.iou_threshold), per_class))

        dst, dst_classes, dst_scores, count = outputs
        slots, lists_of_slots = (
            dst_scores.shape[-1],
            (dst.with_rank(2), dst_classes.with_rank(1), dst_scores.with_rank(1)),
        )
        if slots > most * each:
            for view in lists_of_slots:
                moves.fill(plan, view, 0)
        dst, dst_classes, dst_scores = (
            v.sliced(0, 0, most * each).split(0, most, each) for v in lists_of_slots
        )
        gather_picked(plan, boxes.permuted(1, 0).split(1, 1, 4).broadcast((total, each, 4)), picks, dst)
        plan.launch(_label, (most, 1), rivalries, picks, dst_classes, dst_scores, rounds=each * (rivals + 1))
        count_picks(plan, picks, count, each)


def _decode(at: Index, encodings: Array, anchors: Array, boxes: Array, per_unit: Index) -> None:
    (box,) = at
    for axis in (0, 1):
        shift, growth = (encodings[box, n] * per_unit[n] for n in (axis, axis + 2))
        boxes[axis, box], boxes[axis + 2, box] = decoded(
            anchors[box, axis], anchors[box, axis + 2], shift, growth
        )


def _key_best(at: Index, scores: Array, keys: Array, threshold: Value) -> None:
    """A box enters each list with the best of its scores among that list's classes."""
    own, box = at[0], at[1] + at[2]
    key = fold(scores.shape[2], lambda n: key_of(scores[box, own, n]), maximum, DROPPED)
    keys[own, box] = select(key >= key_of(threshold), key, DROPPED)


def _label(at: Index, scores: Array, picks: Array, dst_classes: Array, dst_scores: Array) -> None:
    """The best classes of a pick within its list, in order."""
    own, box, rivals = picks[at[0], CLASS], picks[at[0], BOX], scores.shape[2]
    last = Variable(2**31 - 1), Variable(0)

    def candidate(n: Value) -> Index:
        key = key_of(scores[box, own, n])
        return select(ahead(last, (key, n)), key, DROPPED), select(ahead(last, (key, n)), n, rivals)

    for slot in loop(dst_scores.shape[1]):
        key, best = fold(select(box == NONE, 0, rivals), candidate, foremost, (DROPPED, rivals))
        last[0].set(key)
        last[1].set(best)
        dst_classes[at[0], slot] = select(best < rivals, own + best, 0)
        dst_scores[at[0], slot] = scores.get((box, own, best), best < rivals)
