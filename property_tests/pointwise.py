"""What the `Spec`s of element-wise operators share: shapes, broadcasting and plain parameters."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from property_tests import quantization
from property_tests.activations import activate, activation_params
from property_tests.case import Case, Shape, TensorSpec, limits_of
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size
from property_tests.precision import Precision
from property_tests.spec import Break, Spec, dims

FLOATS = {"F32": 8.0, "F16": 4.0}
BYTES = {"QASYMM8": 2.0, "QASYMM8_SIGNED": 2.0}
REALS = FLOATS | BYTES | {"QSYMM16": 1.0}
INTEGERS = {"S32": 2.5, "S16": 1.5, "U8": 1.5, "S8": 0.5, "U16": 0.5}
ANY = REALS | INTEGERS | {"U32": 1.0, "BF16": 1.0, "QSYMM8": 0.3, "QASYMM16": 0.3}

SIZES = {"planes": Size(9), "rows": Size(33), "columns": Size()}
AXES: dict[str, Knob] = {**SIZES, "rank": Knob({3: 9, 4: 1, 5: 1, 6: 1})}
OUTER = (2, 3, 2)  # the axes before those three


def _thinned(*axes: int) -> Callable[[Shape], Shape]:
    return lambda shape: tuple(1 if axis - len(shape) in axes else n for axis, n in enumerate(shape))


BROADCASTS: dict[str, Callable[[Shape], Shape]] = {
    "none": _thinned(),
    "planes": _thinned(-3),
    "rows": _thinned(-2),
    "columns": _thinned(-1),
    "even_axes": _thinned(-2, -4, -6),
    "odd_axes": _thinned(-1, -3, -5),
    "one_row": lambda shape: shape[-1:],
    "scalar": lambda shape: (1,),
}


def broadcast_knob(share: float) -> Knob:
    return Knob(dict.fromkeys(BROADCASTS, share / (len(BROADCASTS) - 1)) | {"none": 1 - share})


class Pointwise(Spec, abstract=True):
    """Inputs have one shape. A parameter with a knob of its name takes that knob's value."""

    suite = "elementwise"
    inputs: ClassVar[Mapping[str, Role]] = {"src": Role.DATA}
    own_knobs: ClassVar[Mapping[str, Knob]] = AXES

    def shape(self, settings: Settings) -> Shape:
        return (*OUTER[6 - settings["rank"] :], *(settings[axis] for axis in SIZES))

    def measure_shape(self, shape: Shape) -> Settings:
        return dict(zip(SIZES, (1, 1, *shape)[-3:], strict=True)) | {"rank": max(3, len(shape))}

    def parameters(self, settings: Settings) -> dict[str, Any]:
        names = {field.name for field in fields(self.params)} - {"activation", "dtype"}
        params = {name: settings[name] for name in self.own_knobs if name in names}
        if "dst_dtype" in self.own_knobs:
            params["dtype"] = settings["dst_dtype"]
        is_activated = "activation" in self.own_knobs and settings["dtype"] not in INTEGERS
        return params | (activation_params(settings) if is_activated else {})

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        tensor = TensorSpec(self.shape(settings), settings["dtype"], settings.get("layout", "NCHW"))
        return dict.fromkeys(self.inputs, tensor), self.parameters(settings)

    def measure(self, case: Case) -> Settings:
        known = {"dst_dtype": case.params.get("dtype"), "layout": self.lead(case).layout}
        known |= {name: value for name, value in case.params.items() if name != "dtype"}
        own = {name: value for name, value in known.items() if name in self.own_knobs}
        return self.measure_shape(self.lead(case).shape) | own

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from ()

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        dtype = self.lead(case).dtype
        return (case.params.get("dtype", dtype) if name == "dst" else dtype,)

    def infer(self, case: Case) -> TensorSpec:
        return TensorSpec(self.lead(case).shape, self.types(case, "dst")[0], self.lead(case).layout)

    def activated(self, case: Case, x: Estimate, precision: Precision) -> Estimate:
        """What `dst` stores. As in ACL, an activation that does more than clamp works on stored values."""
        activation = case.params.get("activation")
        if activation and activation["function"] not in quantization.CLAMPS:
            x = quantization.real(case.tensors["dst"], self.stored(case, x))
        return self.stored(case, activate(self.arithmetic(case, precision), x, activation))


PAIR = AXES | {"broadcast": broadcast_knob(0.5), "broadcast_src0": broadcast_knob(0.25)}


class Broadcasting(Pointwise, abstract=True):
    """Inputs broadcast as the knob broadcast_NAME says, which for src1 is just `broadcast`."""

    inputs: ClassVar[Mapping[str, Role]] = {"src0": Role.DATA, "src1": Role.DATA}
    own_knobs: ClassVar[Mapping[str, Knob]] = PAIR

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        tensors, params = super().assemble(settings)
        thin = {name: BROADCASTS[settings[_knob(name)]](tensor.shape) for name, tensor in tensors.items()}
        return {name: replace(tensors[name], shape=shape) for name, shape in thin.items()}, params

    def measure(self, case: Case) -> Settings:
        settings = super().measure(case) | self.measure_shape(self._widest(case))
        full = self.shape(settings)
        for name in self.inputs:
            ways = (way for way, thin in BROADCASTS.items() if thin(full) == case.tensors[name].shape)
            settings[_knob(name)] = next(ways, "none")
        return settings

    def own_flaws(self, case: Case) -> Iterator[str]:
        axes = zip(*(dims(case.tensors[name], 6) for name in self.inputs), strict=True)
        if any(len(set(lengths) - {1}) > 1 for lengths in axes):
            yield "broadcast"

    def infer(self, case: Case) -> TensorSpec:
        return replace(super().infer(case), shape=self._widest(case))

    def operands(self, case: Case, inputs: Mapping[str, Estimate]) -> list[Estimate]:
        """As real numbers, in the shape of the result."""
        shape = self._widest(case)
        return [
            self.real(case, inputs, name).moved(lambda a: np.broadcast_to(a, shape)) for name in self.inputs
        ]

    @cached_property
    def breaks(self) -> dict[str, Break]:
        return super().breaks | {"broadcast": self._clash}

    def _widest(self, case: Case) -> Shape:
        axes = itertools.zip_longest(*(case.tensors[name].shape[::-1] for name in self.inputs), fillvalue=1)
        return tuple(map(max, axes))[::-1]

    def _clash(self, case: Case) -> Case:
        shape = list(self._widest(case))
        first = case.seed // 3 % len(self.inputs)
        for name in (list(self.inputs) * 2)[first : first + 2]:
            shape[case.seed % len(shape)] += 1
            case = case.with_tensor(name, shape=tuple(shape))
        return case


def _knob(name: str) -> str:
    return "broadcast" if name == "src1" else f"broadcast_{name}"


def whole(x: Estimate) -> np.ndarray:
    return x.value.astype(np.int64)


def fitted(integers: np.ndarray, dtype: str, policy: str) -> Estimate:
    lowest, highest = limits_of(dtype)
    wrapped = (integers - lowest) % (highest - lowest + 1) + lowest
    return Estimate.exactly(wrapped if policy == "wrap" else np.clip(integers, lowest, highest))


def rising(function: Callable[..., np.ndarray], *operands: Estimate) -> Estimate:
    """An exact function that never falls as an operand grows."""
    value, low, high = (function(*(getattr(x, part) for x in operands)) for part in ("value", "low", "high"))
    return Estimate(value, low, high, np.zeros(value.shape))


def times(filled: np.ndarray, factor: float) -> np.ndarray:
    """Float data, scaled and kept finite."""
    largest = float(np.finfo(filled.dtype).max)
    return np.clip(filled.astype(np.float64) * factor, -largest, largest).astype(filled.dtype)


def anything(shape: Shape) -> Estimate:
    return Estimate.exactly(np.full(shape, np.nan))
