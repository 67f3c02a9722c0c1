"""Crops of images, which come out as F32."""

from dataclasses import dataclass, replace

from acl_ops.formula import Array, Index, Kind, Value, select, within
from acl_ops.image import channels_last_shape
from acl_ops.operators.rois import Patches, Resampling, blend, nearest_pixel, share
from acl_ops.plan import Plan
from acl_ops.rules import require, require_choice, require_dtype, require_shape, rows_of
from acl_ops.tensor_info import FLOATS, DataLayout, DataType, TensorInfo, keep_integers
from acl_ops.view import View

PIXELS = (*FLOATS, DataType.U8, DataType.U16, DataType.S16, DataType.U32, DataType.S32)
LAYOUTS = (DataLayout.NHWC, DataLayout.NCHW)
METHODS = ("bilinear", "nearest")


def _as_float(pixel: Value, is_unsigned: Value) -> Value:
    """U32 reads as S32."""
    return pixel if pixel.kind is Kind.FLOAT else pixel + select(is_unsigned & (pixel < 0), 2.0**32, 0.0)


@dataclass(frozen=True)
class Crop(Patches):
    """One rectangle of one image, as F32, mirrored where it ends before it starts"""

    start: tuple[int, int] = (0, 0)
    end: tuple[int, int] = (0, 0)  # included
    batch_index: int = 0

    inputs = ("src",)
    dtypes = PIXELS
    layouts = LAYOUTS

    def __post_init__(self) -> None:
        keep_integers(self, "start", "end")

    def infer(self, src: TensorInfo) -> TensorInfo:
        batches, height, width, _ = channels_last_shape("src", src)
        require(0 <= self.batch_index < batches, f"batch_index: src has no image {self.batch_index}")
        for name, corner in (("start", self.start), ("end", self.end)):
            inside = len(corner) == 2 and 0 <= corner[0] < height and 0 <= corner[1] < width
            require(inside, f"{name}: {corner} is not in an image of {height} by {width}")
        size = tuple([abs(end - start) + 1 for start, end in zip(self.start, self.end, strict=True)])
        return replace(self.patches(src, 1, size), dtype=DataType.F32)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        src, dst = src.channels_last(), dst.channels_last()
        window = src.sliced(0, int(self.batch_index), 1)
        for axis, start, end in zip((1, 2), self.start, self.end, strict=True):
            window = window.sliced(axis, start, dst.shape[axis], -1 if end < start else 1)
        order = (0, 1, 2, 3) if src.layout == DataLayout.NHWC else (0, 3, 1, 2)
        plan.map(widen, window.permuted(*order), dst.permuted(*order), src.dtype == DataType.U32)


def widen(at: Index, src: Array, dst: Array, is_unsigned: Value) -> None:
    dst[at] = _as_float(src[at], is_unsigned)


@dataclass(frozen=True)
class CropResize(Resampling):
    """Boxes cut out at whole pixels and scaled to one size, as F32"""

    method: str = "bilinear"
    extrapolation_value: float = 0.0

    inputs = ("src", "boxes", "box_indices")
    dtypes = PIXELS
    layouts = LAYOUTS

    def infer(self, src: TensorInfo, boxes: TensorInfo, box_indices: TensorInfo) -> TensorInfo:
        require_choice("method", self.method, METHODS)
        require_dtype(DataType.F32, boxes=boxes)
        require_dtype(DataType.S32, box_indices=box_indices)
        require_shape("box_indices", box_indices, (count := rows_of("boxes", boxes, 4),))
        return replace(self.patches(src, count, self.output_size), dtype=DataType.F32)

    def compose(self, plan: Plan, src: View, boxes: View, box_indices: View, dst: View) -> None:
        src, dst = self.images(src, dst)
        views = src, boxes.with_rank(2), box_indices.with_rank(1), dst
        outside, is_unsigned = float(self.extrapolation_value), src.dtype == DataType.U32
        plan.launch(crop_resize, dst.shape, *views, outside, is_unsigned, method=self.method)


def crop_resize(
    at: Index,
    src: Array,
    boxes: Array,
    box_indices: Array,
    dst: Array,
    outside: Value,
    is_unsigned: Value,
    method: str,
) -> None:
    box, channel = at[0], at[3]
    batch = box_indices[box]

    def taps(axis: int) -> tuple[Index, Value]:
        """Two neighbouring pixels, with -1 for one past the crop, and the weight of the second."""
        start, end = (nearest_pixel(boxes[box, axis + n] * (src.shape[axis] - 1)) for n in (-1, 1))
        step, length = select(end < start, -1, 1), abs(end - start) + 1
        place, rest = share(at[axis], length, dst.shape[axis])
        first = start + step * place
        return (first, select(place + 1 < length, first + step, -1)), rest / dst.shape[axis]

    def pixel(y: Value, x: Value) -> Value:
        inside = within(batch, src.shape[0]) & within(y, src.shape[1]) & within(x, src.shape[2])
        return select(inside, _as_float(src.get((batch, y, x, channel), inside), is_unsigned), outside)

    (ys, dy), (xs, dx) = taps(1), taps(2)
    if method == "nearest":
        dst[at] = pixel(ys[0], xs[0])
    else:
        upper, lower = (blend(pixel(y, xs[0]), pixel(y, xs[1]), dx) for y in ys)
        dst[at] = blend(upper, lower, dy)
