"""GEMMLowpOutputStage: 32-bit sums scaled down, exactly."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.case import Case, limits_of
from property_tests.declared import Declared
from property_tests.estimate import Estimate
from property_tests.fills import INTEGER_FILLS, Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.quantization import ASYMMETRIC, rescaled
from property_tests.spec import dims

INTEGER, FIXED_POINT, FLOAT = "quantize_down", "quantize_down_fixedpoint", "quantize_down_float"
OUTPUTS = (*ASYMMETRIC, "QSYMM16")
# The parameters of each kind. Powers of two make ties.
FACTORS: dict[str, list[dict[str, Any]]] = {
    INTEGER: [
        {"multiplier": m, "shift": s} for m, s in ((1, 0), (1, 1), (3, 4), (37, 13), (2, 0), (255, 15))
    ],
    FIXED_POINT: [
        {"multiplier": m, "shift": s}
        for m, s in (
            (2**30, 0),
            (2**30, 2),
            (1518500250, 7),
            (2**31 - 1, 13),
            (1288490189, -2),
            (2**30 + 1, 22),
        )
    ],
    FLOAT: [{"real_multiplier": m} for m in (1.0, 0.5, 0.125, 0.0123, 2.7, 3.1e-7)],
}


@dataclass
class Params:
    kind: Literal["quantize_down", "quantize_down_fixedpoint", "quantize_down_float"] = (
        "quantize_down_fixedpoint"
    )
    dtype: str = "QASYMM8"
    offset: int = 0
    multiplier: int = 1
    shift: int = 0
    real_multiplier: float = 1.0
    min_bound: int = -(2**15)
    max_bound: int = 2**15 - 1


class OutputStage(Declared):
    ops: ClassVar = {"GEMMLowpOutputStage": 1.5}
    suite = "gemm"
    inputs: ClassVar = {"src": Role.DATA, "biases": Role.BIAS}
    optional = ("biases",)
    shapes: ClassVar = dict.fromkeys(("src", "dst"), ("batch", "rows", "columns")) | {"biases": ("columns",)}
    params = Params
    dtypes: ClassVar = {"S32": 1}
    own_knobs: ClassVar = {
        "rows": Size(33),
        "columns": Size(),
        "batch": Knob({1: 4, 2: 1, 3: 1}),
        "has_biases": flag(0.6),
        "kind": Knob({FIXED_POINT: 2, INTEGER: 1, FLOAT: 1}),
        "output": Knob(dict.fromkeys(OUTPUTS, 1)),
        "factor": Knob(dict.fromkeys(range(6), 1)),
        "offset": Knob({0: 2, 3: 1, -7: 1, 128: 1}),
        "min_bound": Knob({-(2**15): 4, 0: 1, 10: 1}),
        "max_bound": Knob({2**15 - 1: 4, 100: 1}),
    }
    own_breaks: ClassVar = {
        "bounds": lambda case: case.with_params(min_bound=5, max_bound=4),
        "factor": lambda case: case.with_params(**({"shift": 32}, {"multiplier": -1})[case.seed % 2]),
    }

    def aim(self, settings: Settings) -> Settings:
        is_faint = settings["fill"] in (*INTEGER_FILLS, "small", "tiny") and settings["factor"] > 1
        return settings | ({"fill": "uniform"} if is_faint else {})

    def parameters(self, settings: Settings) -> dict[str, Any]:
        chosen = super().parameters(settings) | FACTORS[settings["kind"]][settings["factor"]]
        return vars(Params()) | chosen | {"dtype": settings["output"]}

    def measure(self, case: Case) -> Settings:
        found, factors = super().measure(case), FACTORS[case.params["kind"]]
        factor = next((n for n, given in enumerate(factors) if given.items() <= case.params.items()), 0)
        output = found.pop("dtype")
        return found | {"output": output, "factor": factor}

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return (case.params["dtype"] if name == "dst" else self.lead(case).dtype,)

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        p = case.params
        if p["min_bound"] > p["max_bound"]:
            yield "bounds"
        shifts = range(-30 if p["kind"] == FIXED_POINT else 0, 32)
        is_finite = abs(p["real_multiplier"]) <= float(np.finfo(np.float32).max)
        if p["shift"] not in shifts or p["multiplier"] < 0 or abs(p["offset"]) > 2**20 or not is_finite:
            yield "factor"
        if p["dtype"] not in OUTPUTS:
            yield "output type"

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Results spread over the range of `dst`, and a little past it."""
        if case.fill not in ("uniform", "positive", "cancel"):
            return filled
        p = case.params
        factor = p["multiplier"] * 2.0 ** (-p["shift"] - 31 * (p["kind"] == FIXED_POINT))
        _, exponent = math.frexp(p["real_multiplier"] if p["kind"] == FLOAT else factor)
        bits = (17 if p["dtype"] == "QSYMM16" else 9) - exponent
        return filled >> min(max((32 if name == "src" else 17) - bits, 0), 31)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        p, sums = case.params, inputs["src"].value.reshape(dims(case.tensors["src"], 3)).astype(np.int32)
        if "biases" in inputs:
            sums = sums + inputs["biases"].value.ravel().astype(np.int32)  # it wraps around
        if p["kind"] == INTEGER:
            scaled = (sums + np.int32(p["offset"])) * np.int32(p["multiplier"]) >> p["shift"]
        elif p["kind"] == FIXED_POINT:
            scaled = rescaled(sums, p["multiplier"], p["shift"]) + p["offset"]
        else:
            real = (sums.astype(np.float32) * np.float32(p["real_multiplier"])).astype(float) + p["offset"]
            scaled = np.sign(real) * np.floor(np.abs(real) + 0.5)
        bounded = np.clip(scaled, p["min_bound"], p["max_bound"])
        return {"dst": Estimate.exactly(np.clip(bounded, *limits_of(p["dtype"])))}
