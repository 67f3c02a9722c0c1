"""Element-wise operators that take a coefficient for each channel."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from property_tests.activations import activation_knobs
from property_tests.case import Case, Shape, TensorSpec
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings
from property_tests.pointwise import AXES, BYTES, FLOATS, Pointwise
from property_tests.precision import Precision
from property_tests.spec import ActivationParams, Break, dims, raise_rank, resize, same_shape

Outputs = dict[str, Estimate]


class PerChannel(Pointwise, abstract=True):
    """The last two inputs are vectors along the channels."""

    dtypes: ClassVar = FLOATS | BYTES

    def axis(self, lead: TensorSpec) -> int:
        return -1

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        tensors, params = super().assemble(settings)
        shapes = self._shapes(next(iter(tensors.values())))
        return {name: replace(tensors[name], shape=shape) for name, shape in shapes.items()}, params

    def own_flaws(self, case: Case) -> Iterator[str]:
        if not all(
            same_shape(case.tensors[n].shape, shape) for n, shape in self._shapes(self.lead(case)).items()
        ):
            yield "shapes"

    @cached_property
    def breaks(self) -> dict[str, Break]:
        def misfit(case: Case) -> Case:
            names = list(self.inputs)[1:]
            if case.seed // 8 % 4:
                return resize(case, names[case.seed // 3 % len(names)], -1)
            return raise_rank(*names[-2:])(case)

        return super().breaks | {"shapes": misfit}

    def operands(self, case: Case, inputs: Mapping[str, Estimate]) -> list[Estimate]:
        """As real numbers that broadcast."""
        *whole, first, second = (self.real(case, inputs, name) for name in self.inputs)
        return whole + [x.reshaped((-1, *[1] * (-1 - self.axis(self.lead(case))))) for x in (first, second)]

    def _shapes(self, lead: TensorSpec) -> dict[str, Shape]:
        channels = dims(lead, 6)[self.axis(lead)]
        return dict.fromkeys(self.inputs, lead.shape) | dict.fromkeys(list(self.inputs)[-2:], (channels,))


class AddMulAdd(PerChannel):
    ops: ClassVar = {"AddMulAdd": 1}
    inputs: ClassVar = {"src0": Role.DATA, "src1": Role.DATA, "bn_mul": Role.WEIGHTS, "bn_add": Role.BIAS}
    outputs = ("dst", "add_output")
    params = ActivationParams
    own_knobs: ClassVar = AXES | activation_knobs(none=24)

    def infer_outputs(self, case: Case) -> dict[str, TensorSpec]:
        return dict.fromkeys(self.outputs, self.infer(case))

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        arithmetic, (a, b, factor, addend) = self.arithmetic(case, precision), self.operands(case, inputs)
        total = arithmetic.add(a, b)
        result = arithmetic.add(arithmetic.multiply(total, factor), addend)
        return {
            "dst": self.activated(case, result, precision),
            "add_output": self.stored(case, total, "add_output"),
        }


class NormalizePlanarYUV(PerChannel):
    ops: ClassVar = {"NormalizePlanarYUVLayer": 1}
    inputs: ClassVar = {"src": Role.DATA, "mean": Role.BIAS, "std": Role.WEIGHTS}
    own_knobs: ClassVar = AXES | {"layout": Knob({"NCHW": 1, "NHWC": 1})}

    def axis(self, lead: TensorSpec) -> int:
        return -3 if lead.layout == "NCHW" else -1

    def promised(self, case: Case, backend: str) -> bool:
        return super().promised(case, backend) and self.lead(case).layout != "NDHWC"

    def builtin(self, case: Case) -> str:
        return "divide"

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        arithmetic, (src, mean, std) = self.arithmetic(case, precision), self.operands(case, inputs)
        return {"dst": self.stored(case, arithmetic.divide(arithmetic.subtract(src, mean), std))}
