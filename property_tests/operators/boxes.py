"""BoundingBoxTransform and PriorBoxLayer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from property_tests.case import Case
from property_tests.declared import IMAGE, Axes, Image
from property_tests.detection import (
    LAYOUT,
    POSITIVE,
    POSITIVE_PAIR,
    Detection,
    Rule,
    all_positive,
    chance,
    choice,
    constant,
    encoded,
    mapped,
    part,
    unmodelled,
)
from property_tests.estimate import Arithmetic, Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.resampling import stacked
from property_tests.suppression import FIRST, SECOND, corners, decode

IMAGE_SIZE = choice((224.0, 224.0), (61.0, 97.0), (300.0, 171.0))


@dataclass
class TransformParams:
    image_size: tuple[float, float] = (224.0, 224.0)
    image_scale: float = 1.0
    apply_scale: bool = False
    weights: tuple[float, float, float, float] = (1.0, 1.0, 1.0, 1.0)
    correct_transform_coords: bool = False
    bbox_xform_clip: float = math.log(1000 / 16)


def transformed(arithmetic: Arithmetic, boxes: Estimate, deltas: Estimate, how: TransformParams) -> Estimate:
    boxes = arithmetic.divide(boxes, constant(how.image_scale))
    deltas = arithmetic.divide(deltas, constant(how.weights))
    size = arithmetic.add(arithmetic.subtract(part(boxes, SECOND), part(boxes, FIRST)), constant(1))
    centre = arithmetic.add(part(boxes, FIRST), size.scaled(0.5))
    growth = arithmetic.store(mapped(lambda x: np.minimum(x, how.bbox_xform_clip), part(deltas, SECOND)))
    low, high = decode(arithmetic, centre, size, part(deltas, FIRST), growth)
    moved = corners(low, arithmetic.subtract(high, constant(how.correct_transform_coords)))
    sides = arithmetic.divide(constant(how.image_size[::-1] * 2), constant(how.image_scale))
    last = mapped(lambda side: np.floor(side + 0.5) - 1, sides)
    pairs = (moved.value, last.value), (moved.low, last.low), (moved.high, last.high)
    value, lowest, highest = (np.minimum(np.maximum(x, 0), limit) for x, limit in pairs)
    clipped = Estimate(value, lowest, highest, moved.variance)
    return arithmetic.multiply(clipped, constant(how.image_scale if how.apply_scale else 1))


def likely_deltas(case: Case, filled: np.ndarray) -> np.ndarray:
    """Within a half, but for one in 32 that is from -6 to 6."""
    deltas, rarity = chance(case, filled, 2, filled.size)
    return (deltas - 0.5) * np.where(rarity < 1 / 32, 12, 1)


class BoxTransform(Detection):
    ops: ClassVar = {"BoundingBoxTransform": 1}
    inputs: ClassVar = dict.fromkeys(("boxes", "deltas"), Role.DATA)
    shapes: ClassVar[Mapping[str, Axes]] = {
        "boxes": ("regions", 4),
        "deltas": ("regions", "fields"),
        "dst": ("regions", "fields"),
    }
    params = TransformParams
    dtypes: ClassVar = {"F32": 3, "F16": 2, "QASYMM16": 1}
    own_knobs: ClassVar = {
        "regions": Size(),
        "classes": Size(33),
        "image_size": IMAGE_SIZE,
        "image_scale": choice(1.0, 0.5, 1.7),
        "apply_scale": flag(0.5),
        "weights": choice((1.0, 1.0, 1.0, 1.0), (10.0, 10.0, 5.0, 5.0), (0.7, 2.0, 0.9, 3.0)),
        "correct_transform_coords": flag(0.5),
        "bbox_xform_clip": choice(TransformParams.bbox_xform_clip, 0.25),
    }
    rules: ClassVar = {
        "image_size": POSITIVE_PAIR,
        "image_scale": POSITIVE,
        "weights": Rule(all_positive, ([1, 1, 0, 1],)),
    }

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        is_narrow = name == "deltas" and self.lead(case).dtype == "QASYMM16"
        return ("QASYMM8",) if is_narrow else super().types(case, name)

    def lengths(self, settings: Settings) -> Settings:
        return {"fields": 4 * settings["classes"]}

    def recovered(self, found: Settings) -> Settings:
        return {"classes": max(1, found["fields"] // 4)}

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        if name == "deltas":
            return encoded(
                case.tensors[name], likely_deltas(case, filled).reshape(-1, 4) * case.params["weights"]
            )
        low, size = chance(case, filled, 2, filled.size // 4, 2) * case.params["image_size"][::-1]
        return encoded(case.tensors[name], np.hstack([low * 0.75, low * 0.75 + size * 0.375]))

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic = self.arithmetic(case, precision)
        boxes, deltas = (
            arithmetic.read(self.operand(case, inputs, name)).moved(lambda a: a.reshape(len(a), -1, 4))
            for name in self.inputs
        )
        moved = transformed(arithmetic.unstored, boxes, deltas, TransformParams(**case.params))
        return self.result(case, unmodelled(arithmetic.store(moved)))


@dataclass
class PriorParams:
    min_sizes: tuple[float, ...] = (30.0,)
    max_sizes: tuple[float, ...] = ()
    aspect_ratios: tuple[float, ...] = ()
    flip: bool = True
    clip: bool = False
    variances: tuple[float, ...] = (0.1,)
    offset: float = 0.5
    steps: tuple[float, float] = (0.0, 0.0)
    image_size: tuple[int, int] = (0, 0)


def _ratios(settings: Settings) -> list[float]:
    """Other than 1, and each once."""
    kept = [1.0]
    for ratio in settings["aspect_ratios"]:
        if ratio > 0 and np.abs(np.subtract(kept, ratio)).min() >= 1e-6:
            kept += [ratio, 1 / ratio][: 1 + settings["flip"]]
    return kept[1:]


def _wrong_max_sizes(case: Case) -> Case:
    least = case.params["min_sizes"]
    return case.with_params(max_sizes=[*least, 999.0] if case.seed % 2 else [size / 2 for size in least])


class PriorBox(Detection):
    ops: ClassVar = {"PriorBoxLayer": 1}
    inputs: ClassVar = dict.fromkeys(("src", "image"), Role.DATA)
    shapes: ClassVar[Mapping[str, Axes]] = {
        "src": IMAGE,
        "image": Image(("images", "image_height", "image_width", "colours")),
        "dst": (2, "fields"),
    }
    params = PriorParams
    dtypes: ClassVar = {"F32": 1}
    own_knobs: ClassVar[Mapping[str, Knob]] = {
        **dict.fromkeys(("height", "width"), Size(17)),
        **dict.fromkeys(("image_height", "image_width"), Size(33)),
        **dict.fromkeys(("batch", "channels", "images", "colours"), choice(1, 2)),
        "layout": LAYOUT,
        "min_sizes": choice((2.0,), (3.3, 8.0), (1.0, 5.0, 30.0)),
        "has_max_sizes": flag(0.5),
        "aspect_ratios": choice((), (2.0,), (2.0, 3.0), (1.0, 0.5, 2.0, 0.3)),
        "flip": flag(0.5),
        "clip": flag(0.3),
        "variances": choice((0.1,), (0.1, 0.15, 0.2, 0.25)),
        "offset": choice(0.5, 0.0, 0.3),
        "steps": choice((0.0, 0.0), (2.0, 3.5), (0.0, 4.0)),
        "image_size": choice((0, 0), (30, 47), (9, 0)),
    }
    rules: ClassVar = {
        "min_sizes": Rule(lambda sizes: bool(sizes) and all_positive(sizes), ([], [0.0])),
        "aspect_ratios": Rule(all_positive, ([-2.0],)),
        "variances": Rule(lambda v: len(v) in (1, 4) and all_positive(v), ([0.1, 0.2], [0.0])),
        "steps": Rule(lambda pair: min(pair) >= 0, ([-1.0, 1.0],)),
        "image_size": Rule(lambda pair: min(pair) >= 0, ([5, -5],)),
    }
    own_breaks: ClassVar = {"max sizes": _wrong_max_sizes}

    def lengths(self, settings: Settings) -> Settings:
        priors = len(settings["min_sizes"]) * (1 + settings["has_max_sizes"] + len(_ratios(settings)))
        return {"fields": 4 * settings["height"] * settings["width"] * max(priors, 1)}

    def parameters(self, settings: Settings) -> dict[str, Any]:
        larger = [size + 1.5 * (n + 1) for n, size in enumerate(settings["min_sizes"])]
        return super().parameters(settings) | {"max_sizes": larger if settings["has_max_sizes"] else []}

    def recovered(self, found: Settings) -> Settings:
        return {"has_max_sizes": bool(found["max_sizes"])}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from (flaws := list(super().own_flaws(case)))
        least, most = case.params["min_sizes"], case.params["max_sizes"]
        if most and not flaws and (len(most) != len(least) or np.less(most, least).any()):
            yield "max sizes"

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, given = self.arithmetic(case, precision), self.measure(case)
        sides = []
        for n, size in enumerate(map(constant, given["min_sizes"])):
            sides += [size, size]
            if given["max_sizes"]:
                sides += 2 * [
                    arithmetic.builtin("sqrt", arithmetic.multiply(size, constant(given["max_sizes"][n])))
                ]
            for root in (arithmetic.builtin("sqrt", constant(ratio)) for ratio in _ratios(given)):
                sides += [arithmetic.multiply(size, root), arithmetic.divide(size, root)]
        half = stacked(sides).reshaped((-1, 2)).scaled(0.5)
        image = (
            given["image_size"] if all(given["image_size"]) else (given["image_height"], given["image_width"])
        )
        image, cells = constant(image[::-1]), (given["width"], given["height"])
        step = (
            constant(given["steps"][::-1])
            if all(given["steps"])
            else arithmetic.divide(image, constant(cells))
        )
        cell = constant(np.stack(np.meshgrid(*map(np.arange, cells)), -1).reshape(-1, 1, 2))
        centre = arithmetic.multiply(arithmetic.add(cell, constant(given["offset"])), step)
        centre, half = arithmetic.divide(centre, image), arithmetic.divide(half, image)
        boxes = corners(arithmetic.subtract(centre, half), arithmetic.add(centre, half)).reshaped((-1,))
        boxes = mapped(lambda x: np.clip(x, 0, 1), boxes) if given["clip"] else boxes
        return {"dst": unmodelled(stacked([boxes, constant(np.resize(given["variances"], given["fields"]))]))}
