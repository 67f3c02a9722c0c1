"""Copies, activations and arithmetic, element by element."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from property_tests.activations import activate, activation_knobs
from property_tests.case import Case
from property_tests.estimate import FORMATS, Arithmetic, Estimate, either
from property_tests.fills import INTEGER_FILLS
from property_tests.knobs import Knob, Settings
from property_tests.pointwise import (
    ANY,
    AXES,
    FLOATS,
    INTEGERS,
    PAIR,
    REALS,
    Broadcasting,
    Pointwise,
    anything,
    fitted,
    rising,
    whole,
)
from property_tests.precision import Precision
from property_tests.quantization import f32
from property_tests.spec import Activation, ActivationParams

Outputs = dict[str, Estimate]
POLICY = Knob({"saturate": 3, "wrap": 2})
ACTIVATED = PAIR | activation_knobs(none=60)
SHIFTS = tuple(2.0**-n for n in range(16))


class Copy(Pointwise):
    ops: ClassVar = {"Copy": 1}
    dtypes: ClassVar = ANY
    keeps_quantization = True

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        is_real = case.tensors["dst"].is_quantized
        return {"dst": self.stored(case, self.real(case, inputs, "src")) if is_real else inputs["src"]}


class ActivationLayer(Pointwise):
    ops: ClassVar = {"ActivationLayer": 3}
    params = ActivationParams
    dtypes: ClassVar = REALS
    own_knobs: ClassVar = AXES | activation_knobs(none=0.5)

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        arithmetic = self.arithmetic(case, precision)
        src = arithmetic.read(self.real(case, inputs, "src"))
        return {"dst": self.stored(case, activate(arithmetic, src, case.params.get("activation")))}


def _extreme(choose: Callable[..., np.ndarray]) -> Callable[[Arithmetic, Estimate, Estimate], Estimate]:
    def real(arithmetic: Arithmetic, a: Estimate, b: Estimate) -> Estimate:
        a, b = arithmetic.read(a), arithmetic.read(b)
        result = rising(choose, a, b)
        look_equal = np.maximum(np.abs(a.value), np.abs(b.value)) < arithmetic.stored.tiny
        any_of_them = replace(result, low=np.minimum(a.low, b.low), high=np.maximum(a.high, b.high))
        return either(look_equal, any_of_them, result)

    return real


def _squared_difference(arithmetic: Arithmetic, a: Estimate, b: Estimate) -> Estimate:
    difference = arithmetic.subtract(a, b)
    return arithmetic.multiply(
        difference, replace(difference, variance=3 * difference.variance)
    )  # one error, twice


def _distance(arithmetic: Arithmetic, a: Estimate, b: Estimate) -> Estimate:
    return activate(arithmetic, arithmetic.subtract(a, b), {"function": "abs"})


def _prelu(arithmetic: Arithmetic, x: Estimate, alpha: Estimate) -> Estimate:
    return either(x.value > 0, arithmetic.read(x), arithmetic.multiply(x, alpha))


class Operation(NamedTuple):
    of_reals: Callable[[Arithmetic, Estimate, Estimate], Estimate]
    of_integers: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.add
    policy: str = "wrap"
    builtin: str = "none"


OPERATIONS = {
    "ArithmeticAddition": Operation(Arithmetic.add, np.add, "saturate"),
    "ArithmeticSubtraction": Operation(Arithmetic.subtract, np.subtract, "saturate"),
    "ElementwiseMax": Operation(_extreme(np.maximum), np.maximum),
    "ElementwiseMin": Operation(_extreme(np.minimum), np.minimum),
    "ElementwiseSquaredDiff": Operation(_squared_difference, lambda a, b: (a - b) ** 2),
    "ElementwiseDivision": Operation(Arithmetic.divide, builtin="divide"),
    "ElementwisePower": Operation(Arithmetic.power, builtin="pow"),
    "PReluLayer": Operation(_prelu, lambda x, alpha: np.where(x > 0, x, x * alpha)),
    "AbsoluteDifference": Operation(_distance, lambda a, b: np.abs(a - b), "saturate"),
}


class BinaryArithmetic(Broadcasting):
    ops: ClassVar[Mapping[str, float]] = {"PReluLayer": 1, "AbsoluteDifference": 1}
    dtypes: ClassVar[Mapping[str, float]] = REALS | INTEGERS

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        a, b = self.operands(case, inputs)
        if self.lead(case).dtype not in INTEGERS:
            result = self.of_reals(case, self.arithmetic(case, precision), a, b)
            return {"dst": self.activated(case, result, precision)}
        is_defined = self.promised(case, "cpu")
        return {"dst": self.of_integers(case, whole(a), whole(b)) if is_defined else anything(a.value.shape)}

    def of_reals(self, case: Case, arithmetic: Arithmetic, a: Estimate, b: Estimate) -> Estimate:
        return OPERATIONS[case.op].of_reals(arithmetic, a, b)

    def of_integers(self, case: Case, a: np.ndarray, b: np.ndarray) -> Estimate:
        operation = OPERATIONS[case.op]
        policy = case.params.get("policy", operation.policy)
        return fitted(operation.of_integers(a, b), case.tensors["dst"].dtype, policy)

    def promised(self, case: Case, backend: str) -> bool:
        is_activated = case.params.get("activation", {}).get("function", "identity") != "identity"
        return super().promised(case, backend) and not (is_activated and self.lead(case).dtype in INTEGERS)


class ActivatedArithmetic(BinaryArithmetic):
    ops: ClassVar = {"ElementwiseMax": 1, "ElementwiseMin": 1, "ElementwiseSquaredDiff": 1}
    params: ClassVar[type] = ActivationParams
    own_knobs: ClassVar = ACTIVATED


class FloatArithmetic(ActivatedArithmetic):
    ops: ClassVar = {"ElementwiseDivision": 1, "ElementwisePower": 1}
    dtypes: ClassVar = FLOATS

    def builtin(self, case: Case) -> str:
        return name if (name := super().builtin(case)) != "none" else OPERATIONS[case.op].builtin

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Integers may be anything. Otherwise a base is positive, and an exponent below 1, 2, 4 or 8."""
        if case.op != "ElementwisePower" or case.fill in INTEGER_FILLS:
            return filled
        return np.abs(filled) if name == "src0" else np.ldexp(np.frexp(filled)[0], case.seed // 4 % 4)


@dataclass
class AdditionParams:
    policy: Literal["saturate", "wrap"] | None = None  # which saturates
    activation: Activation | None = None


class Addition(BinaryArithmetic):
    ops: ClassVar = {"ArithmeticAddition": 2, "ArithmeticSubtraction": 1.5}
    params = AdditionParams
    own_knobs: ClassVar = ACTIVATED | {"policy": POLICY}

    def parameters(self, settings: Settings) -> dict[str, Any]:
        params = super().parameters(settings)
        if params["policy"] == "saturate" or settings["dtype"] not in INTEGERS:
            del params["policy"]
        return params

    def measure(self, case: Case) -> Settings:
        return {"policy": "saturate"} | super().measure(case)


@dataclass
class MultiplicationParams:
    scale: float = 1.0
    policy: Literal["saturate", "wrap"] = "saturate"
    rounding: Literal["to_zero", "to_nearest_up", "to_nearest_even"] = "to_zero"
    activation: Activation | None = None


def _scale_fits(dtype: str, scale: float) -> bool:
    if dtype not in INTEGERS:
        return 0 <= scale <= FORMATS["F32"].largest
    return scale in SHIFTS or (dtype in ("U8", "S8", "S16") and abs(255 * scale - 1) < 1e-6)


def _spoil_scale(case: Case) -> Case:
    dtype = case.tensors["src0"].dtype
    wrong = [scale for scale in (-1.0, 0.3, 2.0, 2.0**-16, 1 / 255) if not _scale_fits(dtype, scale)]
    return case.with_params(scale=wrong[case.seed % len(wrong)])


class Multiplication(BinaryArithmetic):
    ops: ClassVar = {"PixelWiseMultiplication": 3}
    params = MultiplicationParams
    dtypes: ClassVar = REALS | {dtype: 2 * weight for dtype, weight in INTEGERS.items()}
    own_knobs: ClassVar = ACTIVATED | {
        "factor": Knob({1.0: 5, 0.5: 2, 0.25: 1, 2.0**-7: 1, 2.0**-15: 1, 1 / 255: 3}),
        "policy": POLICY,
        "rounding": Knob({"to_zero": 1, "to_nearest_up": 1, "to_nearest_even": 1}),
        "mixed": Knob({"none": 2, "dst": 1, "src1": 1}),  # which tensor has the other of U8 and S16
    }
    own_breaks: ClassVar = {"scale": _spoil_scale}

    def parameters(self, settings: Settings) -> dict[str, Any]:
        fits = _scale_fits(settings["dtype"], settings["factor"])
        return super().parameters(settings) | {"scale": settings["factor"] if fits else 2.0**-8}

    def measure(self, case: Case) -> Settings:
        others = (name for name, tensor in case.tensors.items() if tensor.dtype != self.lead(case).dtype)
        return super().measure(case) | {"factor": case.params["scale"], "mixed": next(others, "none")}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        if not _scale_fits(self.lead(case).dtype, case.params["scale"]):
            yield "scale"

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        dtype = self.lead(case).dtype
        if dtype not in ("U8", "S16"):
            return (dtype,)
        if name == "dst" and "S16" in (dtype, case.tensors["src1"].dtype):
            return ("S16",)
        return ("U8", "S16") if dtype == "U8" else ("S16", "U8")

    def retyped(self, case: Case, settings: Settings) -> Case:
        if (name := settings["mixed"]) != "none":
            case = case.with_tensor(name, dtype=self.types(case, name)[-1])
        return super().retyped(case, settings)

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Some products of wide integers must end near the limits, and not far beyond."""
        if (
            filled.dtype.kind == "f"
            or case.tensors[name].is_quantized
            or case.fill not in ("uniform", "cancel")
        ):
            return filled
        return filled >> max(0, 4 * filled.itemsize - 1 + math.frexp(case.params["scale"])[1] // 2)

    def of_reals(self, case: Case, arithmetic: Arithmetic, a: Estimate, b: Estimate) -> Estimate:
        product, scale = arithmetic.multiply(a, b), f32(case.params["scale"])
        if math.frexp(scale)[0] != 0.5:  # the three factors may meet in another order
            slack = arithmetic.gamma(1) * np.abs(product.value)
            product = replace(product, low=product.low - slack, high=product.high + slack)
        return arithmetic.store(product.scaled(scale))

    def of_integers(self, case: Case, a: np.ndarray, b: np.ndarray) -> Estimate:
        divisor = round(1 / case.params["scale"])
        floor, rest = np.divmod(a * b, divisor)
        goes_up = {
            "to_zero": (floor < 0) & (rest > 0),
            "to_nearest_up": 2 * rest >= divisor,
            "to_nearest_even": (2 * rest > divisor) | (2 * rest == divisor) & (floor % 2 == 1),
        }[case.params["rounding"]]
        return fitted(floor + goes_up, case.tensors["dst"].dtype, case.params["policy"])
