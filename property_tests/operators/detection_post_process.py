"""DetectionPostProcessLayer. Of equal scores the lower class is better, and then the earlier box."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from property_tests.case import Case, limits_of
from property_tests.declared import Axes
from property_tests.detection import (
    POSITIVE,
    Detection,
    Rule,
    all_positive,
    chance,
    choice,
    constant,
    encoded,
    part,
)
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.operators.boxes import likely_deltas
from property_tests.precision import Precision
from property_tests.quantization import f32
from property_tests.suppression import (
    FIRST,
    MOST_PICKS,
    PICK_WORK,
    SECOND,
    Candidates,
    corners,
    decode,
    likely_scores,
    suppress,
)

CHUNK = 2048  # boxes of one class, for which a GPU takes one round


@dataclass
class PostProcessParams:
    max_detections: int = 10
    max_classes_per_detection: int = 1
    score_threshold: float = 0.0
    iou_threshold: float = 0.5
    scales: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0)
    use_regular_nms: bool = False
    detections_per_class: int = 100


class PostProcess(Detection):
    ops: ClassVar = {"DetectionPostProcessLayer": 1}
    inputs: ClassVar = dict.fromkeys(("box_encodings", "scores", "anchors"), Role.DATA)
    outputs = ("dst", "dst_classes", "dst_scores", "count")
    shapes: ClassVar[Mapping[str, Axes]] = {
        "box_encodings": ("boxes", 4),
        "scores": ("boxes", "columns"),
        "anchors": ("boxes", 4),
        "dst": ("slots", 4),
        "dst_classes": ("slots",),
        "dst_scores": ("slots",),
        "count": (1,),
    }
    params = PostProcessParams
    dtypes: ClassVar = {"F32": 3, "QASYMM8": 1, "QASYMM8_SIGNED": 1}
    own_knobs: ClassVar = {
        "boxes": Size(),
        "classes": Size(17),
        "use_regular_nms": flag(0.5),
        "max_detections": Knob({1: 1, 3: 2, 10: 3, 25: 2}),
        "max_classes_per_detection": Knob({1: 3, 2: 1, 5: 1}),
        "detections_per_class": choice(100, 1, 3),
        "score_threshold": choice(0.0, -1.0, 0.5, 0.7),
        "iou_threshold": choice(0.5, 0.1, 0.3),
        "scales": choice((10.0, 10.0, 5.0, 5.0), (1.0, 2.0, 0.7, 3.0)),
    }
    rules: ClassVar = {
        **dict.fromkeys(("max_detections", "max_classes_per_detection", "detections_per_class"), POSITIVE),
        "iou_threshold": Rule(lambda threshold: 0 < threshold <= 1, (0.0, 1.5)),
        "scales": Rule(all_positive, ([1, 0, 1, 1],)),
    }

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return ("F32",) if name in self.outputs else super().types(case, name)

    def lengths(self, settings: Settings) -> Settings:
        slots = settings["max_detections"] * settings["max_classes_per_detection"]
        return {"columns": settings["classes"] + 1, "slots": max(slots, 1)}

    def recovered(self, found: Settings) -> Settings:
        return {"classes": max(1, found["columns"] - 1)}

    def quantize(self, case: Case, style: int) -> Case:
        case, lowest = super().quantize(case, style), limits_of(self.lead(case).dtype)[0]
        case = case.with_tensor("scores", scale=(2.0**-8,), offset=lowest + 32)
        return case.with_tensor("anchors", scale=(f32(0.0043),), offset=lowest + 7)

    def gpu_rounds(self, sizes: Settings) -> int:
        if sizes["use_regular_nms"]:
            return sizes["classes"] * math.ceil(sizes["boxes"] / CHUNK)
        return (sizes["classes"] + 1) * min(sizes["classes"], sizes["max_classes_per_detection"])

    def promised(self, case: Case, backend: str) -> bool:
        return case.params["max_detections"] <= MOST_PICKS and super().promised(case, backend)

    def work(self, case: Case) -> int:
        return super().work(case) + case.params["max_detections"] * (case.tensors["scores"].size + PICK_WORK)

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        if name == "scores":
            return encoded(case.tensors[name], likely_scores(case, filled))
        if name == "anchors":
            return encoded(case.tensors[name], chance(case, filled, filled.size) * 0.5 + 0.25)
        return encoded(case.tensors[name], likely_deltas(case, filled).reshape(-1, 4) * case.params["scales"])

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, how = self.arithmetic(case, precision), PostProcessParams(**case.params)
        encodings, scores, anchors = (self.operand(case, inputs, name) for name in self.inputs)
        deltas, scores = arithmetic.divide(encodings, constant(how.scales)), part(scores, np.s_[:, 1:])
        boxes = corners(
            *decode(arithmetic, *(part(x, pair) for x in (anchors, deltas) for pair in (FIRST, SECOND)))
        )
        if how.use_regular_nms:
            lists, box = np.divmod(np.argsort(-scores.value.T, axis=None, kind="stable"), len(scores.value))
            labels, per_class = lists[:, None], how.detections_per_class
        else:
            box = np.argsort(-scores.value.max(axis=1), kind="stable")
            labels = np.argsort(-scores.value[box], axis=1, kind="stable")[:, : how.max_classes_per_detection]
            lists, per_class = 0 * box, how.max_detections
        best, threshold = part(scores, (box, labels[:, 0])), constant(how.score_threshold)
        candidates = Candidates(box, lists, best.low >= threshold.high, best.high >= threshold.low)
        picks = suppress(arithmetic, boxes, candidates, how.iou_threshold, how.max_detections, per_class)
        each, slots = labels.shape[1], self.measure(case)["slots"]
        box, labels = np.repeat(box[picks.places], each), labels[picks.places].ravel()
        rows = part(boxes, box), constant(labels), part(scores, (box, labels))
        lists_of_rows = (picks.listed(x, slots, each) for x in rows)
        return dict(zip(self.outputs, (*lists_of_rows, picks.counted(each)), strict=True))
