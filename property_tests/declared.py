"""A `Spec` whose shapes and parameters are simply its knobs, so that little more than a reference is left."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from functools import cached_property
from typing import Any, ClassVar

from property_tests.activations import activation_params
from property_tests.case import Case, Shape, TensorSpec
from property_tests.estimate import Estimate
from property_tests.knobs import Settings
from property_tests.spec import Break, Spec, dims, other_layout, raise_rank, rank_of, resize

Axes = tuple[str | int, ...]  # each the name of a size, or a fixed length


class Image(tuple[str | int, ...]):
    """Four axes with the channels last. They are stored as the knob `layout` says."""


IMAGE = Image(("batch", "height", "width", "channels"))


class Declared(Spec, abstract=True):
    """A parameter with a knob of its name takes that knob's value. An optional input needs a knob has_NAME.

    A size that no knob has comes from `lengths`. Axes of one name must agree, or the rule "shapes" is broken.
    """

    shapes: ClassVar[Mapping[str, Axes]]  # of the inputs and the outputs

    def lengths(self, settings: Settings) -> Settings:
        """Sizes that follow from the knobs, and knobs that must give way to others for a well-formed case."""
        return {}

    def parameters(self, settings: Settings) -> dict[str, Any]:
        named = {field.name: settings[field.name] for field in fields(self.params) if field.name in settings}
        named.pop("activation", None)
        named = {name: list(value) if isinstance(value, tuple) else value for name, value in named.items()}
        return named | (activation_params(settings) if "activation" in self.own_knobs else {})

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        settings = settings | self.lengths(settings)
        present = [name for name in self.inputs if settings.get(f"has_{name}", True)]
        return {name: self._tensor(name, settings, settings["dtype"]) for name in present}, self.parameters(
            settings
        )

    def measure(self, case: Case) -> Settings:
        found = {
            name: tuple(value) if isinstance(value, list) else value for name, value in case.params.items()
        }
        for name in reversed([name for name in self.inputs if name in case.tensors]):
            found |= {axis: n for axis, n in self._pairs(case, name) if isinstance(axis, str)}
        found |= {f"has_{name}": name in case.tensors for name in self.optional}
        return found | ({"layout": self.lead(case).layout} if "layout" in self.own_knobs else {})

    def own_flaws(self, case: Case) -> Iterator[str]:
        sizes, present = self.measure(case), [name for name in self.inputs if name in case.tensors]
        if any(rank_of(case.tensors[name]) > len(self.shapes[name]) for name in present):
            yield "rank"
        if any(n != sizes.get(str(axis), axis) for name in present for axis, n in self._pairs(case, name)):
            yield "shapes"
        if len({t.layout for name, t in case.tensors.items() if isinstance(self.shapes[name], Image)}) > 1:
            yield "layouts"

    def infer(self, case: Case) -> TensorSpec:
        return self.infer_outputs(case)["dst"]

    def infer_outputs(self, case: Case) -> dict[str, TensorSpec]:
        sizes = self.measure(case) | {"op": case.op}
        sizes |= self.lengths(sizes)
        present = [name for name in self.outputs if sizes.get(f"has_{name}", True)]
        return {name: self._tensor(name, sizes, self.types(case, name)[0]) for name in present}

    def axes(self, case: Case) -> tuple[str, ...]:
        if isinstance(self.shapes["dst"], Image):
            return ("n", "y", "x", "c") if case.tensors["dst"].layout == "NHWC" else ("n", "c", "y", "x")
        return ("row", *map(str, self.shapes["dst"]))[-max(2, len(self.shapes["dst"])) :]

    def operand(self, case: Case, inputs: Mapping[str, Estimate], name: str) -> Estimate:
        """An input as real numbers, with its axes as declared."""
        shape, order = (
            dims(case.tensors[name], len(self.shapes[name])),
            self._order(name, self.lead(case).layout),
        )
        return self.real(case, inputs, name).moved(lambda a: a.reshape(shape).transpose(_inverse(order)))

    def result(self, case: Case, estimate: Estimate, name: str = "dst") -> dict[str, Estimate]:
        """The inverse of `operand`, for an output."""
        order = self._order(name, case.tensors[name].layout)
        moved = (
            estimate.moved(lambda a: a.transpose(order)) if isinstance(self.shapes[name], Image) else estimate
        )
        return {name: self.stored(case, moved, name)}

    @cached_property
    def breaks(self) -> dict[str, Break]:
        names, ways = list(self.inputs), dict[str, Break]()
        shared = [
            (name, position)
            for n, name in enumerate(names)
            for position, axis in enumerate(self.shapes[name])
            if isinstance(axis, int) or any(axis in self.shapes[other] for other in names[:n])
        ]

        def mismatch(case: Case) -> Case:
            present = [(name, position) for name, position in shared if name in case.tensors] or [("dst", 0)]
            name, position = present[case.seed % len(present)]
            return resize(case, name, self._order(name, self.lead(case).layout).index(position))

        if required := [name for name in names if name not in self.optional and len(self.shapes[name]) < 6]:
            ways["rank"] = raise_rank(*required)
        if shared:
            ways["shapes"] = mismatch
        if isinstance(self.shapes["dst"], Image) and names and isinstance(self.shapes[names[0]], Image):
            ways["layouts"] = other_layout
        return ways | super().breaks

    def _order(self, name: str, layout: str) -> Shape:
        """Which declared axis each stored axis is."""
        is_planar = isinstance(self.shapes[name], Image) and layout != "NHWC"
        return (0, 3, 1, 2) if is_planar else tuple(range(len(self.shapes[name])))

    def _pairs(self, case: Case, name: str) -> Iterator[tuple[str | int, int]]:
        axes = [self.shapes[name][n] for n in self._order(name, self.lead(case).layout)]
        return zip(axes, dims(case.tensors[name], len(axes)), strict=True)

    def _tensor(self, name: str, sizes: Settings, dtype: str) -> TensorSpec:
        layout = sizes.get("layout", "NCHW")
        axes = [self.shapes[name][n] for n in self._order(name, layout)]
        shape = tuple([axis if isinstance(axis, int) else sizes[axis] for axis in axes])
        return TensorSpec(shape, dtype, layout if isinstance(self.shapes[name], Image) else "NCHW")


def _inverse(order: Shape) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]
