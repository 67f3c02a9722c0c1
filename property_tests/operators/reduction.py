"""ReductionOperation, ArgMinMaxLayer and ReduceMean."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.case import Case, TensorSpec, limits_of
from property_tests.estimate import FORMATS, ROUNDING_VARIANCE, Arithmetic, Estimate
from property_tests.fills import moments
from property_tests.knobs import Knob, Settings, flag
from property_tests.precision import Precision
from property_tests.reducing import (
    AXIS_BREAK,
    AXIS_KNOB,
    REAL_DTYPES,
    SHAPE_KNOBS,
    AnyShape,
    first_largest,
    largest,
    mean,
    squared,
)
from property_tests.spec import stray_axis

SEARCHES = {"arg_idx_max": 1, "arg_idx_min": -1}  # each with the sign under which it seeks the largest
Operation = Literal["sum", "mean_sum", "sum_square", "prod", "max", "min", "arg_idx_max", "arg_idx_min"]
OPERATIONS = {"sum": 3, "mean_sum": 2, "sum_square": 2, "prod": 2, "max": 2, "min": 2} | dict.fromkeys(
    SEARCHES, 1
)
KNOBS = SHAPE_KNOBS | {"keep_dims": flag(0.5)}
INDEX_KNOB = {"index_type": Knob({"S32": 1, "U32": 1})}


@dataclass
class ReductionParams:
    axis: int = -1
    operation: Operation = "sum"
    keep_dims: bool = True


@dataclass
class SearchParams(ReductionParams):
    operation: Operation = "arg_idx_max"
    keep_dims: bool = False


@dataclass
class MeanParams:
    axes: tuple[int, ...] = (-1,)
    keep_dims: bool = True


def _operation(case: Case) -> str:
    return str(case.params.get("operation", "mean_sum"))


class Reducing(AnyShape, abstract=True):
    suite = "reduction"
    dtypes: ClassVar[Mapping[str, float]] = REAL_DTYPES | {"S32": 0.14}

    def infer(self, case: Case) -> TensorSpec:
        src, axes, keeps = case.tensors["src"], self.reduced(case), case.params["keep_dims"]
        shape = [1 if axis in axes else n for axis, n in enumerate(src.shape) if keeps or axis not in axes]
        return TensorSpec(tuple(shape or [1]), self.types(case, "dst")[0], src.layout)

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return ("S32", "U32") if name == "dst" and _operation(case) in SEARCHES else (self.lead(case).dtype,)

    def terms(self, case: Case) -> int:
        return self.length(case)

    def quantize(self, case: Case, style: int) -> Case:
        """The scale of `dst` grows with a sum, so that few results saturate."""
        case = super().quantize(case, style)
        src, count = case.tensors["src"], self.length(case)
        middle, square = moments(src, case.fill)
        usual = {
            "sum": math.sqrt(count * square + (count * middle) ** 2),
            "sum_square": count * square * src.scale[0],
        }.get(_operation(case))
        if usual is None:
            return case
        return case.with_tensor("dst", scale=(2.0 ** round(math.log2(max(usual, 1) * src.scale[0] / 48)),))

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Factors stay near 1 or -1, and integer ones odd, so that each shows in a long product."""
        src = case.tensors["src"]
        if _operation(case) != "prod":
            return filled
        if src.dtype == "S32":
            return filled | 1
        centred = filled.astype(np.float64) - src.offset * src.is_quantized
        spread = min(0.5, 8 / self.length(case)) * (2 * np.abs(centred) / (np.abs(centred).max() or 1) - 1)
        factors = np.copysign(1 + spread, centred)
        if src.is_quantized:
            factors = np.clip(np.rint(factors / src.scale[0]) + src.offset, *limits_of(src.dtype))
        return factors.astype(filled.dtype)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        axes, operation, dtype = self.reduced(case), _operation(case), self.lead(case).dtype
        arithmetic = self.arithmetic(case, precision)

        def rows(array: np.ndarray) -> np.ndarray:
            return np.moveaxis(array, axes, range(-len(axes), 0)).reshape(-1, self.length(case))

        if operation in SEARCHES:
            tiny = FORMATS[dtype].tiny if dtype in FORMATS else 0
            return {"dst": first_largest(SEARCHES[operation] * rows(inputs["src"].value), 1, tiny)}
        if dtype == "S32":
            return {
                "dst": Estimate.exactly(_of_integers(operation, rows(inputs["src"].value).astype(np.int64)))
            }
        x = arithmetic.read(self.real(case, inputs, "src")).moved(rows)
        return {"dst": self.stored(case, arithmetic.store(_of_reals(arithmetic.unstored, operation, x)))}


def _of_integers(operation: str, rows: np.ndarray) -> np.ndarray:
    """Sums and products wrap around, and a mean rounds toward zero."""
    ufunc = {"prod": np.multiply, "max": np.maximum, "min": np.minimum}.get(operation, np.add)
    results = ufunc.reduce(rows * rows if operation == "sum_square" else rows, axis=1).astype(np.int32)
    return np.trunc(results / rows.shape[1]) if operation == "mean_sum" else results


def _of_reals(arithmetic: Arithmetic, operation: str, rows: Estimate) -> Estimate:
    match operation:
        case "max":
            return largest(arithmetic.compared(rows), 1)
        case "min":
            return largest(arithmetic.compared(rows).scaled(-1), 1).scaled(-1)
        case "mean_sum":
            return mean(arithmetic, rows, 1)
        case "prod":
            return _product(arithmetic, rows)
    return arithmetic.total(squared(arithmetic, rows) if operation == "sum_square" else rows, 1)


def _product(arithmetic: Arithmetic, rows: Estimate) -> Estimate:
    """Anything may come of factors that leave the range in some order."""
    count, value = rows.value.shape[1], rows.value.prod(axis=1)
    exponents = np.log2(np.where(rows.value == 0, 1, np.abs(rows.value)))
    reach = np.maximum(np.maximum(exponents, 0).sum(axis=1), np.maximum(-exponents, 0).sum(axis=1))
    radius = np.abs(value) * arithmetic.gamma(count if rows.is_point else 2 * count)
    radius[reach > -math.log2(arithmetic.working.tiny) - 1] = np.nan
    variance = 2 * count * ROUNDING_VARIANCE * (arithmetic.working.epsilon * value) ** 2
    return Estimate(value, value - radius, value + radius, variance)


class Reduction(Reducing):
    ops: ClassVar[Mapping[str, float]] = {"ReductionOperation": 3}
    params: ClassVar[type] = ReductionParams
    own_knobs: ClassVar[Mapping[str, Knob]] = KNOBS | AXIS_KNOB | {"operation": Knob(OPERATIONS)} | INDEX_KNOB
    own_breaks: ClassVar = AXIS_BREAK

    def retyped(self, case: Case, settings: Settings) -> Case:
        return case.with_tensor("dst", dtype=settings["index_type"]) if _operation(case) in SEARCHES else case

    def measure(self, case: Case) -> Settings:
        is_unsigned = "dst" in case.tensors and case.tensors["dst"].dtype == "U32"
        return super().measure(case) | {"index_type": "U32" if is_unsigned else "S32"}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        if _operation(case) not in self.own_knobs["operation"].values:
            yield "operation"


class ArgMinMax(Reduction):
    ops: ClassVar = {"ArgMinMaxLayer": 1}
    params = SearchParams
    own_knobs: ClassVar = {**Reduction.own_knobs, "operation": Knob(dict.fromkeys(SEARCHES, 1))}


def _spoil_axes(case: Case) -> Case:
    axes, rank = case.params["axes"], len(case.tensors["src"].shape)
    ways = [[*axes[1:], stray_axis(case)], [*axes, axes[0] % rank - rank], []]
    return case.with_params(axes=ways[case.seed // 2 % 3])


class MeanOverAxes(Reducing):
    """Bit n of `axis_mask` stands for the nth axis from the end."""

    ops: ClassVar = {"ReduceMean": 1.5}
    params = MeanParams
    own_knobs: ClassVar = KNOBS | {
        "axis_mask": Knob(dict.fromkeys(range(1, 16), 1) | {3: 3, 6: 3, 21: 1}, covered=False),
        "from_end": flag(0.5),
    }
    own_breaks: ClassVar = {"axes": _spoil_axes}

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        (tensors, params), rank = super().assemble(settings), settings["rank"]
        axes = [-1 - n for n in range(rank) if settings["axis_mask"] >> n & 1] or [-1]
        return tensors, params | {"axes": axes if settings["from_end"] else sorted(a + rank for a in axes)}

    def measure(self, case: Case) -> Settings:
        rank = len(case.tensors["src"].shape)
        mask = sum(1 << rank - 1 - axis for axis in self.reduced(case))
        return super().measure(case) | {
            "axis_mask": mask or 1,
            "from_end": min(case.params["axes"] or [0]) < 0,
        }

    def reduced(self, case: Case) -> list[int]:
        return sorted({axis % len(case.tensors["src"].shape) for axis in case.params["axes"]})

    def own_flaws(self, case: Case) -> Iterator[str]:
        axes, rank = case.params["axes"], len(case.tensors["src"].shape)
        if not 0 < len(axes) == len(self.reduced(case)) or not all(-rank <= axis < rank for axis in axes):
            yield "axes"
