"""Transposed convolution: tap (ky, kx) of pixel (y, x) adds to row y·stride - top + ky, and likewise in x."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from acl_ops.contraction import contract
from acl_ops.definition import Definition
from acl_ops.device import MAX_INDEX, WORK_PER_ELEMENT
from acl_ops.image import channels_last_shape
from acl_ops.kernels import Window
from acl_ops.moves import copy, fill
from acl_ops.operators.convolution import PadStrideInfo
from acl_ops.plan import MAX_LAUNCHES, Plan
from acl_ops.rules import require, require_layout, require_shape, require_weighted_dtypes, unsupported
from acl_ops.tensor_info import (
    ASYMMETRIC,
    FLOATS,
    DataLayout,
    DataType,
    Shape,
    TensorInfo,
    ceil_div,
    round_up,
)
from acl_ops.view import View

LAUNCH_COST = 2**15  # what starting a kernel costs, in multiply-adds


@dataclass(frozen=True)
class Spreading(Definition, abstract=True):
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)

    dtypes = (*FLOATS, *ASYMMETRIC)

    def output(self, src: TensorInfo, kernel: Shape, channels: int, pad_sign: int) -> TensorInfo:
        PadStrideInfo(self.stride, self.pad).check()
        batch, *image, _ = channels_last_shape("src", src)
        plane = [
            self.stride[axis] * (image[axis] - 1) + kernel[axis] + pad_sign * sum(self.pad[2 * axis :][:2])
            for axis in (0, 1)
        ]
        require(min(plane) > 0, f"pad: {list(self.pad)} crops the whole output")
        return src.like(
            (batch, *plane, channels) if src.layout == DataLayout.NHWC else (batch, channels, *plane)
        )

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        require_layout(name, given, expected.layout)
        super().check_output(name, given, expected)


def _pixels(image: View, first: Shape, step: Shape, count: Shape) -> View:
    """A lattice within axes 1 and 2."""
    return image.sliced(1, first[0], count[0], step[0]).sliced(2, first[1], count[1], step[1])


class DeconvolutionLayerUpsample(Spreading):
    """Puts stride - 1 zeros between the pixels, and `pad` zeros around them."""

    inputs = ("src",)

    def infer(self, src: TensorInfo) -> TensorInfo:
        return self.output(src, (1, 1), channels_last_shape("src", src)[3], pad_sign=1)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        fill(plan, dst, dst.zero_point if dst.dtype in ASYMMETRIC else 0)
        src = src.channels_last()
        lattice = _pixels(dst.channels_last(), self.pad[::2], self.stride, src.shape[1:3])
        order = (0, 1, 2, 3) if dst.layout == DataLayout.NHWC else (0, 3, 1, 2)
        copy(plan, src.permuted(*order), lattice.permuted(*order))


class Deconvolution(Spreading, abstract=True):
    inputs = ("src", "weights", "biases")
    optional = ("biases",)

    def infer(self, src: TensorInfo, weights: TensorInfo, biases: TensorInfo | None) -> TensorInfo:
        require_layout("weights", weights, src.layout)
        filters, height, width, depth = channels_last_shape("weights", weights)
        channels = channels_last_shape("src", src)[3]
        require(depth == channels, f"weights: {depth} channels do not match the {channels} of src")
        require_weighted_dtypes(src, weights, biases, filters)
        require_shape("biases", biases, (filters,))
        return self.output(src, (height, width), filters, pad_sign=-1)

    def compose(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        if max(dst.channels_last().shape[1:3]) + sum(self.pad) + max(self.stride) > MAX_INDEX:
            unsupported("dst: padding and stride reach beyond 32-bit indices")
        self.deconvolve(plan, src.channels_last(), weights.channels_last(), biases, dst.channels_last())

    # From here on, views have their channels last.

    def deconvolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        raise NotImplementedError

    def cost(self, plan: Plan, src: View, weights: View, dst: View) -> float:
        """An estimate of the time, in multiply-adds."""
        raise NotImplementedError


def _convolve_flipped(
    plan: Plan, src: View, weights: View, biases: View | None, dst: View, top: int, left: int
) -> None:
    matrices = weights.flipped(1).flipped(2).permuted(1, 2, 3, 0).with_rank(5)
    contract(plan, src, matrices, biases, dst, Window(weights.shape[1], weights.shape[2], top=top, left=left))


def cost_of_sums(plan: Plan, dst: View, terms: float) -> float:
    return math.prod(dst.shape[:3]) * round_up(dst.shape[3], plan.device.lanes) * (terms + WORK_PER_ELEMENT)


class DirectDeconvolutionLayer(Deconvolution):
    """Deconvolution as upsampling, and a convolution with the flipped weights."""

    def _upsampled(self, src: View) -> Shape:
        plane = [
            stride * (extent - 1) + 1 for stride, extent in zip(self.stride, src.shape[1:3], strict=True)
        ]
        return (src.shape[0], *plane, src.shape[3])

    def cost(self, plan: Plan, src: View, weights: View, dst: View) -> float:
        upsampling = WORK_PER_ELEMENT * math.prod(self._upsampled(src)) + 2 * LAUNCH_COST
        return upsampling + cost_of_sums(plan, dst, math.prod(weights.shape[1:])) + LAUNCH_COST

    def deconvolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        upsampled = plan.scratch_like("upsampled", self._upsampled(src), src)._replace(layout=DataLayout.NHWC)
        DeconvolutionLayerUpsample(self.stride).compose(plan, src._replace(layout=DataLayout.NHWC), upsampled)
        top, left = (weights.shape[1 + axis] - 1 - self.pad[2 * axis] for axis in (0, 1))
        _convolve_flipped(plan, upsampled, weights, biases, dst, top, left)


class Phase(NamedTuple):
    """Along one axis: the outputs that lie a stride apart, and the taps that reach them."""

    first_output: int
    outputs: int
    first_tap: int
    taps: int
    pad: int  # of the convolution that gives them


class TransposedConvolution(Deconvolution):
    """Deconvolution as one small convolution for each phase of the stride, so that no zero is multiplied."""

    def _count(self, dst: View) -> int:
        return math.prod(map(min, self.stride, dst.shape[1:3]))

    def cost(self, plan: Plan, src: View, weights: View, dst: View) -> float:
        if self._count(dst) > MAX_LAUNCHES:
            return math.inf
        terms = math.prod(weights.shape[1:]) / math.prod(self.stride)
        return cost_of_sums(plan, dst, terms) + self._count(dst) * LAUNCH_COST

    def _phases(self, axis: int, kernel: int, extent: int) -> list[Phase]:
        stride, phases = self.stride[axis], []
        for first in range(min(stride, extent)):
            last_input, tap = divmod(first + self.pad[2 * axis], stride)
            outputs, taps = ceil_div(extent - first, stride), ceil_div(kernel - tap, stride)
            if taps:
                phases.append(Phase(first, outputs, tap, taps, taps - 1 - last_input))
            else:  # one tap that only meets padding leaves the bias
                phases.append(Phase(first, outputs, 0, 1, outputs))
        return phases

    def deconvolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        plan.require_launches(self._count(dst))
        if src.strides[3] != 1 or src.dtype == DataType.F16:  # once, and not for each phase
            given, dtype = src, DataType.F32 if src.dtype in FLOATS else src.dtype
            src = plan.scratch("gathered", src.shape, dtype)._replace(quantization=src.quantization)
            copy(plan, given, src)
        axes = (self._phases(axis, weights.shape[1 + axis], dst.shape[1 + axis]) for axis in (0, 1))
        for y, x in itertools.product(*axes):
            taps = _pixels(weights, (y.first_tap, x.first_tap), self.stride, (y.taps, x.taps))
            outputs = _pixels(dst, (y.first_output, x.first_output), self.stride, (y.outputs, x.outputs))
            _convolve_flipped(plan, src, taps, biases, outputs, y.pad, x.pad)
