"""Operators whose outputs depend on an element's place, or on nothing."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from property_tests.case import Case, TensorSpec, limits_of
from property_tests.estimate import FORMATS, Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.operators.conversions import FLOATING, to_float
from property_tests.pointwise import ANY, AXES, FLOATS, INTEGERS, Pointwise
from property_tests.precision import Precision
from property_tests.quantization import f32
from property_tests.spec import resize, same_shape

Outputs = dict[str, Estimate]
WHOLE = INTEGERS | {"U32": 1.0}


def _holds(dtype: str, number: float) -> bool:
    if dtype not in WHOLE:
        return abs(number) <= FORMATS["F32"].largest
    lowest, highest = limits_of(dtype)
    return number % 1 == 0 and lowest <= number <= highest


def _too_large(case: Case) -> float:
    dtype = case.params["dtype"]
    return (
        (limits_of(dtype)[1] + 1.0, limits_of(dtype)[0] - 1.0, 0.5)[case.seed % 3] if dtype in WHOLE else 1e39
    )


class Generator(Pointwise, abstract=True):
    inputs: ClassVar[Mapping[str, Role]] = {}

    def lead(self, case: Case) -> TensorSpec:
        return replace(case.tensors.get("dst", TensorSpec((1,))), dtype=case.params["dtype"])


@dataclass
class FillParams:
    value: float = 0.0
    shape: tuple[int, ...] = (1,)
    dtype: str = "F32"


class Fill(Generator):
    ops: ClassVar = {"Fill": 0.7}
    params = FillParams
    dtypes: ClassVar = ANY
    own_knobs: ClassVar = AXES | {
        "value": Knob(dict.fromkeys((0.0, 1.0, -2.7, 100.0, 65504.0, -4e9, 4e9 + 1), 1))
    }
    own_breaks: ClassVar = {
        "value": lambda case: case.with_params(value=_too_large(case)),
        "shape": lambda case: case.with_params(shape=[*case.params["shape"][1:], -(case.seed % 2)]),
    }

    def parameters(self, settings: Settings) -> dict[str, Any]:
        dtype, value = settings["dtype"], settings["value"]
        value = float(np.clip(round(value), *limits_of(dtype))) if dtype in WHOLE else value
        return {"value": value, "shape": list(self.shape(settings)), "dtype": dtype}

    def own_flaws(self, case: Case) -> Iterator[str]:
        shape = case.params["shape"]
        if min(shape, default=0) < 1 or math.prod(shape[:-6]) != 1:
            yield "shape"
        if case.params["dtype"] not in ANY or not _holds(case.params["dtype"], case.params["value"]):
            yield "value"

    def infer(self, case: Case) -> TensorSpec:
        return TensorSpec(tuple(case.params["shape"]), case.params["dtype"])

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        dtype, value = case.params["dtype"], case.params["value"]
        x = Estimate.exactly(np.full(case.params["shape"], value if dtype in WHOLE else f32(value)))
        return {"dst": to_float(x, dtype) if dtype in FLOATING else self.stored(case, x)}


@dataclass
class RangeParams:
    start: float = 0.0
    end: float = 1.0
    step: float = 1.0
    dtype: str = "F32"


def _count(case: Case) -> int:
    """0 if the step does not lead to the end."""
    start, end, step = (case.params[name] for name in ("start", "end", "step"))
    is_finite = (
        all(_holds("F32", number) for number in (start, end, step)) and abs(step) >= FORMATS["F32"].tiny
    )
    return max(0, math.ceil((end - start) / step)) if is_finite else 0


def _leave_the_type(case: Case) -> Case:
    start = _too_large(case)
    return case.with_params(start=start, end=start + case.params["end"] - case.params["start"])


class Range(Generator):
    ops: ClassVar = {"Range": 0.7}
    params = RangeParams
    dtypes: ClassVar = FLOATS | WHOLE
    own_knobs: ClassVar = {
        "count": Size(),
        "start": Knob({0.0: 2, 5.0: 1, -3.3: 1, 100.0: 1, 3e9: 0.5}),
        "step": Knob({1.0: 2, 3.0: 1, -1.0: 1, 0.1: 1, -2.75: 1}),
    }
    own_breaks: ClassVar = {
        "step": lambda case: case.with_params(step=-case.params["step"] * (case.seed % 2)),
        "limits": _leave_the_type,
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        dtype, count, start, step = (settings[name] for name in ("dtype", "count", "start", "step"))
        if dtype in WHOLE:
            lowest, highest = limits_of(dtype)
            start, step = float(np.clip(round(start), lowest, highest)), float(round(step) or 2)
            count = min(count, int(((highest if step > 0 else lowest) - start) // step) + 1)
        is_whole_steps = start % 1 == step % 1 == count % 2 == 0  # the end is then the first value left out
        end = start + (count if is_whole_steps else count - 0.5) * step
        return {}, {"start": start, "end": end, "step": step, "dtype": dtype}

    def measure(self, case: Case) -> Settings:
        return {"count": self.lead(case).size, "start": case.params["start"], "step": case.params["step"]}

    def own_flaws(self, case: Case) -> Iterator[str]:
        dtype, start, step = (case.params[name] for name in ("dtype", "start", "step"))
        if dtype not in self.dtypes or not _holds(dtype, start):
            yield "limits"
        elif not (count := _count(case)) or (dtype in WHOLE and step % 1):
            yield "step"
        elif not _holds(dtype, start + (count - 1) * step):
            yield "limits"

    def infer(self, case: Case) -> TensorSpec:
        return TensorSpec((_count(case),), case.params["dtype"])

    def work(self, case: Case) -> int:
        return self.lead(case).size  # there is no other axis to shorten beside a long one

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        start, step, places = case.params["start"], case.params["step"], np.arange(_count(case))
        if case.params["dtype"] in WHOLE:
            return {"dst": Estimate.exactly(start + places * step)}
        arithmetic = self.arithmetic(case, precision)
        inner = arithmetic.unstored
        distance = inner.multiply(inner.store(Estimate.exactly(places)), Estimate.exactly(f32(step)))
        return {"dst": arithmetic.store(inner.add(distance, Estimate.exactly(f32(start))))}


@dataclass
class DropoutParams:
    ratio: float = 0.5
    seed: int = 0


def _murmur(x: np.ndarray) -> np.ndarray:
    for distance, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = (x ^ x >> distance) * np.uint32(factor)
    return x


def _misfit_mask(case: Case) -> Case:
    tensors = dict.fromkeys(("src", "forward_mask", "dst"), case.tensors["src"])
    return resize(replace(case, tensors=tensors), "forward_mask", -1)


class Dropout(Pointwise):
    ops: ClassVar = {"DropoutLayer": 1}
    inputs: ClassVar = {"src": Role.DATA, "forward_mask": Role.DATA}
    optional = ("forward_mask",)
    outputs = ("dst", "mask")
    params = DropoutParams
    own_knobs: ClassVar = AXES | {
        "backward": flag(0.4),
        "ratio": Knob({0.5: 2, 0.0: 1, 0.1: 2, 0.9: 1}),
        "mask_seed": Knob({0: 1, 7: 1, -(2**31) + 1: 1, 2**31 - 1: 1}, covered=False),
    }
    own_breaks: ClassVar = {
        "ratio": lambda case: case.with_params(ratio=(1.0, -0.1)[case.seed % 2]),
        "mask shape": _misfit_mask,
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        tensors, params = super().assemble(settings)
        return tensors if settings["backward"] else {"src": tensors["src"]}, params | {
            "seed": settings["mask_seed"]
        }

    def measure(self, case: Case) -> Settings:
        return super().measure(case) | {
            "backward": "forward_mask" in case.tensors,
            "mask_seed": case.params["seed"],
        }

    def own_flaws(self, case: Case) -> Iterator[str]:
        if not 0 <= case.params["ratio"] < 1:
            yield "ratio"
        if "forward_mask" in case.tensors and not same_shape(
            case.tensors["forward_mask"].shape, self.lead(case).shape
        ):
            yield "mask shape"

    def infer_outputs(self, case: Case) -> dict[str, TensorSpec]:
        return dict.fromkeys(("dst",) if "forward_mask" in case.tensors else self.outputs, self.infer(case))

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        return (filled > 0).astype(filled.dtype) if name == "forward_mask" else filled

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        src, ratio, arithmetic = inputs["src"], case.params["ratio"], self.arithmetic(case, precision)
        key = _murmur(np.array([(case.params["seed"] + 1) % 2**32], np.uint32))
        draws = _murmur(np.arange(src.value.size, dtype=np.uint32) + key) >> 8
        mask = inputs.get("forward_mask", Estimate.exactly(draws >= int(ratio * 2**24))).reshaped(
            src.value.shape
        )
        dst = arithmetic.store(arithmetic.multiply(src, mask).scaled(f32(1 / (1 - ratio))))
        return {"dst": dst} if "forward_mask" in inputs else {"dst": dst, "mask": mask}
