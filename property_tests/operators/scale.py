"""Scale. Positions are exact: an output takes the pixels that its fraction names, on every device."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from property_tests import quantization
from property_tests.case import Case
from property_tests.declared import IMAGE, Declared, Image
from property_tests.estimate import ROUNDING_VARIANCE, Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.reducing import IMAGE_KNOBS, REAL_DTYPES, fits_a_gpu, parameter_flaws

AS_QUANTIZED = {"U8": "QASYMM8", "S8": "QSYMM8", "S16": "QSYMM16"}  # they round and saturate alike
SIDES = ("height", "width")


@dataclass
class ScaleParams:
    size: tuple[int, int] = (1, 1)
    interpolation: Literal["nearest", "bilinear", "area"] = "bilinear"
    sampling: Literal["center", "top_left"] = "center"
    align_corners: bool = False
    border_mode: Literal["replicate", "constant", "undefined"] = "replicate"
    border_value: float = 0.0


class Taps(NamedTuple):
    """Each is (outputs, taps)."""

    positions: np.ndarray
    weights: np.ndarray
    exposure: np.ndarray  # how much of a pixel's size a rounding can carry into the result


def _taps(params: Mapping[str, Any], method: str, old: int, new: int) -> Taps:
    """Each position is one division of exact numbers, so its floor is right."""
    outputs = np.arange(new)[:, None]
    if method == "area":
        first, last = np.floor(outputs * old / new - 0.5), np.ceil((outputs + 1) * old / new - 0.5)
        positions = first + np.arange((last - first).max() + 1)
        weights = (positions <= last) / (last - first + 1)
        return Taps(np.minimum(positions, last), weights, weights)
    aligned, centre = params["align_corners"] and new > 1, 0.5 * (params["sampling"] == "center")
    exact = (outputs + centre) * (old - aligned) / (new - aligned)
    if method == "nearest":
        return Taps(np.floor(exact + 0.5 * aligned), np.ones((new, 1)), np.zeros((new, 1)))
    positions = np.floor(exact - centre) + np.arange(2)
    return Taps(positions, 1 - np.abs(exact - centre - positions), np.ones((new, 2)))


def _resampled(image: np.ndarray, taps: Mapping[int, Taps], field: str, border: float | None) -> np.ndarray:
    for axis in sorted(taps, key=lambda axis: len(taps[axis].positions) / image.shape[axis]):
        positions, rows = taps[axis].positions.astype(int), np.moveaxis(image, axis, -1)
        inside = np.clip(positions, 0, rows.shape[-1] - 1)
        pixels = (
            rows[..., inside] if border is None else np.where(inside == positions, rows[..., inside], border)
        )
        image = np.moveaxis((pixels * getattr(taps[axis], field)).sum(axis=-1), -1, axis)
    return image


class Resize(Declared):
    ops: ClassVar = {"Scale": 3}
    suite = "pooling"
    inputs: ClassVar = {"src": Role.DATA}
    shapes: ClassVar = {"src": IMAGE, "dst": Image(("batch", "out_height", "out_width", "channels"))}
    params = ScaleParams
    dtypes: ClassVar = REAL_DTYPES | dict.fromkeys(AS_QUANTIZED, 0.05)
    own_knobs: ClassVar = {
        **IMAGE_KNOBS,
        "out_height": Size(33),
        "out_width": Size(33),
        "interpolation": Knob({"nearest": 4, "bilinear": 5, "area": 2}),
        "sampling": Knob({"center": 1, "top_left": 1}),
        "align_corners": flag(0.5),
        "border_mode": Knob({"replicate": 4, "constant": 4, "undefined": 1}),
        "border_value": Knob({0.0: 1, 2.0: 1, -0.7: 1}),
    }
    hints: ClassVar = {"factor": Knob({0: 7, 2: 2, 3: 0.5, 0.5: 1})}
    own_breaks: ClassVar = {
        "size": lambda case: case.with_params(
            size=[n * (i != case.seed % 2) for i, n in enumerate(case.params["size"])]
        ),
        "align corners": lambda case: case.with_params(align_corners=True, sampling="center"),
    }

    def aim(self, settings: Settings) -> Settings:
        """Networks resize by whole factors, where positions fall on the edges of pixels."""
        if not settings["factor"] or settings["scale"] == "long":
            return settings
        return settings | {f"out_{side}": max(1, int(settings[side] * settings["factor"])) for side in SIDES}

    def lengths(self, settings: Settings) -> Settings:
        aligned = settings["align_corners"] and settings["sampling"] == "top_left"
        return {"size": tuple([settings[f"out_{side}"] for side in SIDES]), "align_corners": aligned}

    def measure(self, case: Case) -> Settings:
        found = super().measure(case)
        return found | {f"out_{side}": n for side, n in zip(SIDES, found.pop("size"), strict=True)}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        yield from parameter_flaws(case)
        if min(case.params["size"]) < 1:
            yield "size"
        if case.params["align_corners"] and case.params["sampling"] == "center":
            yield "align corners"

    def derive(self, case: Case, settings: Settings) -> Settings:
        return {f"{side}_shrinks": settings[f"out_{side}"] < settings[side] for side in SIDES}

    def scratch(self, case: Case) -> int:
        sizes = self.measure(case)
        rows, columns = (max(sizes[side], sizes[f"out_{side}"]) for side in SIDES)
        return int(sizes["batch"] * rows * columns * sizes["channels"])

    def promised(self, case: Case, backend: str) -> bool:
        sizes = self.measure(case)
        box = max(sizes[side] // sizes[f"out_{side}"] for side in SIDES)
        fits = backend == "cpu" or case.params["interpolation"] != "area" or fits_a_gpu(box)
        return fits and super().promised(case, backend)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        if dtype := AS_QUANTIZED.get(self.lead(case).dtype):
            for name in case.tensors:
                case = case.with_tensor(name, dtype=dtype, scale=(1.0,), offset=0)
        arithmetic, params = self.arithmetic(case, precision), case.params
        x, method = arithmetic.read(self.operand(case, inputs, "src")), params["interpolation"]
        sizes = list(zip(x.value.shape[1:3], params["size"], strict=True))
        if method == "area" and all(old <= new for old, new in sizes):
            method = "nearest"
        taps = {1 + n: _taps(params, method, *pair) for n, pair in enumerate(sizes)}
        border = {"constant": quantization.f32(params["border_value"]), "undefined": np.nan}.get(
            params["border_mode"]
        )

        def through(function: Callable[[Any], Any], field: str) -> np.ndarray:
            return _resampled(function(x.value), taps, field, border and function(border))

        # A term for each tap, and a division or two more steps along each axis.
        roundings = sum(axis.positions.shape[1] + 3 for axis in taps.values())
        value, exposed = through(np.positive, "weights"), through(np.abs, "exposure")
        radius = arithmetic.gamma(roundings) * exposed + roundings * arithmetic.working.tiny * (exposed > 0)
        low, high = (_resampled(end, taps, "weights", border) for end in (x.low, x.high))
        variance = (
            roundings / 2 * ROUNDING_VARIANCE * arithmetic.working.epsilon**2 * through(np.square, "exposure")
        )
        return self.result(case, arithmetic.store(Estimate(value, low - radius, high + radius, variance)))
