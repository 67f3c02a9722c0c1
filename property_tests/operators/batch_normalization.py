"""BatchNormalizationLayer and FuseBatchNormalization."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.activations import activate, activation_knobs
from property_tests.case import Case, TensorSpec
from property_tests.declared import IMAGE, Declared
from property_tests.estimate import Arithmetic, Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.reducing import EPSILON_BREAK, IMAGE_KNOBS, epsilon_knob, number, parameter_flaws
from property_tests.spec import (
    ActivationParams,
    Spec,
    dims,
    other_layout,
    raise_rank,
    rank_of,
    resize,
    same_shape,
)

# Those that are filled as weights stay near 1, whatever the size of the data.
STATISTICS = {"mean": Role.DATA, "var": Role.WEIGHTS, "beta": Role.DATA, "gamma": Role.WEIGHTS}
STATISTICS_KNOBS = {"has_beta": flag(0.6), "has_gamma": flag(0.6)} | epsilon_knob(0.001)


class ByStatistics(Spec, abstract=True):
    suite = "normalization"

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        return np.abs(filled) if name == "var" else filled

    def vector(self, arithmetic: Arithmetic, inputs: Mapping[str, Estimate], name: str) -> Estimate:
        return arithmetic.read(inputs[name].moved(np.ravel)) if name in inputs else number(name == "gamma")

    def factors(self, case: Case, arithmetic: Arithmetic, inputs: Mapping[str, Estimate]) -> Estimate:
        inner, (var, gamma) = (
            arithmetic.unstored,
            (self.vector(arithmetic, inputs, n) for n in ("var", "gamma")),
        )
        return inner.multiply(inner.builtin("rsqrt", inner.add(var, number(case.params["epsilon"]))), gamma)

    def normalised(
        self, case: Case, arithmetic: Arithmetic, inputs: Mapping[str, Estimate], x: Estimate
    ) -> Estimate:
        """With the channels last. The mean may be taken off before the product or after it."""
        inner, factors = arithmetic.unstored, self.factors(case, arithmetic, inputs)
        mean, beta = (self.vector(arithmetic, inputs, name) for name in ("mean", "beta"))
        before = inner.add(inner.multiply(inner.subtract(x, mean), factors), beta)
        after = inner.add(inner.multiply(x, factors), inner.subtract(beta, inner.multiply(mean, factors)))
        low, high = np.minimum(before.low, after.low), np.maximum(before.high, after.high)
        return arithmetic.store(Estimate(after.value, low, high, after.variance))


@dataclass
class BatchParams(ActivationParams):
    epsilon: float = 0.001


class BatchNormalization(ByStatistics, Declared):
    ops: ClassVar = {"BatchNormalizationLayer": 2}
    inputs: ClassVar = {"src": Role.DATA} | STATISTICS
    optional = ("beta", "gamma")
    shapes: ClassVar = {"src": IMAGE, "dst": IMAGE} | dict.fromkeys(STATISTICS, ("channels",))
    params = BatchParams
    own_knobs: ClassVar = IMAGE_KNOBS | STATISTICS_KNOBS | activation_knobs(none=24)
    own_breaks: ClassVar = EPSILON_BREAK

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        yield from parameter_flaws(case)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic = self.arithmetic(case, precision)
        result = self.normalised(case, arithmetic, inputs, arithmetic.read(self.operand(case, inputs, "src")))
        return self.result(case, activate(arithmetic, result, case.params.get("activation")))


@dataclass
class FuseParams:
    epsilon: float = 0.001
    fuse_type: Literal["convolution", "depthwise"] = "convolution"


def _weights_axes(fuse_type: str, layout: str) -> tuple[str, ...]:
    if fuse_type == "depthwise":
        return ("height", "width", "filters") if layout == "NHWC" else ("filters", "height", "width")
    return (
        "filters",
        *(("height", "width", "channels") if layout == "NHWC" else ("channels", "height", "width")),
    )


def _resize_vector(case: Case) -> Case:
    names = [name for name in (*STATISTICS, "biases") if name in case.tensors]
    return resize(case, names[case.seed % len(names)], 0)


class FusedWeights(ByStatistics):
    ops: ClassVar = {"FuseBatchNormalization": 1}
    inputs: ClassVar = {"weights": Role.DATA} | STATISTICS | {"biases": Role.DATA}
    outputs = ("dst", "fused_biases")
    optional = ("beta", "gamma", "biases")
    params = FuseParams
    own_knobs: ClassVar = {
        "filters": Size(),
        "channels": Size(33),
        "height": Size(5),
        "width": Size(5),
        "layout": IMAGE_KNOBS["layout"],
        "fuse_type": Knob({"convolution": 1, "depthwise": 1}),
        "has_biases": flag(0.5),
        **STATISTICS_KNOBS,
    }
    own_breaks: ClassVar = EPSILON_BREAK | {
        "rank": raise_rank("weights"),
        "shapes": _resize_vector,
        "layouts": other_layout,
    }

    def axes(self, case: Case) -> tuple[str, ...]:
        return _weights_axes(case.params["fuse_type"], self.lead(case).layout)

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        s, vector = settings, TensorSpec((settings["filters"],), settings["dtype"])
        shape = tuple([s[axis] for axis in _weights_axes(s["fuse_type"], s["layout"])])
        tensors = {name: vector for name in self.inputs if s.get(f"has_{name}", True)}
        tensors["weights"] = TensorSpec(shape, s["dtype"], s["layout"])
        return tensors, {name: s[name] for name in ("epsilon", "fuse_type")}

    def measure(self, case: Case) -> Settings:
        weights, axes = self.lead(case), self.axes(case)
        sizes = {"channels": 1} | dict(zip(axes, dims(weights, len(axes)), strict=True))
        present = {f"has_{name}": name in case.tensors for name in self.optional}
        return sizes | present | case.params | {"layout": weights.layout}

    def own_flaws(self, case: Case) -> Iterator[str]:
        weights, filters = self.lead(case), self.measure(case)["filters"]
        vectors = [case.tensors[name] for name in list(self.inputs)[1:] if name in case.tensors]
        if rank_of(weights) > len(self.axes(case)):
            yield "rank"
        if not all(same_shape(vector.shape, (filters,)) for vector in vectors):
            yield "shapes"
        if case.tensors.get("dst", weights).layout != weights.layout:
            yield "layouts"
        yield from parameter_flaws(case)

    def infer(self, case: Case) -> TensorSpec:
        weights = self.lead(case)
        return TensorSpec(weights.shape, weights.dtype, weights.layout)

    def infer_outputs(self, case: Case) -> dict[str, TensorSpec]:
        biases = TensorSpec((self.measure(case)["filters"],), self.lead(case).dtype)
        return {"dst": self.infer(case), "fused_biases": biases}

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, axes = self.arithmetic(case, precision), self.axes(case)
        weights = arithmetic.read(inputs["weights"].reshaped(dims(self.lead(case), len(axes))))
        factors = self.factors(case, arithmetic, inputs).reshaped(
            tuple([-1 if a == "filters" else 1 for a in axes])
        )
        return {
            "dst": arithmetic.store(arithmetic.unstored.multiply(weights, factors)),
            "fused_biases": self.normalised(
                case, arithmetic, inputs, self.vector(arithmetic, inputs, "biases")
            ),
        }
