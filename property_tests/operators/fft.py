"""Discrete Fourier transforms. A complex tensor has a last axis of 2."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests import fourier
from property_tests.case import Case, Shape, TensorSpec
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.spec import Spec, rank_of, resize

SIZES = ("batch", "height", "width")
KNOBS = {
    "width": Size(),
    "height": Size(),
    "batch": Size(5),
    "direction": Knob({"forward": 1, "inverse": 1}),
    "real": Knob({"neither": 3, "src": 1, "dst": 1}),
    "large_factor": flag(0.04),  # a length may have a prime factor above 7
}


@dataclass
class Params:
    direction: Literal["forward", "inverse"] = "forward"
    real_src: bool = False
    real_dst: bool = False


@dataclass
class Params1D(Params):
    axis: int = -1


@dataclass
class Params2D(Params):
    axes: tuple[int, int] = (-2, -1)


def _is_smooth(length: int) -> bool:
    return length > 0 and (2 * 3 * 5 * 7) ** length.bit_length() % length == 0


def _points(case: Case) -> Shape:
    shape = case.tensors["src"].shape
    return shape if case.params["real_src"] else shape[:-1]


def _axes(params: Mapping[str, Any]) -> list[int]:
    return list(params["axes"]) if "axes" in params else [params["axis"]]


def _lengths(case: Case) -> list[int]:
    shape = _points(case)
    return [shape[axis] for axis in _axes(case.params) if -len(shape) <= axis < len(shape)]


def _stray_axis(case: Case) -> Case:
    stray = (3, -4)[case.seed % 2]
    if "axis" in case.params:
        return case.with_params(axis=stray)
    return case.with_params(axes=[stray, case.params["axes"][1]][:: (1, -1)[case.seed // 2 % 2]])


def _with_real(case: Case, src: bool, dst: bool) -> Case:
    for name, is_real in (("src", src), ("dst", dst)):
        case = case.with_tensor(name, shape=case.tensors[name].shape[:3] + (() if is_real else (2,)))
    return case.with_params(real_src=src, real_dst=dst)


class Fourier(Spec, abstract=True):
    suite = "conv"
    inputs: ClassVar = {"src": Role.DATA}
    own_breaks: ClassVar = {
        "axis": _stray_axis,
        "two parts": lambda case: resize(_with_real(case, False, False), "src", -1),
        "real to real": lambda case: _with_real(case, True, True),
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        params = {"direction": settings["direction"]}
        params |= {f"real_{name}": settings["real"] == name for name in ("src", "dst")}
        params |= {"axes": list(settings["axes"])} if "axes" in settings else {"axis": settings["axis"]}
        shape = [settings[name] for name in SIZES]
        for axis in _axes(params):
            while not (settings["large_factor"] or _is_smooth(shape[axis])):
                shape[axis] -= 1
        return {"src": TensorSpec((*shape, 2)[: 4 - params["real_src"]], settings["dtype"])}, params

    def measure(self, case: Case) -> Settings:
        params, shape = case.params, _points(case)
        from_end = [axis - len(shape) if axis >= 0 and len(shape) != 3 else axis for axis in _axes(params)]
        axes = tuple(axis if -3 <= axis < 3 else -1 for axis in from_end)
        return {
            **dict(zip(SIZES, (1, 1, 1, *shape)[-3:], strict=True)),
            **({"axes": axes} if "axes" in params else {"axis": axes[0]}),
            "direction": params["direction"],
            "real": "src" if params["real_src"] else "dst" if params["real_dst"] else "neither",
            "large_factor": not all(map(_is_smooth, _lengths(case))),
        }

    def derive(self, case: Case, settings: Settings) -> Settings:
        points = self.terms(case)
        return {"points": points} | {f"has_factor_{n}": points % n == 0 for n in (2, 3, 4, 5, 7, 8)}

    def own_flaws(self, case: Case) -> Iterator[str]:
        src, params = case.tensors["src"], case.params
        if len(_lengths(case)) != len(_axes(params)):
            yield "axis"
        if not params["real_src"] and src.shape[-1] != 2:
            yield "two parts"
        if params["real_src"] and params["real_dst"]:
            yield "real to real"
        if params["real_src"] and rank_of(src) > 5:
            yield "rank"

    def infer(self, case: Case) -> TensorSpec:
        return TensorSpec(_points(case) + (() if case.params["real_dst"] else (2,)), self.lead(case).dtype)

    def terms(self, case: Case) -> int:
        return math.prod(_lengths(case))

    def work(self, case: Case) -> int:
        return 32 * sum(tensor.size for tensor in case.tensors.values())

    def promised(self, case: Case, backend: str) -> bool:
        return all(map(_is_smooth, _lengths(case))) and super().promised(case, backend)

    def axes(self, case: Case) -> tuple[str, ...]:
        return ("n", "y", "x") if case.params["real_dst"] else ("n", "y", "x", "part")

    def relevant(self, case: Case, precision: Precision) -> Precision:
        return replace(super().relevant(case, precision), fft=True)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, points = self.arithmetic(case, precision), self.terms(case)
        src = arithmetic.read(inputs["src"]).reshaped((*_points(case), -1))
        inverse = case.params["direction"] == "inverse"
        value = src.value @ np.array([1, 1j])[: src.value.shape[-1]]
        magnitude, inherited = np.abs(value), src.radius.sum(axis=-1)
        for axis in _axes(case.params):
            value = (np.fft.ifft if inverse else np.fft.fft)(value, axis=axis)
            magnitude, inherited = (
                np.broadcast_to(part.sum(axis, keepdims=True), value.shape) for part in (magnitude, inherited)
            )
        tiny = arithmetic.working.tiny
        radius = arithmetic.gamma(fourier.roundings(points) + 3 * inverse) * magnitude + inherited
        radius = (radius + fourier.FLUSHES_PER_POINT * points * tiny) / (points if inverse else 1)
        radius = np.where(2 * magnitude > arithmetic.working.largest, np.nan, radius)[..., None]
        parts = np.stack([value.real] if case.params["real_dst"] else [value.real, value.imag], axis=-1)
        unmodelled = np.full(parts.shape, np.nan)
        return {"dst": arithmetic.store(Estimate(parts, parts - radius, parts + radius, unmodelled))}


class Fourier1D(Fourier):
    ops: ClassVar = {"FFT1D": 1}
    params = Params1D
    own_knobs: ClassVar = KNOBS | {"axis": Knob({-1: 6, -2: 3, -3: 0.5, 2: 1, 1: 1, 0: 0.5})}


class Fourier2D(Fourier):
    ops: ClassVar = {"FFT2D": 1}
    params = Params2D
    own_knobs: ClassVar = KNOBS | {
        "axes": Knob({(-2, -1): 8, (-1, -2): 2, (0, 1): 1, (2, 0): 1, (-1, 2): 0.5})
    }
