"""Element-wise operators: Copy, ActivationLayer and ArithmeticAddition."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from property_tests.activations import activate, activation_knobs, activation_params
from property_tests.case import Case, TensorSpec
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size
from property_tests.precision import Precision
from property_tests.spec import ActivationParams, Spec, dims

AXES = {"planes": Size(9), "rows": Size(33), "columns": Size()}


class Copy(Spec):
    ops: ClassVar[Mapping[str, float]] = {"Copy": 1}
    suite = "elementwise"
    inputs: ClassVar[Mapping[str, Role]] = {"src": Role.DATA}
    own_knobs: ClassVar[Mapping[str, Knob]] = AXES

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        shape = tuple(settings[axis] for axis in AXES)
        return dict.fromkeys(self.inputs, TensorSpec(shape, settings["dtype"])), {}

    def measure(self, case: Case) -> Settings:
        return dict(zip(AXES, dims(self.lead(case), 3), strict=True))

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from ()

    def infer(self, case: Case) -> TensorSpec:
        lead = self.lead(case)
        return TensorSpec(lead.shape, lead.dtype, lead.layout)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        return {"dst": inputs["src"]}


class ActivationLayer(Copy):
    ops: ClassVar = {"ActivationLayer": 3}
    params = ActivationParams
    own_knobs: ClassVar = AXES | activation_knobs(none=0.5)

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        return super().assemble(settings)[0], activation_params(settings)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic = self.arithmetic(case, precision)
        return {"dst": activate(arithmetic, arithmetic.read(inputs["src"]), case.params.get("activation"))}


def _clash(case: Case) -> Case:
    *outer, columns = case.tensors["src0"].shape
    for name, length in (("src0", columns + 1), ("src1", columns + 2), ("dst", columns + 2)):
        case = case.with_tensor(name, shape=(*outer, length))
    return case


class Addition(Copy):
    ops: ClassVar = {"ArithmeticAddition": 2}
    inputs: ClassVar = {"src0": Role.DATA, "src1": Role.DATA}
    own_knobs: ClassVar = AXES | {"broadcast": Knob({"none": 3} | dict.fromkeys(AXES, 1))}
    own_breaks: ClassVar = {"broadcast": _clash}

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        thin = super().assemble(settings | {settings["broadcast"]: 1})[0]
        return super().assemble(settings)[0] | {"src1": thin["src1"]}, {}

    def measure(self, case: Case) -> Settings:
        sizes = super().measure(case)
        thin = (
            axis for axis, size in zip(AXES, dims(case.tensors["src1"], 3), strict=True) if size < sizes[axis]
        )
        return sizes | {"broadcast": next(thin, "none")}

    def own_flaws(self, case: Case) -> Iterator[str]:
        pairs = zip(*(dims(case.tensors[name], 6) for name in self.inputs), strict=True)
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            yield "broadcast"

    def infer(self, case: Case) -> TensorSpec:
        lead = self.lead(case)
        return TensorSpec(
            np.broadcast_shapes(lead.shape, case.tensors["src1"].shape), lead.dtype, lead.layout
        )

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        return {"dst": self.arithmetic(case, precision).add(inputs["src0"], inputs["src1"])}
