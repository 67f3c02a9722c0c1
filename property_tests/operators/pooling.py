"""PoolingLayer, Pooling3dLayer and MaxUnpoolingLayer."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, Literal

import numpy as np

from property_tests.case import Case, Shape, TensorSpec
from property_tests.estimate import FORMATS, Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.reducing import (
    IMAGE_KNOBS,
    TAP_WORK,
    at_least,
    first_largest,
    fits_a_gpu,
    largest,
    mean,
    squared,
    windows,
)
from property_tests.sliding import PLANE, VOLUME, Sliding, window_knobs
from property_tests.spec import dims, resize, same_shape

NO_INDEX = 2**32 - 1
POOLING_KNOBS = {
    "pool_type": Knob({"max": 4, "avg": 4, "l2": 2}),
    "rounding": Knob({"floor": 6, "ceil": 4}),
    "exclude_padding": flag(0.5),
    "is_global": flag(0.15),
}


@dataclass
class WindowParams:
    pool_size: tuple[int, int] = (2, 2)
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)


@dataclass
class PoolingOptions:
    pool_type: Literal["max", "avg", "l2"] = "max"
    rounding: Literal["floor", "ceil"] = "floor"
    exclude_padding: bool = False
    is_global: bool = False


@dataclass
class PoolingParams(PoolingOptions, WindowParams):
    with_indices: bool = False


@dataclass
class Pooling3dParams(PoolingOptions):
    pool_size: tuple[int, int, int] = (2, 2, 2)
    stride: tuple[int, int, int] = (1, 1, 1)
    pad: tuple[int, int, int, int, int, int] = (0, 0, 0, 0, 0, 0)


def _outgrow_input(case: Case) -> Case:
    sizes, src = list(case.params["pool_size"]), case.tensors["src"]
    axis = case.seed % len(sizes)
    sizes[axis] = src.shape[axis + 1 + (src.layout == "NCHW")] + sum(case.params["pad"][2 * axis :][:2]) + 1
    return case.with_params(pool_size=sizes, is_global=False)


class Pooling(Sliding, abstract=True):
    def lengths(self, settings: Settings) -> Settings:
        s = settings
        return {
            axis.size: max(s[axis.size], s[f"kernel_{axis.letter}"] - sum(s[pad] for pad in axis.pads))
            for axis in self.space
        }

    def aim(self, settings: Settings) -> Settings:
        """A long axis is often pooled whole."""
        is_global = settings["is_global"] or (settings["scale"] == "long" and settings["seed"] % 3 == 0)
        return super().aim(settings) | {"is_global": is_global}

    def own_flaws(self, case: Case) -> Iterator[str]:
        flaws = list(super().own_flaws(case))
        yield from flaws
        if not flaws and any(slide.size > slide.padded for slide in self.slides(case)):
            yield "window fits"

    def plane(self, case: Case) -> Shape:
        rounded = math.floor if case.params["rounding"] == "floor" else math.ceil
        return tuple([1 + rounded(Fraction(s.padded - s.size, s.stride)) for s in self.slides(case)])

    def terms(self, case: Case) -> int:
        return math.prod(max(slide.size, 1) for slide in self.slides(case))

    def scratch(self, case: Case) -> int:
        return self.terms(case) * case.tensors["dst"].size

    def work(self, case: Case) -> int:
        outputs = case.tensors["dst"].size if "dst" in case.tensors else 0
        return super().work(case) + TAP_WORK * self.terms(case) * outputs

    def builtin(self, case: Case) -> str:
        return "sqrt" if case.params["pool_type"] == "l2" else "none"

    def promised(self, case: Case, backend: str) -> bool:
        is_reduction = case.params["is_global"] and not case.params.get("with_indices")
        fits = backend == "cpu" or is_reduction or fits_a_gpu(self.terms(case))
        return fits and super().promised(case, backend)

    def derive(self, case: Case, settings: Settings) -> Settings:
        slides = self.slides(case)
        return {
            "taps": self.terms(case),
            "pad": max(max(s.before, s.after) for s in slides),
            "uneven_pad": any(s.before != s.after for s in slides),
            "stride": max(s.stride for s in slides),
            "stride_leaves_rest": any((s.padded - s.size) % max(s.stride, 1) for s in slides),
        }

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, kind, src = self.arithmetic(case, precision), case.params["pool_type"], self.lead(case)
        inner, x = (
            arithmetic.unstored,
            arithmetic.read(self.real(case, inputs, "src")).reshaped(dims(src, self.rank)),
        )
        taps, count = {}, np.ones((1,) * (self.rank + 1))
        for axis, slide, outputs in zip(self.places(case), self.slides(case), self.plane(case), strict=True):
            taps[axis] = tap = (
                np.arange(outputs)[:, None] * slide.stride - slide.before + np.arange(slide.size)
            )
            before, after = (0, 0) if case.params["exclude_padding"] else (slide.before, slide.after)
            counted = ((tap >= -before) & (tap < slide.length + after)).sum(axis=1)
            count = count * np.maximum(counted, 1).reshape(-1, *[1] * (self.rank - axis))
        if kind != "max":
            terms = (x if kind == "avg" else squared(inner, x)).moved(lambda a: windows(a, taps))
            result = mean(inner, terms, -1, count)
            result = result if kind == "avg" else inner.builtin("sqrt", at_least(result, 0))
            return {"dst": self.stored(case, arithmetic.store(result))}
        candidates = arithmetic.compared(x).moved(lambda a: windows(a, taps, -np.inf))
        results = {"dst": self.stored(case, largest(candidates, -1))}
        if case.params.get("with_indices"):
            shape = x.value.shape
            indices = windows(
                np.arange(src.size, dtype=float).reshape(shape) % math.prod(shape[1:]), taps, NO_INDEX
            )
            chosen = first_largest(
                candidates.value, -1, FORMATS[src.dtype].tiny if src.dtype in FORMATS else 0
            )
            chosen = chosen.moved(lambda a: np.take_along_axis(indices, a.astype(int), -1))
            results["indices"] = replace(chosen, variance=np.zeros(chosen.value.shape))
        return results


class Pooling2d(Pooling):
    ops: ClassVar = {"PoolingLayer": 4}
    outputs = ("dst", "indices")
    params = PoolingParams
    space = PLANE
    own_knobs: ClassVar = IMAGE_KNOBS | window_knobs(PLANE) | POOLING_KNOBS | {"with_indices": flag(0.4)}
    own_breaks: ClassVar = {
        **Sliding.own_breaks,
        "window fits": _outgrow_input,
        "indices": lambda case: case.with_params(with_indices=True, pool_type=("avg", "l2")[case.seed % 2]),
    }

    def lengths(self, settings: Settings) -> Settings:
        with_indices = settings["with_indices"] and settings["pool_type"] == "max"
        return super().lengths(settings) | {"with_indices": with_indices}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        if case.params["with_indices"] and case.params["pool_type"] != "max":
            yield "indices"

    def infer_outputs(self, case: Case) -> dict[str, TensorSpec]:
        dst = self.infer(case)
        return {"dst": dst} | ({"indices": replace(dst, dtype="U32")} if case.params["with_indices"] else {})


class Pooling3d(Pooling):
    ops: ClassVar = {"Pooling3dLayer": 1.5}
    params = Pooling3dParams
    space = VOLUME
    own_knobs: ClassVar = {
        **IMAGE_KNOBS,
        "height": Size(9),
        "width": Size(17),
        "depth": Size(9),
        "layout": Knob({"NDHWC": 3, "NCHW": 1}),
        **window_knobs(VOLUME),
        **POOLING_KNOBS,
    }
    own_breaks: ClassVar = {**Sliding.own_breaks, "window fits": _outgrow_input}


def _pad_away(case: Case) -> Case:
    reach = max(case.tensors["src"].shape) * case.params["stride"][0] + case.params["pool_size"][0]
    return case.with_params(pad=[reach, *case.params["pad"][1:]])


class MaxUnpooling(Sliding):
    ops: ClassVar = {"MaxUnpoolingLayer": 1}
    inputs: ClassVar = {"src": Role.DATA, "indices": Role.DATA}
    params = WindowParams
    space = PLANE
    own_knobs: ClassVar = IMAGE_KNOBS | window_knobs(PLANE)
    own_breaks: ClassVar = {
        **Sliding.own_breaks,
        "indices shape": lambda case: resize(case, "indices", case.seed % 4),
        "output size": _pad_away,
    }

    def lengths(self, settings: Settings) -> Settings:
        """A window that spans its padding leaves an output, whatever the input."""
        return {
            f"kernel_{a.letter}": max(
                settings[f"kernel_{a.letter}"], 1 + sum(settings[pad] for pad in a.pads)
            )
            for a in self.space
        }

    def plane(self, case: Case) -> Shape:
        return tuple([(s.length - 1) * s.stride + s.size - s.before - s.after for s in self.slides(case)])

    def own_flaws(self, case: Case) -> Iterator[str]:
        flaws = list(super().own_flaws(case))
        yield from flaws
        if not flaws and not same_shape(case.tensors["indices"].shape, self.lead(case).shape):
            yield "indices shape"
        if not flaws and min(self.plane(case)) < 1:
            yield "output size"

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """The indices of an image all differ. A few lie outside `dst`, and are to be ignored."""
        if name != "indices":
            return filled
        rows = filled.reshape(dims(self.lead(case), 4)[0], -1).astype(np.int64)
        places = max(rows.shape[1], case.tensors["dst"].size // len(rows)) + 1
        step = next(n for n in itertools.count(places * 5 // 8) if math.gcd(n, places) == 1)
        indices = (rows.sum(axis=1, keepdims=True) + step * np.arange(rows.shape[1])) % places
        return np.where(rows % 16 == 15, NO_INDEX, indices).astype(filled.dtype).reshape(filled.shape)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        batch = dims(self.lead(case), 4)[0]
        size = case.tensors["dst"].size // batch
        indices = np.minimum(inputs["indices"].value.reshape(batch, -1), size).astype(int)

        def scattered(values: np.ndarray) -> np.ndarray:
            images = np.zeros((batch, size + 1))
            np.put_along_axis(images, indices, values.reshape(batch, -1), 1)
            return images[:, :size]

        x = self.arithmetic(case, precision).read(self.real(case, inputs, "src"))
        return {"dst": self.stored(case, x.moved(scattered))}
