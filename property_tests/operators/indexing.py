"""Gather and Scatter."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.case import STORAGE, Case, Shape, TensorSpec
from property_tests.estimate import FORMATS, Estimate
from property_tests.fills import Role, fill
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.movement import (
    AXIS_KNOBS,
    AxisParams,
    Movement,
    axis_setting,
    axis_settings,
    is_axis,
    padded_to,
    setting,
    shape_knobs,
    shape_of,
    spliced,
)
from property_tests.precision import Precision
from property_tests.spec import axis_out_of_range, resize, same_shape

INDEX_TYPES = ("S32", "U32")
INDEX_AXES = {
    "indices": Size(33),
    "index_rows": Knob({1: 1, 2: 2, 3: 1, 5: 1}),
    "index_planes": Knob({1: 1, 2: 2}),
}
INDEX_KNOBS = INDEX_AXES | {"index_rank": Knob({1: 4, 2: 2, 3: 1}), "index_type": Knob({"S32": 2, "U32": 1})}
STRAY_SHARE = 16  # one coordinate in so many is out of range


def _index_shape(settings: Settings) -> Shape:
    return tuple(settings[name] for name in INDEX_AXES)[: settings["index_rank"]][::-1]


def _index_settings(case: Case, shape: Shape) -> Settings:
    dtype = case.tensors["indices"].dtype
    sizes = dict(zip(INDEX_AXES, padded_to(shape[::-1], 3, 1), strict=True))
    return sizes | {"index_rank": max(1, len(shape)), "index_type": dtype if dtype in INDEX_TYPES else "S32"}


class Indexed(Movement, abstract=True):
    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return INDEX_TYPES if name == "indices" else super().types(case, name)

    def coordinates(self, case: Case, filled: np.ndarray, lengths: Any) -> np.ndarray:
        """Mostly within `lengths`, whatever the fill. They change whenever `filled` does."""
        words = fill(replace(case, fill="uniform"), "indices", Role.DATA, 1).astype(np.int64) + filled
        lengths = np.asarray(lengths)
        strays = np.choose(words // STRAY_SHARE % 4, (lengths, -1, 2**16, -(2**31)))
        return np.where(words % STRAY_SHARE == 0, strays, words // STRAY_SHARE % lengths).astype(filled.dtype)


class Gathering(Indexed):
    ops: ClassVar = {"Gather": 3}
    inputs: ClassVar = {"src": Role.DATA, "indices": Role.DATA}
    params = AxisParams
    own_knobs: ClassVar = shape_knobs(highest=4) | AXIS_KNOBS | INDEX_KNOBS
    own_breaks: ClassVar = {"axis": axis_out_of_range}

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        src = TensorSpec(shape_of(settings), settings["dtype"])
        indices = TensorSpec(_index_shape(settings), settings["index_type"])
        return {"src": src, "indices": indices}, {"axis": axis_setting(settings, len(src.shape))}

    def choices(self, case: Case) -> Settings:
        axis = axis_settings(case.params["axis"], len(self.lead(case).shape))
        return axis | _index_settings(case, case.tensors["indices"].shape)

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        if not is_axis(case.params["axis"], len(shape)):
            yield "axis"

    def dst_shape(self, case: Case) -> Shape:
        return spliced(self.lead(case).shape, case.params["axis"], *case.tensors["indices"].shape)

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        length = self.lead(case).shape[case.params["axis"]]
        return self.coordinates(case, filled, length) if name == "indices" else filled

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        src, indices, axis = (
            inputs["src"].value,
            inputs["indices"].value.astype(np.int64),
            case.params["axis"],
        )
        with_zeros = np.insert(src, length := src.shape[axis], 0, axis)
        indices = np.where((indices >= 0) & (indices < length), indices, length)
        return {"dst": Estimate.exactly(np.take(with_zeros, indices, axis))}


@dataclass
class ScatterParams:
    function: Literal["update", "add", "sub", "max", "min"] = "update"
    zero_initialization: bool = False


def _has_arithmetic(dtype: str) -> bool:
    return dtype != "BF16" and not dtype.startswith("Q")


def _applied(function: np.ufunc, start: np.ndarray, places: np.ndarray, updates: np.ndarray) -> np.ndarray:
    function.at(result := start.copy(), places, updates)
    return result


def _too_deep(case: Case) -> Case:
    return case.with_tensor(
        "indices", shape=(*case.tensors["indices"].shape[:-1], len(case.tensors["src"].shape) + 1)
    )


class Scattering(Indexed):
    ops: ClassVar = {"Scatter": 4}
    inputs: ClassVar = {"src": Role.DATA, "updates": Role.DATA, "indices": Role.DATA}
    params = ScatterParams
    own_knobs: ClassVar = {
        **shape_knobs(highest=4),
        **INDEX_KNOBS,
        "coordinates": Knob({1: 5, 2: 3, 3: 1, 4: 1}),
        "function": Knob({"update": 1, "add": 3, "sub": 2, "max": 2, "min": 2}),
        "zero_initialization": flag(0.3),
    }
    own_breaks: ClassVar = {
        "coordinates": _too_deep,
        "updates": lambda case: resize(case, "updates", case.seed % len(case.tensors["updates"].shape)),
        "zero initialization": setting(function="max", zero_initialization=True),
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        shape, batch, dtype = shape_of(settings), _index_shape(settings), settings["dtype"]
        depth = min(settings["coordinates"], len(shape))
        function = settings["function"] if _has_arithmetic(dtype) else "update"
        return {
            "src": TensorSpec(shape, dtype),
            "updates": TensorSpec((*batch, *shape[depth:]), dtype),
            "indices": TensorSpec((*batch, depth), settings["index_type"]),
        }, {
            "function": function,
            "zero_initialization": settings["zero_initialization"] and function == "add",
        }

    def choices(self, case: Case) -> Settings:
        *batch, depth = case.tensors["indices"].shape
        return _index_settings(case, tuple(batch)) | {"coordinates": max(1, depth)} | case.params

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        *batch, depth = case.tensors["indices"].shape
        if depth > len(shape):
            yield "coordinates"
        elif not same_shape(case.tensors["updates"].shape, (*batch, *shape[depth:])):
            yield "updates"
        if case.params["zero_initialization"] and case.params["function"] != "add":
            yield "zero initialization"

    def promised(self, case: Case, backend: str) -> bool:
        is_defined = case.params["function"] == "update" or _has_arithmetic(self.lead(case).dtype)
        return is_defined and super().promised(case, backend)

    def dst_shape(self, case: Case) -> Shape:
        return self.lead(case).shape

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        lengths = self.lead(case).shape[: filled.shape[-1]]
        return self.coordinates(case, filled, lengths) if name == "indices" else filled

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        shape, depth = self.lead(case).shape, case.tensors["indices"].shape[-1]
        indices = inputs["indices"].value.reshape(-1, depth).astype(np.int64)
        kept = ((indices >= 0) & (indices < shape[:depth])).all(axis=1)
        places = np.ravel_multi_index(tuple(indices[kept].T), shape[:depth])
        src = inputs["src"].value.reshape(math.prod(shape[:depth]), -1)
        src = np.zeros(src.shape) if case.params["zero_initialization"] else src
        updates = inputs["updates"].value.reshape(len(indices), -1)[kept]
        function, dtype = case.params["function"], self.lead(case).dtype
        if function == "update":
            last = _applied(np.maximum, np.full(len(src), -1), places, np.arange(len(places)))
            return {
                "dst": Estimate.exactly(
                    np.vstack([src, updates])[np.where(last < 0, range(len(src)), len(src) + last)]
                )
            }
        combine = {"max": np.maximum, "min": np.minimum}.get(function, np.add)
        updates = -updates if function == "sub" else updates
        if dtype not in FORMATS:
            wide = _applied(combine, src.astype(np.int64), places, updates.astype(np.int64))
            return {"dst": Estimate.exactly(wide.astype(STORAGE[dtype]))}
        return {"dst": self._of_floats(case, precision, combine, src, places, updates)}

    def _of_floats(
        self,
        case: Case,
        precision: Precision,
        combine: np.ufunc,
        src: np.ndarray,
        places: np.ndarray,
        updates: np.ndarray,
    ) -> Estimate:
        """A sum may take its terms in any order, and is stored after each. Other elements stay exact."""
        arithmetic = self.arithmetic(case, replace(precision, half_accumulator=True))
        old, new = (arithmetic.read(Estimate.exactly(part)) for part in (src, updates))
        if combine is not np.add:
            old, new = arithmetic.compared(old, new), arithmetic.compared(new, old)
        value, low, high = (
            _applied(combine, getattr(old, part), places, getattr(new, part))
            for part in ("value", "low", "high")
        )
        counts = np.bincount(places, minlength=len(src))[:, None]
        if combine is np.add:
            stored, magnitude = arithmetic.stored, _applied(np.add, np.abs(src), places, np.abs(updates))
            gammas = {count: arithmetic.gamma(count) for count in np.unique(counts)}
            radius = np.vectorize(gammas.__getitem__)(counts) * magnitude + counts * stored.tiny
            radius[magnitude + radius > stored.largest] = np.nan
            if old.is_integer and new.is_integer:
                radius[magnitude <= 2 / stored.epsilon] = 0
            low, high = low - radius, high + radius
        return Estimate(
            value, np.where(counts, low, src), np.where(counts, high, src), np.full(src.shape, np.nan)
        )
