"""Another shape or order for a tensor: ReshapeLayer, FlattenLayer, Permute, Transpose, Reverse and Tile."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from property_tests.case import MAX_RANK, Case, Shape
from property_tests.knobs import Knob, Settings, flag
from property_tests.movement import Movement, as_matrices, padded_to, shape_knobs
from property_tests.spec import dims

RESHAPES: dict[str, Callable[[Shape], Shape]] = {
    "flat": lambda shape: (math.prod(shape),),
    "reversed": lambda shape: shape[::-1],
    "rotated": lambda shape: (*shape[1:], shape[0]),
    "rows joined": lambda shape: (*shape[:-2], math.prod(shape[-2:])),
    "planes joined": lambda shape: (math.prod(shape[:-1]), shape[-1]),
    "same": lambda shape: shape,
}


@dataclass
class ReshapeParams:
    shape: tuple[int, ...] | None = None  # or else that of dst


class Reshaping(Movement):
    ops: ClassVar = {"ReshapeLayer": 1}
    params = ReshapeParams
    own_knobs: ClassVar = shape_knobs() | {"form": Knob(dict.fromkeys(RESHAPES, 1))}
    own_breaks: ClassVar = {"shape": lambda case: case.with_params(shape=[case.tensors["src"].size + 1])}

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        return {"shape": list(RESHAPES[settings["form"]](shape))}

    def choices(self, case: Case) -> Settings:
        forms = (
            name for name, form in RESHAPES.items() if form(self.lead(case).shape) == self.dst_shape(case)
        )
        return {"form": next(forms, "flat")}

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        if math.prod(wanted := self.dst_shape(case)) != math.prod(shape) or min(wanted) < 1:
            yield "shape"

    def dst_shape(self, case: Case) -> Shape:
        return tuple(
            case.params.get("shape") or (case.tensors["dst"].shape if "dst" in case.tensors else (1,))
        )


class Flattening(Movement):
    ops: ClassVar = {"FlattenLayer": 1}

    def dst_shape(self, case: Case) -> Shape:
        return (*self.lead(case).shape[:-3], math.prod(dims(self.lead(case), 3)))


@dataclass
class PermuteParams:
    permutation: tuple[int, ...] = ()


ORDERS = [[list(order) for order in itertools.permutations(range(rank))] for rank in range(MAX_RANK + 1)]


def _spoil_permutation(case: Case) -> Case:
    *rest, last = case.params["permutation"]
    return case.with_params(
        permutation=[[*rest, last, last], [*rest, len(rest) + 1], [*rest, -1]][case.seed % 3]
    )


class Permutation(Movement):
    ops: ClassVar = {"Permute": 3}
    params = PermuteParams
    own_knobs: ClassVar = shape_knobs() | {
        "order": Knob(dict.fromkeys(range(24), 1), covered=False),
        "outer_order": Knob(dict.fromkeys(range(30), 1), covered=False),
    }
    own_breaks: ClassVar = {"permutation": _spoil_permutation}

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        orders = ORDERS[len(shape)]
        return {"permutation": list(orders[(24 * settings["outer_order"] + settings["order"]) % len(orders)])}

    def choices(self, case: Case) -> Settings:
        orders, given = ORDERS[len(self.lead(case).shape)], case.params["permutation"]
        outer, inner = divmod(orders.index(given) if given in orders else 0, 24)
        return {"order": inner, "outer_order": outer}

    def derive(self, case: Case, settings: Settings) -> Settings:
        return {"keeps_rows": case.params["permutation"][-1:] == [settings["rank"] - 1]}

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        order = case.params["permutation"]
        if len(order) < len(shape) or set(order) != set(range(len(order))):
            yield "permutation"

    def dst_shape(self, case: Case) -> Shape:
        order = case.params["permutation"]
        return tuple(dims(self.lead(case), len(order))[axis] for axis in order)

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        order = case.params["permutation"]
        return src.reshape(dims(self.lead(case), len(order))).transpose(order)


class Transposition(Movement):
    ops: ClassVar = {"Transpose": 2}
    own_knobs: ClassVar = shape_knobs(highest=4)

    def dst_shape(self, case: Case) -> Shape:
        *batch, rows, columns = as_matrices(self.lead(case))
        return (*batch, columns, rows)

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        return np.atleast_2d(src).swapaxes(-1, -2)


@dataclass
class ReverseParams:
    axes: tuple[int, ...] = ()


class Reversal(Movement):
    """The knob `reversed` has a bit for each axis, from the last one back."""

    ops: ClassVar = {"Reverse": 1}
    params = ReverseParams
    own_knobs: ClassVar = shape_knobs() | {
        "reversed": Knob(dict.fromkeys(range(64), 1), covered=False),
        "from_the_end": flag(0.5),
        "repeated": flag(0.2),
    }
    own_breaks: ClassVar = {
        "axes": lambda case: case.with_params(axes=[len(case.tensors["src"].shape) ^ -(case.seed % 2)])
    }

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        axes = [-1 - bit for bit in range(len(shape)) if settings["reversed"] >> bit & 1]
        axes += axes[: settings["repeated"]]
        return {"axes": [axis if settings["from_the_end"] else axis + len(shape) for axis in axes]}

    def choices(self, case: Case) -> Settings:
        axes, rank = case.params["axes"], len(self.lead(case).shape)
        return {
            "reversed": sum({1 << (-1 - axis) % rank for axis in axes}),
            "from_the_end": min(axes, default=0) < 0,
            "repeated": len(set(axes)) < len(axes),
        }

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        if any(axis not in range(-len(shape), len(shape)) for axis in case.params["axes"]):
            yield "axes"

    def dst_shape(self, case: Case) -> Shape:
        return self.lead(case).shape

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        return np.flip(src, tuple({axis % src.ndim for axis in case.params["axes"]}))


@dataclass
class TileParams:
    multiples: tuple[int, ...] = ()


MULTIPLES = {f"{axis}_multiple": Knob({1: 3, 2: 3, 3: 2}) for axis in ("fourth", "plane", "row", "column")}


class Tiling(Movement):
    ops: ClassVar = {"Tile": 1}
    params = TileParams
    own_knobs: ClassVar = (
        shape_knobs(highest=4) | MULTIPLES | {"multiples": Knob(dict.fromkeys(range(1, 5), 1))}
    )
    own_breaks: ClassVar = {
        "multiples": lambda case: case.with_params(
            multiples=[*case.params["multiples"][1:], -(case.seed % 2)]
        )
    }

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        return {"multiples": [settings[name] for name in MULTIPLES][-settings["multiples"] :]}

    def choices(self, case: Case) -> Settings:
        given = case.params["multiples"]
        multiples = [max(1, multiple) for multiple in padded_to(given[::-1], 4, 1)[::-1]]
        return dict(zip(MULTIPLES, multiples, strict=True)) | {"multiples": len(given)}

    def broken_rules(self, case: Case, shape: Shape) -> Iterator[str]:
        if any(multiple < 1 for multiple in case.params["multiples"]):
            yield "multiples"

    def dst_shape(self, case: Case) -> Shape:
        pairs = itertools.zip_longest(
            self.lead(case).shape[::-1], case.params["multiples"][::-1], fillvalue=1
        )
        return tuple(length * multiple for length, multiple in pairs)[::-1]

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        return np.tile(src, case.params["multiples"])
