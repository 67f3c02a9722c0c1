"""Crop and CropResize."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.case import Case
from property_tests.declared import IMAGE, Axes, Image
from property_tests.detection import (
    LAYOUT,
    POSITIVE_PAIR,
    Detection,
    Rule,
    batch_indices,
    chance,
    choice,
    constant,
    encoded,
    mapped,
    part,
    unjudged,
    unmodelled,
)
from property_tests.estimate import Arithmetic, Estimate, either
from property_tests.fills import Role
from property_tests.knobs import Settings, Size, flag
from property_tests.operators.rois import PATCH_KNOBS, PATCHES, Patches
from property_tests.precision import Precision
from property_tests.resampling import linear, may_fall_short, resampled, stacked

PIXELS = {"F32": 3, "F16": 2, "U8": 2, "U16": 1, "S16": 1, "U32": 1, "S32": 1}
SIDES = {"rows": ("height", "top", "bottom"), "columns": ("width", "left", "right")}


@dataclass
class CropParams:
    start: tuple[int, int] = (0, 0)
    end: tuple[int, int] = (0, 0)
    batch_index: int = 0


def _leave_image(case: Case) -> Case:
    sizes = Crop().measure(case)
    corners = [[sizes["height"], 0], [0, sizes["width"]], [-1, 0], [0, -1]]
    ways: list[dict[str, Any]] = [{name: corner} for name in ("start", "end") for corner in corners]
    ways += [{"batch_index": -1}, {"batch_index": sizes["batch"]}]
    return case.with_params(**ways[case.seed % len(ways)])


class Crop(Detection):
    ops: ClassVar = {"Crop": 1}
    inputs: ClassVar = {"src": Role.DATA}
    shapes: ClassVar[Mapping[str, Axes]] = {"src": IMAGE, "dst": Image((1, "rows", "columns", "channels"))}
    params = CropParams
    dtypes: ClassVar = PIXELS
    own_knobs: ClassVar = {
        "rows": Size(17),
        "columns": Size(33),
        "channels": Size(33),
        "layout": LAYOUT,
        **dict.fromkeys(("top", "bottom", "left", "right"), choice(0, 1, 2, 5)),
        "mirrored_rows": flag(0.3),
        "mirrored_columns": flag(0.3),
        "batch_index": choice(0, 1, 2),
        "later_images": choice(0, 1),
    }
    own_breaks: ClassVar = {"corners": _leave_image}

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return ("F32",) if name == "dst" else super().types(case, name)

    def lengths(self, settings: Settings) -> Settings:
        image = {whole: settings[a] + settings[side] + settings[b] for side, (whole, a, b) in SIDES.items()}
        return image | {"batch": settings["batch_index"] + 1 + settings["later_images"]}

    def parameters(self, settings: Settings) -> dict[str, Any]:
        spans = [
            sorted((settings[a], settings[a] + settings[side] - 1), reverse=settings[f"mirrored_{side}"])
            for side, (_, a, _) in SIDES.items()
        ]
        start, end = map(list, zip(*spans, strict=True))
        return {"start": start, "end": end, "batch_index": settings["batch_index"]}

    def recovered(self, found: Settings) -> Settings:
        index = min(max(found["batch_index"], 0), found["batch"] - 1)
        knobs = {"batch_index": index, "later_images": found["batch"] - 1 - index}
        for axis, (side, (whole, before, after)) in enumerate(SIDES.items()):
            start, end = (min(max(found[corner][axis], 0), found[whole] - 1) for corner in ("start", "end"))
            knobs |= {side: abs(end - start) + 1, f"mirrored_{side}": end < start}
            knobs |= {before: min(start, end), after: found[whole] - 1 - max(start, end)}
        return knobs

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        if self.parameters(self.measure(case)) != case.params:
            yield "corners"

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        spans = zip(case.params["start"], case.params["end"], strict=True)
        ys, xs = (start + np.sign(end - start) * np.arange(abs(end - start) + 1) for start, end in spans)
        src = self.arithmetic(case, precision).read(self.operand(case, inputs, "src"))
        crop = part(src, np.ix_([case.params["batch_index"]], ys, xs))
        return self.result(case, unmodelled(Arithmetic("F32", precision).store(crop)))


@dataclass
class ResizeParams:
    output_size: tuple[int, int] = (7, 7)
    method: Literal["bilinear", "nearest", "area"] = "bilinear"
    extrapolation_value: float = 0.0


class CropResize(Patches):
    ops: ClassVar = {"CropResize": 1}
    inputs: ClassVar = dict.fromkeys(("src", "boxes", "box_indices"), Role.DATA)
    shapes: ClassVar[Mapping[str, Axes]] = {
        "src": IMAGE,
        "boxes": ("regions", 4),
        "box_indices": ("regions",),
        "dst": PATCHES,
    }
    params = ResizeParams
    dtypes: ClassVar = PIXELS
    own_knobs: ClassVar = PATCH_KNOBS | {
        "method": choice("bilinear", "nearest"),
        "extrapolation_value": choice(0.0, -1.5, 0.3),
    }
    rules: ClassVar = {
        "output_size": POSITIVE_PAIR,
        "method": Rule(lambda method: method in ("bilinear", "nearest"), ("area",)),
    }

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return super().types(case, name) if name == "src" else ("S32",) if name == "box_indices" else ("F32",)

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Corners are multiples of 1/64, so that rounding them to pixels is exact and meets ties."""
        if name == "src":
            return filled
        chances, tensor = chance(case, filled, filled.size), case.tensors[name]
        if name == "boxes":
            return encoded(tensor, np.floor(chances * 80 - 8) / 64)
        indices = batch_indices(case, chances, batches := self.measure(case)["batch"])
        return encoded(tensor, np.where((indices >= batches) & (chances < 0.0625), -1, indices))

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic = Arithmetic("F32", precision)
        src = arithmetic.store(self.arithmetic(case, precision).read(self.operand(case, inputs, "src")))
        last = Estimate.exactly(np.tile(src.value.shape[1:3], 2) - 1)
        corners = arithmetic.add(
            arithmetic.multiply(self.operand(case, inputs, "boxes"), last), constant(0.5)
        )
        corners, batches = mapped(np.floor, corners), inputs["box_indices"].value.ravel().astype(int)
        patches = [
            _resized(arithmetic, src, batch, box, case.params)
            for batch, box in zip(batches, corners.value.astype(int), strict=True)
        ]
        unsure = (corners.low != corners.high).any(axis=1).reshape(-1, 1, 1, 1)
        return self.result(case, unmodelled(unjudged(stacked(patches), unsure)))


def _resized(
    arithmetic: Arithmetic, src: Estimate, batch: int, box: np.ndarray, params: Mapping[str, Any]
) -> Estimate:
    """The crop is followed by one more pixel. That and all outside the image hold the extrapolation value."""
    batches, *extents, _ = src.value.shape
    places, inside, axes = [], [], []
    for start, end, extent, outputs in zip(box[:2], box[2:], extents, params["output_size"], strict=True):
        length = abs(end - start) + 1
        pixels = start + (1 if end >= start else -1) * np.arange(length + 1)
        places.append(np.clip(pixels, 0, extent - 1))
        inside.append((pixels == places[-1]) & (np.arange(length + 1) < length) & (0 <= batch < batches))
        axes.append((np.arange(outputs) * length / outputs, length))
    crop = part(src, (np.clip(batch, 0, batches - 1), *np.ix_(*places)))
    crop = either(np.outer(*inside)[..., None], crop, constant(params["extrapolation_value"]))
    if params["method"] == "bilinear":
        error = arithmetic.gamma(math.ceil(arithmetic.precision.builtins.divide.ulps) + 2)
        rows, columns = (linear(at[:, None], error * length, 1, length + 1) for at, length in axes)
        return arithmetic.store(resampled(arithmetic, crop, rows, columns, 4))
    ys, xs = ([at.astype(int), at.astype(int) - may_fall_short(len(at), n)[:-1]] for at, n in axes)
    candidates = stacked([part(crop, np.ix_(y, x)) for y in ys for x in xs])
    return Estimate(
        candidates.value[0], candidates.low.min(axis=0), candidates.high.max(axis=0), candidates.variance[0]
    )
