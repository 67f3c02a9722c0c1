"""Resizing. Positions are exact fractions, so every device picks the same pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from acl_ops.activation import require_float32
from acl_ops.formula import Array, Index, Value, clamp, select, sum_of, within
from acl_ops.image import ImageOperator, spatial_axes, with_extents
from acl_ops.plan import SHORT_ROW, Plan
from acl_ops.rules import dimensions, require, require_at_least, require_choice
from acl_ops.tensor_info import ASYMMETRIC, FLOATS, UNQUANTIZED, DataType, Shape, TensorInfo, keep_integers
from acl_ops.view import View

Pixels = Callable[[Value], Value]

# Integers are rounded and saturated as quantized numbers with a scale of 1 are.
AS_QUANTIZED = {DataType.U8: DataType.QASYMM8, DataType.S8: DataType.QSYMM8, DataType.S16: DataType.QSYMM16}


def _nearest(pixel: Pixels, first: Value, _: Value) -> Value:
    return pixel(first)


def _bilinear(pixel: Pixels, first: Value, weight_bits: Value) -> Value:
    near = pixel(first)
    return near + weight_bits.reinterpreted() * (pixel(first + 1) - near)


def _area(pixel: Pixels, first: Value, count: Value) -> Value:
    return sum_of(count, lambda k: pixel(first + k)) / count


SAMPLERS = {"nearest": _nearest, "bilinear": _bilinear, "area": _area}


@dataclass(frozen=True)
class Scale(ImageOperator):
    """Resizes an image by its nearest pixels, by bilinear interpolation or by the means of areas"""

    size: Shape = (1, 1)
    interpolation: str = "bilinear"
    sampling: str = "center"
    align_corners: bool = False
    border_mode: str = "replicate"
    border_value: float = 0.0

    dtypes = (*FLOATS, *ASYMMETRIC, *AS_QUANTIZED)

    def __post_init__(self) -> None:
        keep_integers(self, "size")

    def infer(self, src: TensorInfo) -> TensorInfo:
        require_at_least("size", self.size, 2, 1)
        require_choice("interpolation", self.interpolation, SAMPLERS)
        require_choice("sampling", self.sampling, ("center", "top_left"))
        require_choice("border_mode", self.border_mode, ("replicate", "constant", "undefined"))
        require_float32("border_value", self.border_value)
        require(
            self.sampling == "top_left" or not self.align_corners, "align_corners: needs top_left sampling"
        )
        return src.like(with_extents(dimensions("src", src, 4), spatial_axes(src.layout), self.size))

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        src, dst = _as_reals(src), _as_reals(dst)
        y, x = spatial_axes(src.layout)
        shrinks = [axis for axis in (y, x) if dst.shape[axis] < src.shape[axis]]
        method = "nearest" if self.interpolation == "area" and not shrinks else self.interpolation
        # Rows of channels go in vectors, so one pass is best. Else x is slow, and gets the fewer rows.
        if method != "area" and x < 3 and src.shape[3] >= SHORT_ROW:
            return self._resample(plan, method, src, dst, y, x)
        first, second = (y, x) if y in shrinks else (x, y)
        halfway = plan.scratch("halfway", with_extents(src.shape, (first,), (dst.shape[first],)))
        self._resample(plan, method, src, halfway, first)
        self._resample(plan, method, halfway, dst, second)

    def _resample(self, plan: Plan, method: str, src: View, dst: View, *axes: int) -> None:
        lengths = [(src.shape[axis], dst.shape[axis]) for axis in axes]
        tables = [
            plan.constant("positions", (2, new), DataType.S32, partial(self._table, method, old, new))
            for old, new in lengths
        ]
        rounds = sum(old // new + 3 for old, new in lengths) if method == "area" else 1
        border = self.border_mode == "constant", float(self.border_value)
        plan.launch(
            _sample, dst.shape, src, dst, tuple(tables), *border, rounds=rounds, axes=axes, method=method
        )

    def _table(self, method: str, old: int, new: int) -> np.ndarray:
        """For each output, its first pixel and what else its sampler takes. Positions count half steps."""
        halves = 2 * np.arange(new, dtype=np.int64)
        if method == "area":
            first, last = (halves * old - new) // (2 * new), -((new - (halves + 2) * old) // (2 * new))
            return np.array([first, last - first + 1], np.int32)
        if self.align_corners and new > 1:
            old, new = old - 1, new - 1
        if method == "nearest":
            shift = old if self.sampling == "center" else new * self.align_corners
        else:
            shift = old - new if self.sampling == "center" else 0
        first, rest = np.divmod(halves * old + shift, 2 * new)
        return np.array([first, (rest / (2 * new)).astype(np.float32).view(np.int32)], np.int32)


def _as_reals(view: View) -> View:
    if view.dtype in AS_QUANTIZED:
        view = view._replace(dtype=AS_QUANTIZED[view.dtype], quantization=UNQUANTIZED)
    return view.with_rank(4)


def _sample(
    at: Index,
    src: Array,
    dst: Array,
    tables: tuple[Array, ...],
    is_constant: Value,
    border: Value,
    axes: Shape,
    method: str,
) -> None:
    taps = {axis: (table[0, at[axis]], table[1, at[axis]]) for axis, table in zip(axes, tables, strict=True)}

    def sampled(index: Index, left: Shape) -> Value:
        if not left:
            return src[index]
        axis, length = left[0], src.shape[left[0]]

        def pixel(position: Value) -> Value:
            nearest = sampled((*index[:axis], clamp(position, 0, length - 1), *index[axis + 1 :]), left[1:])
            return select(is_constant & ~within(position, length), border, nearest)

        return SAMPLERS[method](pixel, *taps[axis])

    dst[at] = sampled(at, axes)
