"""What the families of operators that only move elements have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from property_tests.case import MAX_RANK, STORAGE, Case, Shape, TensorSpec
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.quantization import f32
from property_tests.spec import Break, Spec, dims

DTYPES = dict.fromkeys(STORAGE, 1) | {"F32": 8, "F16": 4, "S32": 2, "U8": 2, "QASYMM8": 3}
_SHORT = Knob({1: 1, 2: 2, 3: 1}, covered=False)
AXES = {
    "columns": Size(),
    "rows": Size(33),
    "planes": Size(9),
    "fourth": _SHORT,
    "fifth": _SHORT,
    "sixth": _SHORT,
}
AXIS_KNOBS = {"axes_after": Knob(dict.fromkeys(range(MAX_RANK), 1)), "from_the_end": flag(0.4)}


def shape_knobs(lowest: int = 1, highest: int = MAX_RANK) -> dict[str, Knob]:
    """A rank, and the lengths of the axes from the last one back."""
    ranks = {rank: 3 if 2 <= rank <= 4 else 1 for rank in range(lowest, highest + 1)}
    return dict(list(AXES.items())[:highest]) | {"rank": Knob(ranks)}


def shape_of(settings: Settings) -> Shape:
    return tuple(settings[axis] for axis in list(AXES)[: settings["rank"]])[::-1]


def shape_settings(shape: Shape) -> Settings:
    return dict(zip(AXES, (*shape[::-1], *[1] * MAX_RANK), strict=False)) | {"rank": len(shape)}


@dataclass
class AxisParams:
    axis: int = 0


def axis_setting(settings: Settings, rank: int) -> int:
    axis = -1 - settings["axes_after"] % rank
    return axis if settings["from_the_end"] else axis + rank


def axis_settings(axis: int, rank: int) -> Settings:
    return {"axes_after": (-1 - axis) % rank, "from_the_end": axis < 0}


def is_axis(axis: int, rank: int) -> bool:
    return -rank <= axis < rank


def spliced(shape: Shape, axis: int, *lengths: int) -> Shape:
    """With these in the place of one axis."""
    return (*shape[: axis % len(shape)], *lengths, *shape[axis % len(shape) + 1 :])


def padded_to(values: Any, count: int, filler: Any) -> list[Any]:
    return [*values, *[filler] * count][:count]


def setting(**params: Any) -> Break:
    return lambda case: case.with_params(**params)


class Movement(Spec, abstract=True):
    """Outputs hold exactly what `src` stores, and so have its type, scale and offset."""

    suite = "movement"
    inputs: ClassVar[Mapping[str, Role]] = {"src": Role.DATA}
    dtypes: ClassVar[Mapping[str, float]] = DTYPES
    keeps_quantization: ClassVar[bool] = True
    own_knobs: ClassVar[Mapping[str, Knob]] = shape_knobs()

    @abstractmethod
    def dst_shape(self, case: Case) -> Shape: ...

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        """The elements of `dst` in their order, in any shape."""
        return src

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        return {}

    def choices(self, case: Case) -> Settings:
        """The inverse of `parameters`."""
        return {}

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        """As `own_flaws`, given the shape of `src`."""
        yield from ()

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        shape = shape_of(settings)
        return {"src": TensorSpec(shape, settings["dtype"])}, self.parameters(settings, shape)

    def measure(self, case: Case) -> Settings:
        return shape_settings(self.lead(case).shape) | self.choices(case)

    def own_flaws(self, case: Case) -> Iterator[str]:
        if broken := list(self.broken_rules(case, self.lead(case).shape)):
            yield from broken
        elif any(length != 1 for length in self.dst_shape(case)[:-MAX_RANK]):
            yield "rank"

    def infer(self, case: Case) -> TensorSpec:
        return self.holding(case, self.dst_shape(case))

    def holding(self, case: Case, shape: Shape) -> TensorSpec:
        return TensorSpec(shape[-MAX_RANK:] or (1,), self.lead(case).dtype, self.lead(case).layout)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        return {"dst": Estimate.exactly(self.move(case, inputs["src"].value))}

    def may_requantise(self, case: Case) -> bool:
        return False

    def flaws(self, case: Case) -> Iterator[str]:
        yield from (found := list(super().flaws(case)))
        meanings = {(*map(f32, t.scale), t.offset) for t in case.tensors.values() if t.is_quantized}
        if not found and len(meanings) > 1 and not self.may_requantise(case):
            yield "quantization"

    @cached_property
    def breaks(self) -> dict[str, Break]:
        ways = super().breaks

        def other_scale(case: Case) -> Case:
            if case.seed % 2 and self.lead(case).is_quantized and not self.may_requantise(case):
                return case.with_tensor("dst", scale=(2 * self.lead(case).scale[0],))
            return ways["quantization"](case)

        return ways | {"quantization": other_scale}

    def axes(self, case: Case) -> tuple[str, ...]:
        return ("plane", "row", "column")


def as_matrices(tensor: TensorSpec) -> Shape:
    return dims(tensor, max(2, len(tensor.shape)))
