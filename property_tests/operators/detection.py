"""TopKV and GenerateProposalsLayer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from property_tests.case import Case, TensorSpec
from property_tests.declared import Axes, Image
from property_tests.detection import (
    COORDINATE_SCALE,
    LAYOUT,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_PAIR,
    Detection,
    Rule,
    batch_indices,
    chance,
    choice,
    constant,
    encoded,
    part,
)
from property_tests.estimate import FORMATS, Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size
from property_tests.operators.boxes import IMAGE_SIZE, TransformParams, likely_deltas, transformed
from property_tests.precision import Precision
from property_tests.suppression import (
    FIRST,
    MOST_PICKS,
    PICK_WORK,
    SECOND,
    Candidates,
    likely_scores,
    suppress,
)


@dataclass
class TopParams:
    k: int = 1


class TopKV(Detection):
    ops: ClassVar = {"TopKV": 1}
    inputs: ClassVar = dict.fromkeys(("predictions", "targets"), Role.DATA)
    shapes: ClassVar[Mapping[str, Axes]] = {
        "predictions": ("rows", "classes"),
        "targets": ("rows",),
        "dst": ("rows",),
    }
    params = TopParams
    dtypes: ClassVar = {"F32": 3, "F16": 2, "S32": 1, "QASYMM8": 1, "QASYMM8_SIGNED": 1}
    own_knobs: ClassVar = {
        "classes": Size(),
        "rows": Size(),
        "k": Knob({1: 3, 0: 1, 2: 3, 5: 3, 17: 1, 200: 1}),
    }
    rules: ClassVar = {"k": NOT_NEGATIVE}

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return {"targets": ("U32",), "dst": ("U8",)}.get(name) or super().types(case, name)

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """In every other row, the first class has the rank k or k + 1, and is the target."""
        tensor, sizes = case.tensors[name], self.measure(case)
        if name == "targets":
            targets = batch_indices(case, chance(case, filled, filled.size), sizes["classes"])
            return encoded(tensor, targets * (np.arange(filled.size) % 2))
        rows = filled.reshape(-1, sizes["classes"]).copy()
        aimed, count = rows[::2], np.arange(len(rows[::2]))
        ranks = np.clip(sizes["k"] - (count + case.seed) % 2, 0, sizes["classes"] - 1)
        places = np.argsort(aimed, axis=1, kind="stable")[count, -1 - ranks]
        aimed[count, places], aimed[:, 0] = aimed[:, 0].copy(), aimed[count, places]
        return rows.reshape(tensor.shape)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        targets, dtype = inputs["targets"].value.ravel().astype(int), self.lead(case).dtype
        values = inputs["predictions"].value.reshape(len(targets), -1)
        exists = targets < values.shape[1]
        own = np.take_along_axis(values, (targets * exists)[:, None], 1)
        lead, margin = Estimate.exactly(values - own), 0.0
        if dtype in FORMATS:
            lead = self.arithmetic(case, precision).subtract(Estimate.exactly(values), Estimate.exactly(own))
            margin = FORMATS[dtype].epsilon
        value, low, high = (
            1.0 * (exists & ((x > margin).sum(axis=1) < case.params["k"]))
            for x in (lead.value, lead.high, lead.low)
        )
        return {"dst": Estimate(value, low, high, np.zeros(len(targets)))}


@dataclass
class ProposalParams:
    image_size: tuple[float, float] = (224.0, 224.0)
    image_scale: float = 1.0
    spatial_scale: float = 1.0
    pre_nms_top_n: int = 6000
    post_nms_top_n: int = 300
    nms_threshold: float = 0.7
    min_size: float = 16.0


class Proposals(Detection):
    ops: ClassVar = {"GenerateProposalsLayer": 1}
    inputs: ClassVar = dict.fromkeys(("scores", "deltas", "anchors"), Role.DATA)
    outputs = ("dst", "dst_scores", "count")
    shapes: ClassVar[Mapping[str, Axes]] = {
        "scores": Image((1, "height", "width", "anchors")),
        "deltas": Image((1, "height", "width", "fields")),
        "anchors": ("anchors", 4),
        "dst": ("slots", 5),
        "dst_scores": ("slots",),
        "count": (1,),
    }
    params = ProposalParams
    dtypes: ClassVar = {"F32": 3, "F16": 2, "QASYMM8": 1}
    own_knobs: ClassVar = {
        "height": Size(17),
        "width": Size(17),
        "anchors": Size(9),
        "layout": LAYOUT,
        "image_size": IMAGE_SIZE,
        "image_scale": choice(1.0, 1.7),
        "spatial_scale": choice(0.25, 0.0625, 0.3),
        "pre_nms_top_n": choice(6000, 3, 12, 40),
        "post_nms_top_n": Knob({1: 1, 5: 3, 17: 3, 40: 2}),
        "nms_threshold": choice(0.7, 0.0, 0.23, 0.41),
        "min_size": choice(0.0, 4.5, 13.3),
    }
    rules: ClassVar = {
        "image_size": POSITIVE_PAIR,
        **dict.fromkeys(("image_scale", "spatial_scale", "pre_nms_top_n", "post_nms_top_n"), POSITIVE),
        "nms_threshold": Rule(lambda threshold: 0 <= threshold <= 1, (-0.5, 1.5)),
    }

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        wider = {"anchors": ("QSYMM16",), "dst": ("QASYMM16",)} if self.lead(case).dtype == "QASYMM8" else {}
        return (wider | {"count": ("U32",)}).get(name) or super().types(case, name)

    def lengths(self, settings: Settings) -> Settings:
        total = settings["height"] * settings["width"] * settings["anchors"]
        slots = min(total, settings["pre_nms_top_n"], settings["post_nms_top_n"])
        return {"fields": 4 * settings["anchors"], "slots": max(slots, 1)}

    def default_outputs(self, case: Case) -> dict[str, TensorSpec]:
        outputs = super().default_outputs(case)
        scale = COORDINATE_SCALE if outputs["dst"].is_quantized else 1.0
        return outputs | {"dst": replace(outputs["dst"], scale=(scale,))}

    def promised(self, case: Case, backend: str) -> bool:
        return self.measure(case)["slots"] <= MOST_PICKS and super().promised(case, backend)

    def work(self, case: Case) -> int:
        return super().work(case) + self.measure(case)["slots"] * (self.lead(case).size + PICK_WORK)

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        if name == "anchors":
            return encoded(
                case.tensors[name], (chance(case, filled, filled.size // 4, 4) * 16 + 1) * [-1, -1, 1, 1]
            )
        return encoded(
            case.tensors[name], (likely_scores if name == "scores" else likely_deltas)(case, filled)
        )

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        outer, how = self.arithmetic(case, precision), ProposalParams(**case.params)
        scores, deltas, anchors = (outer.read(self.operand(case, inputs, name)) for name in self.inputs)
        arithmetic, (y, x) = outer.unstored, np.indices(scores.value.shape[1:3])
        stride = arithmetic.divide(constant(1), constant(how.spatial_scale))
        shifts = arithmetic.multiply(constant(np.stack([x, y, x, y], -1)[:, :, None]), stride)
        placed = arithmetic.add(shifts, anchors).reshaped((-1, 4))
        boxes = transformed(arithmetic, placed, deltas.reshaped((-1, 4)), TransformParams(how.image_size))
        sides = arithmetic.add(arithmetic.subtract(part(boxes, SECOND), part(boxes, FIRST)), constant(1))
        least, scores = (
            arithmetic.multiply(constant(how.min_size), constant(how.image_scale)),
            scores.reshaped((-1,)),
        )
        order = np.argsort(-scores.value, kind="stable")[: how.pre_nms_top_n]
        surely = (sides.low >= least.high).all(axis=1) & (scores.low > 0)
        maybe = ~(sides.high < least.low).any(axis=1) & (scores.high > 0)
        candidates, slots = (
            Candidates(order, 0 * order, surely[order], maybe[order]),
            self.measure(case)["slots"],
        )
        picks = suppress(arithmetic, boxes, candidates, how.nms_threshold, slots, slots, pixel=1)
        rows, dst_scores = (
            picks.listed(outer.store(part(x, order[picks.places])), slots) for x in (boxes, scores)
        )
        dst = self.stored(case, rows).moved(lambda a: np.pad(a, ((0, 0), (1, 0))))  # the image's index
        return {
            "dst": dst,
            "dst_scores": self.stored(case, dst_scores, "dst_scores"),
            "count": picks.counted(),
        }
