"""Slice and StridedSlice."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from property_tests.case import Case, Shape
from property_tests.knobs import Knob, Settings
from property_tests.movement import AXES, Movement, padded_to, shape_knobs

NAMES = list(AXES)[:4]
MARGIN = Knob({0: 4, 1: 3, 2: 1, 3: 1, 5: 1}, covered=False)
STEP = Knob({1: 4, 2: 2, -1: 2, 3: 1, -2: 1, -3: 1})
BEYOND = 7
MASKS = ("begin_mask", "end_mask", "shrink_axis_mask")

# How the positions on an axis are spelt. Where one does not apply, they are spelt plainly.
PLAIN_SPELLINGS = {"plain": 4, "from the end": 2, "beyond": 1, "left out": 1}
SPELLINGS = PLAIN_SPELLINGS | {"begin masked": 1, "end masked": 1, "shrunk": 1, "shrunk from the end": 1}


@dataclass
class SliceParams:
    starts: tuple[int, ...] = ()
    ends: tuple[int, ...] = ()


@dataclass
class StridedSliceParams(SliceParams):
    strides: tuple[int, ...] = ()
    begin_mask: int = 0
    end_mask: int = 0
    shrink_axis_mask: int = 0


def _knobs(**kinds: Knob) -> dict[str, Knob]:
    return shape_knobs(highest=4) | {f"{axis}_{kind}": knob for axis in NAMES for kind, knob in kinds.items()}


def _subscripts(case: Case) -> list[Any]:
    """What Python would write between the brackets."""
    params, rank = case.params, len(case.tensors["src"].shape)
    subscripts = []
    lists = (padded_to(params.get(name, ()), rank, None) for name in ("starts", "ends", "strides"))
    for axis, (start, end, step) in enumerate(zip(*lists, strict=True)):
        no_start, no_end, shrunk = (params.get(mask, 0) & 2**axis for mask in MASKS)
        start, end = None if no_start else start, None if no_end else end
        subscripts.append((start or 0) if shrunk else slice(start, end, step))
    return subscripts


def _positions(length: int, subscript: Any) -> range:
    if isinstance(subscript, int):
        return range(length)[subscript:][:1] if subscript >= -length else range(0)
    return range(length)[subscript] if subscript.step != 0 else range(0)


def _empty(case: Case) -> Case:
    masks = {mask: 0 for mask in MASKS if mask in case.params}
    return case.with_params(starts=[0], ends=[0], **masks)


class Slicing(Movement):
    """On each axis, `head` elements come before the first that is taken and `tail` after the end."""

    ops: ClassVar = {"Slice": 1}
    params: ClassVar[type] = SliceParams
    own_knobs: ClassVar = _knobs(head=MARGIN, tail=MARGIN, spelling=Knob(PLAIN_SPELLINGS))
    own_breaks: ClassVar = {
        "empty": _empty,
        "too many axes": lambda case: case.with_params(ends=padded_to(case.params["ends"], 7, 1)),
        "starts": lambda case: case.with_params(starts=[-1]),
    }

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        strided = self.params is StridedSliceParams
        params: dict[str, Any] = {"starts": [], "ends": [], "strides": []} | dict.fromkeys(MASKS, 0)
        for axis, (name, length) in enumerate(zip(NAMES[: len(shape)][::-1], shape, strict=False)):
            step, spelling = settings.get(f"{name}_step", 1), settings[f"{name}_spelling"]
            start = min(settings[f"{name}_head"], length - 1)
            end = max(start + 1, length - settings[f"{name}_tail"])
            if step < 0:
                start, end = length - 1 - start, length - 1 - end if end < length else -1 - length
            if spelling.endswith("from the end"):
                start, end = start - length * strided, end - length * (0 <= end < length)
            if spelling == "beyond":
                end = length + BEYOND if step > 0 else -length - BEYOND
            if spelling == "left out" and axis == len(shape) - 1:
                break
            for key, value in (("starts", start), ("ends", end), ("strides", step)):
                params[key].append(value)
            for mask, word in zip(MASKS, ("begin", "end", "shrunk"), strict=True):
                params[mask] |= spelling.startswith(word) << axis
        return params if strided else {key: params[key] for key in ("starts", "ends")}

    def choices(self, case: Case) -> Settings:
        shape, params = self.lead(case).shape[-len(NAMES) :], case.params
        settings = {name: knob.values[0] for name, knob in self.own_knobs.items() if "_" in name}
        for axis, (name, length) in enumerate(zip(NAMES[: len(shape)][::-1], shape, strict=True)):
            start, end, step = (
                padded_to(params.get(key, ()), axis + 1, None)[axis] for key in ("starts", "ends", "strides")
            )
            span = range(length)[start : end : step or 1]
            head, tail = (
                (span.start, length - span.stop)
                if span.step > 0
                else (length - 1 - span.start, span.stop + 1)
            )
            no_start, no_end, shrunk = (params.get(mask, 0) >> axis & 1 for mask in MASKS)
            spellings = {
                "left out": start is None or end is None,
                "shrunk from the end": shrunk and (start or 0) < 0,
                "shrunk": shrunk,
                "begin masked": no_start,
                "end masked": no_end,
                "beyond": abs(end or 0) > length + 1,
                "from the end": (start or 0) < 0 or -length <= (end or 0) < 0,
                "plain": True,
            }
            settings |= {f"{name}_head": max(0, head), f"{name}_tail": max(0, tail)}
            settings[f"{name}_spelling"] = next(word for word, holds in spellings.items() if holds)
            settings |= {f"{name}_step": span.step} if "strides" in params else {}
        return settings

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        params = case.params
        if max(len(params.get(name, ())) for name in ("starts", "ends", "strides")) > len(shape):
            yield "too many axes"
        elif 0 in params.get("strides", ()):
            yield "strides"
        elif case.op == "Slice" and any(start < 0 for start in params["starts"]):
            yield "starts"
        elif not all(map(_positions, shape, _subscripts(case))):
            yield "empty"

    def dst_shape(self, case: Case) -> Shape:
        pairs = zip(self.lead(case).shape, _subscripts(case), strict=True)
        return tuple(len(range(length)[part]) for length, part in pairs if isinstance(part, slice))

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        return src[tuple(_subscripts(case))]


class StridedSlicing(Slicing):
    ops: ClassVar = {"StridedSlice": 3}
    params = StridedSliceParams
    own_knobs: ClassVar = _knobs(head=MARGIN, tail=MARGIN, step=STEP, spelling=Knob(SPELLINGS))
    own_breaks: ClassVar = {name: way for name, way in Slicing.own_breaks.items() if name != "starts"} | {
        "strides": lambda case: case.with_params(strides=[0])
    }
