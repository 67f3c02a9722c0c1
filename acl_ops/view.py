"""A strided window on a slot's memory. Operators hand views to kernels, so reshaping costs nothing."""

from typing import NamedTuple

from acl_ops.tensor_info import UNQUANTIZED, DataLayout, DataType, QuantizationInfo, Shape, with_rank

_INTEGERS = {dtype.storage.str[1:]: dtype for dtype in DataType if dtype[0] in "SU"}


class View(NamedTuple):
    slot: str
    dtype: DataType
    shape: Shape
    strides: Shape  # in elements
    offset: int = 0
    layout: DataLayout = DataLayout.NCHW
    quantization: QuantizationInfo = UNQUANTIZED

    @property
    def scale(self) -> float:
        return self.quantization.scales[0]

    @property
    def zero_point(self) -> int:
        return self.quantization.offset

    def as_integers(self) -> "View":
        """The integers that a quantized type stores."""
        return self._replace(dtype=_INTEGERS[self.dtype.storage.str[1:]])

    def as_bits(self) -> "View":
        """To move elements of any type unchanged."""
        return self._replace(dtype=_INTEGERS[f"u{self.dtype.size}"])

    def restrided(self, shape: Shape, strides: Shape, shift: int = 0) -> "View":
        return View(
            self.slot, self.dtype, shape, strides, self.offset + shift, self.layout, self.quantization
        )

    def with_rank(self, rank: int) -> "View":
        return self.restrided(with_rank(self.shape, rank), with_rank(self.strides, rank, 0))

    def permuted(self, *axes: int) -> "View":
        shape, strides = self.shape, self.strides
        return self.restrided(tuple([shape[a] for a in axes]), tuple([strides[a] for a in axes]))

    def split(self, axis: int, *extents: int) -> "View":
        """Turn one axis into several, the last varying fastest."""
        strides, step = [], self.strides[axis]
        for extent in reversed(extents):
            strides.append(step)
            step *= extent
        return self.restrided(
            (*self.shape[:axis], *extents, *self.shape[axis + 1 :]),
            (*self.strides[:axis], *reversed(strides), *self.strides[axis + 1 :]),
        )

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, step * strides[axis]
        return self.restrided(tuple(shape), tuple(strides), start * self.strides[axis])

    def flipped(self, axis: int) -> "View":
        return self.sliced(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def at(self, axis: int, position: int) -> "View":
        """Without this axis."""
        return self.sliced(axis, position, 1).permuted(*range(axis), *range(axis + 1, len(self.shape)))

    def broadcast(self, shape: Shape) -> "View":
        own = zip(with_rank(self.shape, len(shape)), with_rank(self.strides, len(shape), 0), strict=True)
        return self.restrided(shape, tuple([0 if extent == 1 else stride for extent, stride in own]))

    def channels_last(self) -> "View":
        """An image as (N, H, W, C) or weights as (O, H, W, C), whatever the layout."""
        image = self.with_rank(4)
        return image if self.layout == DataLayout.NHWC else image.permuted(0, 2, 3, 1)


def in_memory_order(view: View, *walks: Shape) -> list[Shape]:
    """Shapes or strides, with the axes in the order in which `view` stores them."""
    order = sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis]))
    return [tuple([walk[axis] for axis in order]) for walk in walks]


def merge_axes(shape: Shape, *strides: Shape) -> list[Shape]:
    """An equivalent shape and strides with the fewest axes, so that inner loops are long."""
    axes: list[tuple[int, ...]] = []
    for axis in zip(shape, *strides, strict=True):
        extent = axis[0]
        if extent == 1:
            continue
        if axes and axes[-1][1:] == tuple([step * extent for step in axis[1:]]):
            axes[-1] = (axes[-1][0] * extent, *axis[1:])
        else:
            axes.append(axis)
    return list(zip(*axes or [(1,) + (0,) * len(strides)], strict=True))
