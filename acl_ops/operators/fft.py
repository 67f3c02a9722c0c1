"""Discrete Fourier transforms. A complex tensor has a last axis of 2, which parameters do not count."""

import math
from abc import abstractmethod
from dataclasses import dataclass

from acl_ops.definition import Definition
from acl_ops.formula import Array, Index, Value
from acl_ops.fourier import transform
from acl_ops.moves import copy, fill
from acl_ops.plan import Plan
from acl_ops.rules import dimensions, require, require_axis, require_choice
from acl_ops.tensor_info import MAX_RANK, Shape, TensorInfo, with_rank
from acl_ops.view import View


@dataclass(frozen=True, kw_only=True)
class Fourier(Definition, abstract=True):
    direction: str = "forward"  # or "inverse", which divides by the length
    real_src: bool = False
    real_dst: bool = False  # keeps only the real part

    inputs = ("src",)

    @abstractmethod
    def passes(self) -> Shape:
        """The axis of each."""

    def infer(self, src: TensorInfo) -> TensorInfo:
        require_choice("direction", self.direction, ("forward", "inverse"))
        require(not (self.real_src and self.real_dst), "real_dst: a real src needs a complex dst")
        require(self.real_src or src.shape[-1:] == (2,), f"src: shape {src.shape} does not end in 2")
        dimensions("src", src, MAX_RANK - self.real_src)
        shape = src.shape if self.real_src else src.shape[:-1]
        for axis in self.passes():
            require_axis("axis", axis, len(shape))
        return src.like(shape if self.real_dst else (*shape, 2))

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        shape = src.shape if self.real_src else src.shape[:-1]
        data, spare = (plan.scratch("points", (2, *shape)) for _ in range(2))
        if self.real_src:
            copy(plan, src, data.at(0, 0))
            fill(plan, data.at(0, 1), 0)
        else:
            copy(plan, _parts_first(src, shape), data)
        axes, inverse = [1 + axis % len(shape) for axis in self.passes()], self.direction == "inverse"
        result = transform(plan, data, spare, axes, inverse)
        factor = 1 / math.prod(data.shape[axis] for axis in axes) if inverse else 1.0
        if self.real_dst:
            plan.map(scale, result.at(0, 0), dst, factor)
        else:
            if inverse:
                plan.map(scale, result, result, factor)
            copy(plan, result, _parts_first(dst, shape))  # which interleaves in registers


def _parts_first(view: View, shape: Shape) -> View:
    return view.restrided((2, *shape), (view.strides[-1], *with_rank(view.strides[:-1], len(shape), 0)))


def scale(at: Index, src: Array, dst: Array, factor: Value) -> None:
    dst[at] = src[at] * factor


@dataclass(frozen=True)
class FFT1D(Fourier):
    """Fourier transform along one axis, in stages of radix 2, 3, 4, 5, 7 and 8."""

    axis: int = -1

    def passes(self) -> Shape:
        return (self.axis,)


@dataclass(frozen=True)
class FFT2D(Fourier):
    """Fourier transform along two axes."""

    axes: tuple[int, int] = (-2, -1)

    def passes(self) -> Shape:
        require(len(self.axes) == 2, f"axes: needs 2, got {list(self.axes)}")
        return tuple(self.axes)
