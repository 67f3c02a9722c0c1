"""The kernel families. Operators are composed of these, and a back end implements nothing else."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from acl_ops.activation import IDENTITY, ActivationInfo
from acl_ops.tensor_info import Shape
from acl_ops.view import View


class Bound(NamedTuple):
    """Holds at an index where 0 <= start + index · steps < limit. Steps are not negative."""

    start: int
    steps: Shape
    limit: int


class Gather(NamedTuple):
    """The index map: dst[i] = src[i] where both bounds hold, and 0 elsewhere.

    It copies bits, or converts between F16 and F32.
    """

    src: View
    dst: View
    bounds: tuple[Bound, ...] = ()

    def two_bounds(self) -> tuple[Bound, ...]:
        always = Bound(0, (0,) * len(self.dst.shape), 1)
        return (*self.bounds, always, always)[:2]


class Operation(IntEnum):
    FIRST = 0  # the second operand is not read
    ADD = 1


class Elementwise(NamedTuple):
    """dst[i] = activation(operation(a[i], b[i])), computed in F32."""

    operation: Operation
    a: View
    b: View
    dst: View
    activation: ActivationInfo = IDENTITY


class Window(NamedTuple):
    """Tap (ky, kx) of output pixel (y, x) reads row y·stride_y - top + ky·dilation_y, and likewise in x."""

    height: int = 1
    width: int = 1
    stride_y: int = 1
    stride_x: int = 1
    top: int = 0
    left: int = 0
    dilation_y: int = 1
    dilation_x: int = 1


class Indirection(NamedTuple):
    """Fill table[tile, tap, row] with the offset of the pixel that the tap reads, or -1 outside the image."""

    table: View
    image_shape: Shape  # (N, H, W)
    image_strides: Shape
    output_shape: Shape  # (N, H, W)
    window: Window


class Contraction(NamedTuple):
    """dst = activation(alpha · Σ a·b + beta · c), summed in F32 over the window's taps and the channels.

    A matrix product is the case of a 1x1 window on an image of one row.
    """

    a: View  # (groups, N, H, W, channels) in F32, with adjacent channels
    b: View  # (groups, panels, taps · channels, panel width) in F32, dense
    c: View | None  # shaped like dst
    dst: View  # (groups, N, H, W, columns)
    window: Window
    alpha: float
    beta: float
    activation: ActivationInfo
    table: View | None  # from `Indirection`, for a device that does not work out addresses itself
    partial: View | None  # F32 sums between launches, for a device that splits long reductions


Kernel = Gather | Elementwise | Indirection | Contraction


def slots(kernels: list[Kernel]) -> Iterator[str]:
    return (field.slot for kernel in kernels for field in kernel if isinstance(field, View))
