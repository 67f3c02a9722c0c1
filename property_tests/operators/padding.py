"""Borders: PadLayer, FillBorder and TensorShift."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.case import STORAGE, Case, Shape, TensorSpec, limits_of
from property_tests.estimate import FORMATS
from property_tests.knobs import Knob, Settings
from property_tests.movement import AXES, Movement, padded_to, setting, shape_knobs
from property_tests.quantization import f32
from property_tests.spec import dims

WIDTH = Knob({0: 5, 1: 4, 2: 2, 3: 1, 9: 0.5})
PAIRS = [(f"pad_before_{axis}", f"pad_after_{axis}") for axis in list(AXES)[:4]]  # from the last axis back
CONSTANT = Knob({0.0: 3, 1.0: 1, -2.5: 1, 0.3: 1, 1000.7: 1})
SPARED = {"reflect": 1, "symmetric": 0}  # elements of an axis that a mirror does not show


def _element(real: float, tensor: TensorSpec) -> float:
    """What a tensor stores for the nearest that it can get to a real number."""
    if tensor.dtype in FORMATS:
        return float(STORAGE[tensor.dtype].type(real))
    if tensor.dtype == "BF16":
        return round(int(np.float32(real).view(np.uint32)) / 2**16)
    steps = np.round(real / f32(tensor.scale[0])) + tensor.offset if tensor.is_quantized else round(real)
    lowest, highest = limits_of(tensor.dtype)
    return min(max(steps, lowest), highest)


def _padded_shape(tensor: TensorSpec, padding: list[list[int]]) -> Shape:
    shape = dims(tensor, max(len(tensor.shape), len(padding)))
    pairs = padded_to(padding[::-1], len(shape), ())[::-1]
    return tuple(length + sum(pair) for length, pair in zip(shape, pairs, strict=True))


def _padded(
    tensor: TensorSpec, src: np.ndarray, padding: list[list[int]], mode: str, real: float
) -> np.ndarray:
    src = np.array(src, ndmin=len(padding))
    pairs = padded_to(padding[::-1], src.ndim, (0, 0))[::-1]
    if mode == "constant":
        return np.pad(src, pairs, constant_values=_element(real, tensor))
    return np.pad(src, pairs, "edge" if mode == "replicate" else mode)  # type: ignore[call-overload]


@dataclass
class PadParams:
    padding: tuple[tuple[int, int], ...] = ()
    constant_value: float = 0.0
    mode: Literal["constant", "reflect", "symmetric", "replicate"] = "constant"


def _too_wide(case: Case) -> Case:
    mode = list(SPARED)[case.seed % 2]
    return case.with_params(mode=mode, padding=[[0, case.tensors["src"].shape[-1] + 1 - SPARED[mode]]])


class Padding(Movement):
    ops: ClassVar = {"PadLayer": 3}
    params = PadParams
    own_knobs: ClassVar = {
        **shape_knobs(highest=4),
        **{name: WIDTH for pair in PAIRS for name in pair},
        "pairs": Knob(dict.fromkeys(range(1, 5), 1)),
        "mode": Knob({"constant": 3, "reflect": 2, "symmetric": 2, "replicate": 1}),
        "constant": CONSTANT,
    }
    own_breaks: ClassVar = {"padding": setting(padding=[[1, -1]]), "mirror": _too_wide}

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        mode, padding = settings["mode"], []
        for pair, length in zip(PAIRS, padded_to(shape[::-1], settings["pairs"], 1), strict=False):
            widths = [settings[name] for name in pair]
            padding.append(
                [min(width, length - SPARED[mode]) for width in widths] if mode in SPARED else widths
            )
        return {"padding": padding[::-1], "constant_value": settings["constant"], "mode": mode}

    def choices(self, case: Case) -> Settings:
        params = case.params
        pairs = zip(PAIRS, padded_to(params["padding"][::-1], len(PAIRS), (0, 0)), strict=True)
        widths = {name: max(0, width) for pair in pairs for name, width in zip(*pair, strict=True)}
        return widths | {
            "pairs": len(params["padding"]),
            "mode": params["mode"],
            "constant": params["constant_value"],
        }

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        padding, mode = case.params["padding"], case.params["mode"]
        lengths = padded_to(shape[::-1], len(padding), 1)[::-1]
        if any(min(pair) < 0 for pair in padding):
            yield "padding"
        elif mode in SPARED and any(
            max(pair) + SPARED[mode] > n for pair, n in zip(padding, lengths, strict=True)
        ):
            yield "mirror"

    def dst_shape(self, case: Case) -> Shape:
        return _padded_shape(self.lead(case), case.params["padding"])

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        params = case.params
        return _padded(self.lead(case), src, params["padding"], params["mode"], params["constant_value"])


@dataclass
class BorderParams:
    border_width: int = 1
    border_mode: Literal["constant", "replicate"] = "constant"
    constant_border_value: float = 0.0


BORDER = {
    "border_width": WIDTH,
    "border_mode": Knob({"constant": 1, "replicate": 1}),
    "constant_border_value": CONSTANT,
}


class Border(Movement):
    ops: ClassVar = {"FillBorder": 1}
    params = BorderParams
    own_knobs: ClassVar = shape_knobs(highest=4) | BORDER
    own_breaks: ClassVar = {"border": setting(border_width=-1)}

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        return {name: settings[name] for name in BORDER}

    def choices(self, case: Case) -> Settings:
        return case.params | {"border_width": max(0, case.params["border_width"])}

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        if case.params["border_width"] < 0:
            yield "border"

    def dst_shape(self, case: Case) -> Shape:
        return _padded_shape(self.lead(case), [[case.params["border_width"]] * 2] * 2)

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        width, mode, real = (case.params[name] for name in BORDER)
        return _padded(self.lead(case), src, [[width] * 2] * 2, mode, real)


@dataclass
class ShiftParams:
    shift: int = 1


class Shifting(Movement):
    ops: ClassVar = {"TensorShift": 0.5}
    params = ShiftParams
    own_knobs: ClassVar = shape_knobs(highest=4) | {"shift": Knob({0: 1, 1: 4, 2: 2, 3: 1, 9: 1})}
    own_breaks: ClassVar = {
        "shift": lambda case: case.with_params(shift=(-1, case.tensors["src"].shape[-1])[case.seed % 2])
    }

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        return {"shift": min(settings["shift"], shape[-1] - 1)}

    def choices(self, case: Case) -> Settings:
        return {"shift": max(0, case.params["shift"])}

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        if case.params["shift"] not in range(shape[-1]):
            yield "shift"

    def dst_shape(self, case: Case) -> Shape:
        return self.lead(case).shape

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        dst = np.roll(src, case.params["shift"], -1)
        dst[..., : case.params["shift"]] = _element(0.0, self.lead(case))
        return dst
