"""Softmax, and normalisation by moments, by norms and by neighbourhoods."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from property_tests.case import Case, TensorSpec
from property_tests.declared import IMAGE, Declared
from property_tests.estimate import Arithmetic, Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, flag
from property_tests.precision import Precision
from property_tests.quantization import f32, is_well_formed
from property_tests.reducing import (
    AXIS_BREAK,
    AXIS_KNOB,
    EPSILON_BREAK,
    IMAGE_KNOBS,
    REAL_DTYPES,
    SHAPE_KNOBS,
    TAP_WORK,
    AnyShape,
    at_least,
    epsilon_knob,
    fits_a_gpu,
    largest,
    mean,
    number,
    parameter_flaws,
    squared,
    windows,
)

FIXED_QUANTIZATION = {
    ("SoftmaxLayer", "QASYMM8"): ((1 / 256,), 0),
    ("SoftmaxLayer", "QASYMM8_SIGNED"): ((1 / 256,), -128),
    ("LogSoftmaxLayer", "QASYMM8"): ((16 / 256,), 255),
    ("LogSoftmaxLayer", "QASYMM8_SIGNED"): ((16 / 256,), 127),
}


@dataclass
class SoftmaxParams:
    beta: float = 1.0
    axis: int = -1


def _unfix_quantization(case: Case) -> Case:
    for name in case.tensors:
        case = case.with_tensor(name, dtype="QASYMM8", scale=(1 / 16,), offset=0)
    scale, offset = FIXED_QUANTIZATION[case.op, "QASYMM8"]
    return case.with_tensor(
        "dst", **[{"scale": (1 / 255,), "offset": offset}, {"scale": scale, "offset": 1}][case.seed % 2]
    )


class Softmax(AnyShape):
    ops: ClassVar = {"SoftmaxLayer": 2, "LogSoftmaxLayer": 1}
    suite = "normalization"
    params = SoftmaxParams
    dtypes: ClassVar = REAL_DTYPES
    own_knobs: ClassVar = SHAPE_KNOBS | AXIS_KNOB | {"beta": Knob({1.0: 5, 2.0: 2, 0.3: 2, -1.5: 1})}
    own_breaks: ClassVar = AXIS_BREAK | {"dst quantization": _unfix_quantization}

    def infer(self, case: Case) -> TensorSpec:
        scale, offset = FIXED_QUANTIZATION.get((case.op, self.lead(case).dtype), ((1.0,), 0))
        return replace(super().infer(case), scale=scale, offset=offset)

    def quantize(self, case: Case, style: int) -> Case:
        return replace(case, tensors=super().quantize(case, style).tensors | {"dst": self.infer(case)})

    def flaws(self, case: Case) -> Iterator[str]:
        yield from super().flaws(case)
        if (dst := case.tensors.get("dst")) and is_well_formed(dst):
            given = tuple(map(f32, dst.scale)), dst.offset
            if given != FIXED_QUANTIZATION.get((case.op, dst.dtype), given):
                yield "dst quantization"

    def builtin(self, case: Case) -> str:
        return "exp" if case.op == "SoftmaxLayer" else "log"

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, axis, beta = self.arithmetic(case, precision), case.params["axis"], case.params["beta"]
        inner = arithmetic.unstored
        x = arithmetic.read(self.real(case, inputs, "src")).scaled(-1 if beta < 0 else 1)
        exponents = inner.multiply(inner.subtract(x, largest(x, axis)), number(abs(beta)))
        weights = inner.builtin("exp", exponents)
        total = inner.total(weights, axis)
        if case.op == "SoftmaxLayer":
            result = inner.multiply(weights, inner.divide(number(1), total))
        else:
            result = inner.subtract(exponents, inner.builtin("log", total))
        return {"dst": self.stored(case, arithmetic.store(result))}


@dataclass
class L2Params:
    axis: int = -1
    epsilon: float = 1e-12


class L2Normalize(AnyShape):
    ops: ClassVar = {"L2NormalizeLayer": 1}
    suite = "normalization"
    params = L2Params
    own_knobs: ClassVar = SHAPE_KNOBS | AXIS_KNOB | epsilon_knob(1e-12)
    own_breaks: ClassVar = AXIS_BREAK | EPSILON_BREAK

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic = self.arithmetic(case, precision)
        inner, x = arithmetic.unstored, arithmetic.read(inputs["src"])
        squares = at_least(inner.total(squared(inner, x), case.params["axis"]), f32(case.params["epsilon"]))
        return {"dst": arithmetic.store(inner.multiply(x, inner.builtin("rsqrt", squares)))}


def _standardised(arithmetic: Arithmetic, x: Estimate, axis: int, params: Mapping[str, float]) -> Estimate:
    """The variance must be taken about the mean. A mean that is off by d then adds only d² to it."""
    inner, x = arithmetic.unstored, arithmetic.read(x)
    centre = mean(inner, x, axis)
    variance = mean(inner, squared(inner, inner.subtract(x, Estimate.exactly(centre.value))), axis)
    roundings = inner.gamma(x.value.shape[axis] + 8)
    variance = replace(variance, high=variance.high + centre.radius**2 * (1 + roundings))
    inverse = inner.builtin("rsqrt", inner.add(at_least(variance, 0), number(params["epsilon"])))
    factor = inner.multiply(inverse, number(params.get("gamma", 1)))
    scaled = inner.multiply(inner.subtract(x, centre), factor)
    return arithmetic.store(inner.add(scaled, number(params.get("beta", 0))))


@dataclass
class MeanStdDevParams:
    epsilon: float = 1e-8


class MeanStdDev(AnyShape):
    ops: ClassVar = {"MeanStdDevNormalizationLayer": 1}
    suite = "normalization"
    params = MeanStdDevParams
    own_knobs: ClassVar = SHAPE_KNOBS | epsilon_knob(1e-8)
    own_breaks: ClassVar = EPSILON_BREAK

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        return {"dst": _standardised(self.arithmetic(case, precision), inputs["src"], -1, case.params)}


class ImageNormalization(Declared, abstract=True):
    suite = "normalization"
    inputs: ClassVar[Mapping[str, Role]] = {"src": Role.DATA}
    shapes: ClassVar = {"src": IMAGE, "dst": IMAGE}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        yield from parameter_flaws(case)


@dataclass
class InstanceParams:
    gamma: float = 1.0
    beta: float = 0.0
    epsilon: float = 1e-12


class InstanceNormalization(ImageNormalization):
    ops: ClassVar = {"InstanceNormalizationLayer": 1}
    params = InstanceParams
    own_knobs: ClassVar = {
        **IMAGE_KNOBS,
        "gamma": Knob({1.0: 1, 2.0: 1, -0.7: 1}),
        "beta": Knob({0.0: 1, 0.5: 1, -1.3: 1}),
        **epsilon_knob(1e-12),
    }
    own_breaks: ClassVar = EPSILON_BREAK

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        x = self.operand(case, inputs, "src")
        batch, _, _, channels = shape = x.value.shape
        planes = _standardised(
            self.arithmetic(case, precision), x.reshaped((batch, -1, channels)), 1, case.params
        )
        return self.result(case, planes.reshaped(shape))


@dataclass
class LocalParams:
    norm_type: Literal["cross_map", "in_map_1d", "in_map_2d"] = "cross_map"
    norm_size: int = 5
    alpha: float = 0.0001
    beta: float = 0.5
    kappa: float = 1.0
    is_scaled: bool = True


NEIGHBOURHOODS = {"cross_map": (3,), "in_map_1d": (2,), "in_map_2d": (1, 2)}


class LocalNormalization(ImageNormalization):
    ops: ClassVar = {"NormalizationLayer": 1.5}
    params = LocalParams
    own_knobs: ClassVar = {
        **IMAGE_KNOBS,
        "norm_type": Knob({"cross_map": 2, "in_map_1d": 1, "in_map_2d": 1}),
        "norm_size": Knob({1: 1, 3: 5, 5: 4, 7: 1, 9: 0.5}),
        "alpha": Knob({1.0: 3, 0.3: 2, 5.0: 2, 0.0001: 1}),
        "beta": Knob({1.0: 1, 0.5: 1, 0.75: 2, 2.0: 1}),
        "kappa": Knob({1.0: 2, 2.0: 1, 0.3: 1}),
        "is_scaled": flag(0.6),
    }
    own_breaks: ClassVar = {
        "norm size": lambda case: case.with_params(
            norm_size=(case.params["norm_size"] + 1, 0, -1)[case.seed % 3]
        )
    }

    def lengths(self, settings: Settings) -> Settings:
        return {"norm_size": max(settings["norm_size"], 1) | 1}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        if case.params["norm_size"] < 1 or case.params["norm_size"] % 2 == 0:
            yield "norm size"

    def builtin(self, case: Case) -> str:
        return "log"

    def scratch(self, case: Case) -> int:
        return self.taps(case) * self.lead(case).size

    def taps(self, case: Case) -> int:
        return int(abs(case.params["norm_size"]) ** len(NEIGHBOURHOODS[case.params["norm_type"]]))

    def work(self, case: Case) -> int:
        return super().work(case) + TAP_WORK * self.taps(case) * self.lead(case).size

    def promised(self, case: Case, backend: str) -> bool:
        return (backend == "cpu" or fits_a_gpu(self.taps(case))) and super().promised(case, backend)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, params = self.arithmetic(case, precision), case.params
        inner, x = arithmetic.unstored, arithmetic.read(self.operand(case, inputs, "src"))
        size, axes = params["norm_size"], NEIGHBOURHOODS[params["norm_type"]]
        taps = {axis: np.arange(x.value.shape[axis])[:, None] + np.arange(size) - size // 2 for axis in axes}
        squares = inner.total(squared(inner, x).moved(lambda a: windows(a, taps)), -1).reshaped(x.value.shape)
        weight = inner.divide(number(params["alpha"]), number(self.taps(case) if params["is_scaled"] else 1))
        base = inner.add(inner.multiply(squares, weight), number(params["kappa"]))
        factor = inner.builtin("exp", inner.multiply(inner.builtin("log", base), number(-params["beta"])))
        return self.result(case, arithmetic.store(inner.multiply(x, factor)))
