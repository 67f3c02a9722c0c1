"""Blocked orders: GEMMInterleave4x4, GEMMTranspose1xW and ReorderLayer."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.case import STORAGE, Case, Shape
from property_tests.knobs import Knob, Settings
from property_tests.movement import Movement, as_matrices, shape_knobs


class Interleaving(Movement):
    ops: ClassVar = {"GEMMInterleave4x4": 0.5}
    own_knobs: ClassVar = shape_knobs(highest=4)

    def dst_shape(self, case: Case) -> Shape:
        *batch, rows, columns = as_matrices(self.lead(case))
        return (*batch, (rows + 3) // 4, 4 * columns)

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        dst, src = np.zeros(self.dst_shape(case)), np.atleast_2d(src)
        row, column = np.arange(src.shape[-2])[:, None], np.arange(src.shape[-1])
        dst[..., row // 4, 4 * column + row % 4] = src
        return dst


def _width(case: Case) -> int:
    return 16 // STORAGE[case.tensors["src"].dtype].itemsize


class WideTransposition(Movement):
    ops: ClassVar = {"GEMMTranspose1xW": 0.5}
    own_knobs: ClassVar = shape_knobs(highest=4)

    def dst_shape(self, case: Case) -> Shape:
        *batch, rows, columns = as_matrices(self.lead(case))
        return (*batch, (columns - 1) // _width(case) + 1, _width(case) * rows)

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        dst, src, width = np.zeros(self.dst_shape(case)), np.atleast_2d(src), _width(case)
        row, column = np.arange(src.shape[-2])[:, None], np.arange(src.shape[-1])
        dst[..., column // width, width * row + column % width] = src
        return dst


@dataclass
class ReorderParams:
    weight_format: Literal["ohwio4", "ohwio8"] = "ohwio4"


class Reordering(Movement):
    ops: ClassVar = {"ReorderLayer": 0.5}
    params = ReorderParams
    own_knobs: ClassVar = shape_knobs(highest=4) | {
        "fourth": Knob({1: 1, 3: 1, 4: 1, 8: 1, 9: 1, 18: 1}),
        "weight_format": Knob({"ohwio4": 1, "ohwio8": 1}),
    }

    def parameters(self, settings: Settings, shape: Shape) -> dict[str, Any]:
        return {"weight_format": settings["weight_format"]}

    def choices(self, case: Case) -> Settings:
        return dict(case.params)

    def dst_shape(self, case: Case) -> Shape:
        (filters, *volume), block = as_matrices(self.lead(case)), int(case.params["weight_format"][-1])
        return ((filters - 1) // block + 1, *volume, block)

    def move(self, case: Case, src: np.ndarray) -> np.ndarray:
        dst, src = np.zeros(self.dst_shape(case)), np.atleast_2d(src)
        blocks, places = divmod(np.arange(len(src)), dst.shape[-1])
        dst[blocks, ..., places] = src
        return dst
