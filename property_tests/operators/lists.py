"""Lists of tensors: ConcatenateLayer, StackLayer, Split and Unstack."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from property_tests import quantization
from property_tests.case import Case, CaseError, Shape, TensorSpec
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.movement import (
    AXIS_KNOBS,
    AxisParams,
    Movement,
    axis_setting,
    axis_settings,
    is_axis,
    shape_knobs,
    shape_of,
    shape_settings,
    spliced,
)
from property_tests.precision import Precision
from property_tests.spec import axis_out_of_range, dims, same_shape

LONGEST = 16
SOURCES, DESTINATIONS = (tuple(f"{name}{n or ''}" for n in range(LONGEST)) for name in ("src", "dst"))
COUNT = Knob({1: 1, 2: 8, 3: 5, 4: 2, 5: 1, 9: 0.5, LONGEST: 0.5})
PARTS = {"count": COUNT, "second_part": Size(17), "third_part": Size(9)}


@dataclass
class SplitParams(AxisParams):
    sizes: tuple[int, ...] | None = None  # or else those of the outputs


@dataclass
class UnstackParams(AxisParams):
    count: int = 0


def _members(case: Case, names: tuple[str, ...]) -> dict[str, TensorSpec]:
    return {name: case.tensors[name] for name in names if name in case.tensors}


def _sizes(settings: Settings, first: int) -> list[int]:
    return [(first, settings["second_part"], settings["third_part"])[n % 3] for n in range(settings["count"])]


def _part_settings(sizes: list[int]) -> Settings:
    return dict(zip(PARTS, (len(sizes), *sizes[1:], 1, 1), strict=False))


def _add_misfit(case: Case) -> Case:
    """The second source differs from the first on every axis."""
    src = case.tensors["src"]
    return replace(case, tensors=case.tensors | {"src1": replace(src, shape=tuple(n + 1 for n in src.shape))})


class Joining(Movement, abstract=True):
    inputs: ClassVar = dict.fromkeys(SOURCES, Role.DATA)
    optional = SOURCES[1:]
    params = AxisParams

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        if tuple(names := _members(case, SOURCES)) != SOURCES[: len(names)]:
            yield "gap in the list"


class Concatenation(Joining):
    ops: ClassVar = {"ConcatenateLayer": 3}
    own_knobs: ClassVar = shape_knobs(2, 5) | AXIS_KNOBS | PARTS | {"requantises": flag(0.6)}
    own_breaks: ClassVar = {"axis": axis_out_of_range, "shapes": _add_misfit}

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        axis = axis_setting(settings, len(shape := shape_of(settings)))
        parts = [
            TensorSpec(spliced(shape, axis, size), settings["dtype"])
            for size in _sizes(settings, shape[axis])
        ]
        return dict(zip(SOURCES, parts, strict=False)), {"axis": axis}

    def build(self, settings: Settings) -> Case:
        case = super().build(settings)
        if not (settings["requantises"] and self.may_requantise(case)) or settings["broken"] != "none":
            return case
        tensors = enumerate(case.tensors.items())
        return replace(
            case,
            tensors={name: quantization.styled(t, settings["quantization"], n) for n, (name, t) in tensors},
        )

    def choices(self, case: Case) -> Settings:
        shapes, axis = self._shapes(case), case.params["axis"]
        scales = {tensor.scale for tensor in case.tensors.values()}
        sizes = [shape[axis % len(shape)] for shape in shapes]
        return axis_settings(axis, len(shapes[0])) | _part_settings(sizes) | {"requantises": len(scales) > 1}

    def _shapes(self, case: Case) -> list[Shape]:
        parts = _members(case, SOURCES).values()
        return [dims(part, max(len(other.shape) for other in parts)) for part in parts]

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        yield from super().broken_rules(case, shape)
        shapes, axis = self._shapes(case), case.params["axis"]
        if not is_axis(axis, len(shapes[0])):
            yield "axis"
        elif len({spliced(part, axis) for part in shapes}) > 1:
            yield "shapes"

    def may_requantise(self, case: Case) -> bool:
        return self.lead(case).is_quantized and self.lead(case).dtype != quantization.PER_CHANNEL

    def dst_shape(self, case: Case) -> Shape:
        shapes, axis = self._shapes(case), case.params["axis"]
        return spliced(shapes[0], axis, sum(shape[axis] for shape in shapes))

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        dst, parts = case.tensors["dst"], []
        for (name, src), shape in zip(_members(case, SOURCES).items(), self._shapes(case), strict=True):
            is_kept = not src.is_quantized or (src.scale, src.offset) == (dst.scale, dst.offset)
            parts.append(
                (inputs[name] if is_kept else self.stored(case, self.real(case, inputs, name))).reshaped(
                    shape
                )
            )
        fields = zip(*((part.value, part.low, part.high, part.variance) for part in parts), strict=True)
        return {"dst": Estimate(*(np.concatenate(arrays, case.params["axis"]) for arrays in fields))}


class Stacking(Joining):
    ops: ClassVar = {"StackLayer": 1}
    own_knobs: ClassVar = shape_knobs(highest=5) | AXIS_KNOBS | {"count": COUNT}
    own_breaks: ClassVar = {"axis": lambda case: axis_out_of_range(case, new_axes=1), "shapes": _add_misfit}

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        part = TensorSpec(shape_of(settings), settings["dtype"])
        return dict.fromkeys(SOURCES[: settings["count"]], part), {
            "axis": axis_setting(settings, len(part.shape) + 1)
        }

    def choices(self, case: Case) -> Settings:
        rank = len(self.lead(case).shape) + 1
        return axis_settings(case.params["axis"], rank) | {"count": len(_members(case, SOURCES))}

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        yield from super().broken_rules(case, shape)
        if not is_axis(case.params["axis"], len(shape) + 1):
            yield "axis"
        if not all(same_shape(part.shape, shape) for part in _members(case, SOURCES).values()):
            yield "shapes"

    def dst_shape(self, case: Case) -> Shape:
        shape = list(self.lead(case).shape)
        shape.insert(case.params["axis"] % (len(shape) + 1), len(_members(case, SOURCES)))
        return tuple(shape)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        parts = [inputs[name].value.reshape(self.lead(case).shape) for name in _members(case, SOURCES)]
        return {"dst": Estimate.exactly(np.stack(parts, case.params["axis"]))}


class Parting(Movement, abstract=True):
    outputs = DESTINATIONS

    @abstractmethod
    def dst_shapes(self, case: Case) -> list[Shape]:
        """Of a list that is too long for a case, at least one too many."""

    def dst_shape(self, case: Case) -> Shape:
        return self.dst_shapes(case)[0]

    def infer_outputs(self, case: Case) -> dict[str, TensorSpec]:
        return {
            name: self.holding(case, shape)
            for name, shape in zip(DESTINATIONS, self.dst_shapes(case), strict=False)
        }

    def default_outputs(self, case: Case) -> dict[str, TensorSpec]:
        if len(self.dst_shapes(case)) > LONGEST:
            raise CaseError(f"tensors: a case has at most {LONGEST} outputs")
        return super().default_outputs(case)


class Splitting(Parting):
    ops: ClassVar = {"Split": 2}
    params = SplitParams
    own_knobs: ClassVar = shape_knobs(highest=5) | AXIS_KNOBS | PARTS
    own_breaks: ClassVar = {
        "axis": axis_out_of_range,
        "sizes": lambda case: case.with_params(sizes=[*case.params["sizes"], case.seed % 2]),
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        axis = axis_setting(settings, len(shape := shape_of(settings)))
        sizes = _sizes(settings, shape[axis])
        return {"src": TensorSpec(spliced(shape, axis, sum(sizes)), settings["dtype"])}, {
            "axis": axis,
            "sizes": sizes,
        }

    def measure(self, case: Case) -> Settings:
        shape, axis, sizes = self.lead(case).shape, case.params["axis"], self._sizes(case)[:LONGEST] or [1]
        return (
            shape_settings(spliced(shape, axis, sizes[0]))
            | axis_settings(axis, len(shape))
            | _part_settings(sizes)
        )

    def _sizes(self, case: Case) -> list[int]:
        rank, parts = len(self.lead(case).shape), _members(case, DESTINATIONS).values()
        return case.params.get("sizes") or [dims(part, rank)[case.params["axis"] % rank] for part in parts]

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        if not is_axis(case.params["axis"], len(shape)):
            yield "axis"
        elif sum(sizes := self._sizes(case)) != shape[case.params["axis"]] or min(sizes) < 1:
            yield "sizes"

    def dst_shapes(self, case: Case) -> list[Shape]:
        return [spliced(self.lead(case).shape, case.params["axis"], size) for size in self._sizes(case)]

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        parts = np.split(inputs["src"].value, np.cumsum(self._sizes(case))[:-1], case.params["axis"])
        return dict(zip(DESTINATIONS, map(Estimate.exactly, parts), strict=False))


class Unstacking(Parting):
    """The knob `count` is 0 for all positions, where a case can hold that many."""

    ops: ClassVar = {"Unstack": 1}
    params = UnstackParams
    own_knobs: ClassVar = shape_knobs(highest=5) | AXIS_KNOBS | {"count": Knob({1: 1, 2: 1, 3: 1, 0: 6})}
    own_breaks: ClassVar = {
        "axis": axis_out_of_range,
        "count": lambda case: case.with_params(count=(-1, max(case.tensors["src"].shape) + 1)[case.seed % 2]),
    }

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        length = shape[axis := axis_setting(settings, len(shape))]
        return {"axis": axis, "count": min(settings["count"] or LONGEST * (length > LONGEST), length)}

    def choices(self, case: Case) -> Settings:
        count = case.params["count"]
        return axis_settings(case.params["axis"], len(self.lead(case).shape)) | {
            "count": count * (0 < count <= LONGEST)
        }

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        if not is_axis(case.params["axis"], len(shape)):
            yield "axis"
        elif case.params["count"] not in range(shape[case.params["axis"]] + 1):
            yield "count"

    def dst_shapes(self, case: Case) -> list[Shape]:
        shape, axis = self.lead(case).shape, case.params["axis"]
        return [spliced(shape, axis)] * min(case.params["count"] or shape[axis], LONGEST + 1)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        parts = np.moveaxis(inputs["src"].value, case.params["axis"], 0)
        return {name: Estimate.exactly(parts[n]) for n, name in enumerate(_members(case, DESTINATIONS))}
