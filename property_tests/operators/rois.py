"""ROIAlignLayer and ROIPoolingLayer."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from property_tests.case import Case
from property_tests.declared import IMAGE, Axes, Image
from property_tests.detection import (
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
    mapped,
    part,
    unjudged,
    unmodelled,
)
from property_tests.estimate import Arithmetic, Estimate, either
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.resampling import Weights, linear, may_fall_short, resampled, stacked

MAX_OUTPUT_SIDE = 2**15
MOST_REGIONS = 1025  # that are drawn, since a reference takes a millisecond for each
PATCH_KNOBS = {
    "channels": Size(),
    "regions": Size(9),
    "height": Size(25),
    "width": Size(25),
    "batch": Size(3),
    "layout": LAYOUT,
    "output_size": choice((1, 1), (2, 2), (1, 4), (2, 3), (3, 1), (5, 2), (4, 5), (7, 7), (3, 17), (14, 8)),
}
PATCHES = Image(("regions", "rows", "columns", "channels"))


class Patches(Detection, abstract=True):
    """`dst` holds a small image for each region of `src`."""

    def lengths(self, settings: Settings) -> Settings:
        rows, columns = settings["output_size"]
        return {"rows": max(rows, 1), "columns": max(columns, 1)}

    def aim(self, settings: Settings) -> Settings:
        return settings | {"regions": min(settings["regions"], MOST_REGIONS)}

    def work(self, case: Case) -> int:
        sizes = self.measure(case)
        pixels = sizes["height"] * sizes["width"] * sizes["channels"]
        return super().work(case) + sizes["regions"] * (pixels * sizes["rows"] // 4 + 10_000)

    def scratch(self, case: Case) -> int:
        """Each axis has a matrix from its pixels, or its samples, to its bins."""
        sizes = self.measure(case)
        longest = max(sizes["height"], sizes["width"] * sizes["channels"], sizes.get("sampling_ratio", 0))
        return int(max(case.params["output_size"]) * longest)

    def promised(self, case: Case, backend: str) -> bool:
        return max(case.params["output_size"]) <= MAX_OUTPUT_SIDE and super().promised(case, backend)


@dataclass
class PoolingParams:
    output_size: tuple[int, int] = (7, 7)
    spatial_scale: float = 1.0


class RoiLayer(Patches, abstract=True):
    inputs: ClassVar = {"src": Role.DATA, "rois": Role.DATA}
    shapes: ClassVar[Mapping[str, Axes]] = {"src": IMAGE, "rois": ("regions", 5), "dst": PATCHES}
    dtypes: ClassVar = {"F32": 4, "F16": 2, "QASYMM8": 1, "QASYMM8_SIGNED": 1}
    own_knobs: ClassVar[Mapping[str, Knob]] = PATCH_KNOBS | {"spatial_scale": choice(1.0, 0.5, 0.0625, 0.371)}
    rules: ClassVar[Mapping[str, Rule]] = {"output_size": POSITIVE_PAIR, "spatial_scale": POSITIVE}

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Most regions lie in the image. Some leave it, and some are thinner than a pixel or inside out."""
        if name == "src":
            return filled
        sizes, tensor = self.measure(case), case.tensors[name]
        chances, extent = (
            chance(case, filled, sizes["regions"], 5),
            np.array([sizes["width"], sizes["height"]]),
        )
        low = (chances[:, 1:3] * 0.875 - 0.125) * extent
        high = low + (chances[:, 3:] * 1.375 - 0.125) * (extent - low)
        corners = np.hstack([low, high]) / case.params["spatial_scale"]
        rois = encoded(tensor, np.hstack([chances[:, :1], corners])).reshape(-1, 5)
        rois[:, 0] = np.minimum(batch_indices(case, chances[:, 0], sizes["batch"]), 60_000)
        return rois.reshape(tensor.shape)

    @abstractmethod
    def pooled(self, case: Case, arithmetic: Arithmetic, image: Estimate, box: list[Estimate]) -> Estimate:
        """Of a box that is its start and its size in the image, each as (y, x)."""

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic = self.arithmetic(case, precision)
        inner, scale = arithmetic.unstored, constant(case.params["spatial_scale"])
        src, rois = (arithmetic.read(self.operand(case, inputs, name)) for name in self.inputs)
        low, high = part(rois, np.s_[:, 2:0:-1]), part(rois, np.s_[:, 4:2:-1])
        starts, sizes = inner.multiply(low, scale), inner.multiply(inner.subtract(high, low), scale)
        nothing = Estimate.exactly(np.zeros((*case.params["output_size"], src.value.shape[3])))
        patches = [
            self.pooled(case, inner, part(src, int(batch)), [part(starts, n), part(sizes, n)])
            if batch < len(src.value)
            else nothing
            for n, batch in enumerate(inputs["rois"].value.reshape(-1, 5)[:, 0])
        ]
        return self.result(case, unmodelled(arithmetic.store(stacked(patches))))


@dataclass
class AlignParams(PoolingParams):
    sampling_ratio: int = 0
    aligned: bool = False


class RoiAlign(RoiLayer):
    ops: ClassVar = {"ROIAlignLayer": 2}
    params = AlignParams
    own_knobs: ClassVar = {
        **RoiLayer.own_knobs,
        "sampling_ratio": Knob({0: 4, 1: 1, 2: 2, 3: 1}),
        "aligned": flag(0.3),
    }
    rules: ClassVar = {**RoiLayer.rules, "sampling_ratio": NOT_NEGATIVE}

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return ("QASYMM16",) if name == "rois" and self.lead(case).is_quantized else super().types(case, name)

    def most_samples(self, sizes: Settings) -> list[int]:
        axes = (sizes["height"], sizes["rows"]), (sizes["width"], sizes["columns"])
        return [max(sizes["sampling_ratio"], 0) or math.ceil(pixels / bins) + 1 for pixels, bins in axes]

    def gpu_rounds(self, sizes: Settings) -> int:
        down, across = self.most_samples(sizes)
        return down * (across + 1)

    def work(self, case: Case) -> int:
        dst = case.tensors.get("dst")
        return super().work(case) + (dst.size * case.params["sampling_ratio"] ** 2 if dst else 0)

    def pooled(self, case: Case, arithmetic: Arithmetic, image: Estimate, box: list[Estimate]) -> Estimate:
        aligned, bins = case.params["aligned"], np.array(case.params["output_size"])
        start, size = box[0], mapped(lambda size: np.maximum(size, 0 if aligned else 1), box[1])
        most = self.most_samples(self.measure(case))
        counts = mapped(
            lambda size: np.clip(np.ceil(size / bins), case.params["sampling_ratio"] or 1, most), size
        )
        # Two divisions, and four other roundings.
        roundings = math.ceil(2 * arithmetic.precision.builtins.divide.ulps) + 4
        slack = start.radius + size.radius + arithmetic.gamma(roundings) * (abs(start.value) + size.value + 1)
        if not (slack < image.value.shape[:2]).all():  # the corners overflowed, or may lie anywhere
            return Estimate.exactly(np.full((*bins, image.value.shape[2]), np.nan))
        weights = []
        for axis, pixels in enumerate(image.value.shape[:2]):
            count = int(counts.value[axis])
            fractions = (np.arange(bins[axis] * count).reshape(-1, count) + 0.5) / (bins[axis] * count)
            positions = start.value[axis] - 0.5 * aligned + fractions * size.value[axis]
            depth = np.minimum(positions + 1, pixels - positions)  # a sample counts unless it is negative
            inside = np.clip(positions, 0, pixels - 1)
            sure = linear(inside, slack[axis], (depth >= 0) / count, pixels)
            unsure = linear(inside, 0, (abs(depth) <= slack[axis]) / count, pixels)
            weights.append(Weights(sure.value, sure.doubt + unsure.value))
        means = resampled(arithmetic, image, weights[0], weights[1], 4 * int(counts.value.prod()))
        return unjudged(means, (counts.low != counts.high).any())


class RoiPooling(RoiLayer):
    ops: ClassVar = {"ROIPoolingLayer": 1}
    params = PoolingParams

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return ("U16",) if name == "rois" else super().types(case, name)

    def gpu_rounds(self, sizes: Settings) -> int:
        return sizes["height"] * (sizes["width"] + 1)

    def pooled(self, case: Case, arithmetic: Arithmetic, image: Estimate, box: list[Estimate]) -> Estimate:
        start, size = (mapped(lambda x: np.floor(x + 0.5), x) for x in box)
        edges, early = [], []
        for axis, bins in enumerate(case.params["output_size"]):
            length = max(int(size.value[axis]), 1)
            edges.append(int(start.value[axis]) + np.arange(bins + 1) * length // bins)
            early.append(edges[-1] - may_fall_short(bins, length))
        image = arithmetic.compared(image)
        value, surely = _maxima(image.value, edges, edges), _maxima(image.low, edges, early)
        at_most = _maxima(image.high, early, edges)
        maxima = either(at_most == -np.inf, constant(0), Estimate(value, surely, at_most, value))
        unsure = (start.low != start.high).any() or (size.low != size.high).any()
        return unjudged(maxima, unsure | (maxima.low == -np.inf))


def _maxima(image: np.ndarray, starts: list[np.ndarray], ends: list[np.ndarray]) -> np.ndarray:
    """Of each bin, from an edge in `starts` to the next one in `ends`."""
    for first, last in zip(starts, ends, strict=True):
        bins = zip(first[:-1], last[1:], strict=True)
        image = np.stack([image[a:b].max(axis=0, initial=-np.inf) for a, b in bins], axis=1)
    return image
