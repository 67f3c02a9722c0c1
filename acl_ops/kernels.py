"""The three kinds of kernel. Operators are composed of these, and a back end implements nothing else."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from acl_ops.formula import Formula
from acl_ops.view import View


class Constant(NamedTuple):
    """Fills a dense view with values that the host works out when they are needed."""

    dst: View
    values: Callable[[], ArrayLike]

    def array(self) -> np.ndarray:
        return np.ascontiguousarray(self.values(), self.dst.dtype.storage).reshape(self.dst.shape)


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


class Plain(NamedTuple):
    """Says that a contraction's `finish` is only dst = clamp(sum + addend), on F32 with adjacent columns."""

    addend: View | None
    dst: View
    limits: tuple[float, float]


class Contraction(NamedTuple):
    """Sums a·b over the window's taps and the channels, and hands each sum to `finish`.

    A matrix product is the case of a 1x1 window on an image of one row. Both operands are F32, F16 or S32,
    which is then the type of the sums. Or `a` holds bytes, and each word of `b` the weights of four channels.
    Taps outside the image add nothing.
    """

    a: View  # (groups, N, H, W, channels), with adjacent channels
    b: View  # (groups, panels, taps, channels, panel width), dense
    window: Window
    shares: int  # into which each sum is split. `finish` then has as many times the groups.
    table: View | None  # (tiles, taps, tile rows): the offset of each tap's pixel in `a`, or -1 outside
    finish: Formula  # over (groups, N, H, W, columns); the sums take the place of its first argument
    plain: Plain | None = None


Kernel = Formula | Contraction | Constant


def views(parts: Iterable[Any]) -> Iterator[View]:
    """Those of kernels, or of their arguments."""
    for part in parts:
        if type(part) is View:
            yield part
        elif isinstance(part, tuple):
            yield from views(part)
