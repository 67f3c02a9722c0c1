"""Convolutions that sum straight from the image: dense, and depthwise."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from acl_ops.activation import IDENTITY, Activation, Clamp
from acl_ops.device import WORK_PER_ELEMENT, Device
from acl_ops.fixed_point import OutputStage, finish_activation, output_stage
from acl_ops.formula import Array, Index, Value, Variable, loop, minimum, specialised, to_int, when, within
from acl_ops.image import channels_last_shape
from acl_ops.integer_contraction import subtract
from acl_ops.moves import copy
from acl_ops.operators.convolution import Conv2dInfo, Convolution
from acl_ops.plan import Plan
from acl_ops.rules import invalid, require
from acl_ops.tensor_info import FLOATS, DataLayout, DataType, TensorInfo, ceil_div, round_up
from acl_ops.view import View

FILTERS_AT_ONCE = 4
SLIDING_KERNELS = ((3, 3), (5, 5))


class DirectConvolutionLayer(Convolution):
    """Convolution with no im2col buffer: in tiles of channels, or for thin NCHW images along the rows."""

    def cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        return min(self.tile_cost(device, src, weights, dst), self._planar_cost(device, src, weights, dst))

    def _planar_cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        terms, groups = math.prod(weights.shape[1:]), self.info.groups
        if src.layout == DataLayout.NHWC or src.dtype not in FLOATS or 3 * terms > device.limits.rounds:
            return math.inf
        filters = groups * round_up(weights.shape[0] // groups, FILTERS_AT_ONCE)
        pixels = math.prod(dst.shape[:2]) * round_up(dst.shape[2], device.lanes)
        return pixels * filters * terms * (3 if self.info.pad_stride.stride[1] == 1 else 12)

    def convolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        operands = plan.device, src, weights, dst
        if self.tile_cost(*operands) < self._planar_cost(*operands):
            return self.contract_image(plan, src, weights, biases, dst)
        (batch, height, width, filters), groups = dst.shape, self.info.groups
        shape = (batch, groups, ceil_div(filters // groups, FILTERS_AT_ONCE), height, width)
        arguments = src, weights, (biases or dst).with_rank(1), dst, biases is not None, filters // groups
        fused, rounds = _fused(self.info), 3 * math.prod(weights.shape[1:])
        plan.launch(planar, shape, *arguments, self.window(src, weights), fused, rounds=rounds)
        _activate_in_place(plan, dst, self.info)


def _fused(info: Conv2dInfo) -> Activation:
    """Unrolled kernels fuse only clamps, or they would take long to compile."""
    activation = info.activation.resolved()
    return activation if isinstance(activation, Clamp) else IDENTITY.resolved()


def _activate_in_place(plan: Plan, dst: View, info: Conv2dInfo) -> None:
    finish_activation(
        plan, dst if dst.layout == DataLayout.NHWC else dst.permuted(0, 3, 1, 2), info.activation
    )


def tap_of(y: Value, x: Value, ky: Value, kx: Value, window: Any) -> tuple[Value, Value]:
    row = y * window.stride_y - window.top + ky * window.dilation_y
    return row, x * window.stride_x - window.left + kx * window.dilation_x


def planar(
    at: Index,
    src: Array,
    weights: Array,
    biases: Array,
    dst: Array,
    has_bias: Value,
    per_group: Value,
    window: Any,
    clamp: Clamp,
) -> None:
    n, group, block, y, x = at
    last = group * per_group + per_group - 1
    filters = [group * per_group + block * FILTERS_AT_ONCE + i for i in range(FILTERS_AT_ONCE)]
    sums = [Variable(0.0) for _ in filters]
    for ky in loop(window.height):
        for kx in loop(window.width):
            row, column = tap_of(y, x, ky, kx, window)
            with when(within(row, src.shape[1]) & within(column, src.shape[2])):
                for channel in loop(weights.shape[3]):
                    pixel = src[n, row, column, group * weights.shape[3] + channel]
                    for o, total in zip(filters, sums, strict=True):
                        total.set(total + pixel * weights[minimum(o, last), ky, kx, channel])
    for o, total in zip(filters, sums, strict=True):
        with when(o <= last):
            dst[n, y, x, o] = clamp(total + biases.get(o, has_bias))


class Depthwise(Convolution, abstract=True):
    """The method, for a convolution in which each filter reads one channel."""

    def declined(self, weights: View) -> str | None:
        return None if weights.shape[3] == 1 else "weights: a depthwise filter reads one channel"

    def cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        along = 3 if src.layout == DataLayout.NHWC else 2
        outputs = math.prod(dst.shape) // dst.shape[along] * round_up(dst.shape[along], device.lanes)
        is_adjacent = dst.shape[3] == src.shape[3] if along == 3 else self.info.pad_stride.stride[1] == 1
        taps = math.prod(weights.shape[1:])
        fits = 3 * taps <= device.limits.rounds
        return outputs * (taps * (2 if is_adjacent else 16) + WORK_PER_ELEMENT) if fits else math.inf

    def convolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        plan.method = DepthwiseConvolutionLayer.__name__
        window, (filters, height, width, depth) = self.window(src, weights), weights.shape
        taps, finish = weights.permuted(1, 2, 3, 0), _fused(self.info)
        with plan.preparing():  # a last row holds the biases of floats
            dtype = DataType.F32 if src.dtype in FLOATS else DataType.S32
            packed = plan.scratch("packed", (height + 1, width * depth, filters), dtype)
            by_tap = packed.sliced(0, 0, height).split(1, width, depth)
            if src.dtype in FLOATS:
                copy(plan, taps, by_tap)
                copy(
                    plan,
                    biases or plan.constant("zero", (1,), DataType.F32, lambda: 0),
                    packed.sliced(0, height, 1),
                )
                operands: tuple[Any, ...] = src, packed, dst, None, finish
            else:
                plan.map(subtract, taps.as_integers(), by_tap, weights.zero_point)
                stage = output_stage(plan, src, weights, dst, 1, filters, self.info.activation)
                if biases:
                    copy(plan, biases, stage.addends)
                operands = src.as_integers(), packed, dst.as_integers(), src.zero_point, stage
        self.launch(plan, operands, window, src)
        _activate_in_place(plan, dst, self.info)

    def launch(self, plan: Plan, operands: tuple[Any, ...], window: Any, src: View) -> None:
        (batch, height, width, filters), taps = operands[2].shape, window.height * window.width
        multiplier = filters // src.shape[3]
        slides = (window.height, window.width) in SLIDING_KERNELS and multiplier == 1
        slides &= window.stride_x == 1 or (window.stride_x, window.dilation_x) == (2, 1)
        if src.layout != DataLayout.NHWC:
            shape = (batch, filters, height, width)
            plan.launch(depthwise, shape, *operands, window, multiplier, rounds=3 * taps, order=(0, 2, 3, 1))
        elif slides:
            phases, longest = min(width, window.dilation_x), _longest_slide(plan.device, operands[2])
            parts = ceil_div(width, phases * longest)
            length = ceil_div(width, phases * parts)
            constants = {"size": window.width, "stride": window.stride_x}
            slides_shape = (batch, height, parts, phases, filters)
            plan.launch(
                sliding, slides_shape, *operands, window, length, rounds=length + window.width, **constants
            )
        else:
            spread = multiplier if multiplier > 1 or plan.device.backend != "cpu" else None
            plan.launch(
                depthwise, operands[2].shape, *operands, window, spread, rounds=3 * taps, order=(0, 1, 2, 3)
            )


def _longest_slide(device: Device, dst: View) -> int:
    """On the CPU, the rows that a slide spans stay in cache. A GPU needs enough invocations."""
    if device.backend == "cpu":
        return max(4, device.limits.cache_bytes // 2**12)
    return min(8, ceil_div(math.prod(dst.shape), 1024 * max(1, device.limits.units_with_local_memory)))


def finisher(packed: Array, o: Value, finish: Clamp | OutputStage) -> Callable[[Value], Value]:
    if isinstance(finish, OutputStage):
        return finish.of_column(0, o)
    bias = packed[packed.shape[0] - 1, 0, o]
    return lambda total: finish(total + bias)


def depthwise(
    at: Index,
    src: Array,
    packed: Array,
    dst: Array,
    offset: Value | None,
    finish: Clamp | OutputStage,
    window: Any,
    multiplier: Value | None,
    *,
    order: tuple[int, ...],
) -> None:
    n, y, x, o = (at[axis] for axis in order)
    channel, total = o if multiplier is None else o // multiplier, Variable(0.0 if offset is None else 0)
    for ky in loop(window.height):
        for kx in loop(window.width):
            row, column = tap_of(y, x, ky, kx, window)
            with when(within(row, src.shape[1]) & within(column, src.shape[2])):
                pixel = src[n, row, column, channel]
                total += (pixel if offset is None else pixel - offset) * packed[ky, kx, o]
    dst[n, y, x, o] = finisher(packed, o, finish)(total)


@specialised(1, [{"size": size, "stride": stride} for size, _ in SLIDING_KERNELS for stride in (1, 2)])
def sliding(
    at: Index,
    src: Array,
    packed: Array,
    dst: Array,
    offset: Value | None,
    finish: Clamp | OutputStage,
    window: Any,
    length: Value,
    *,
    size: int,
    stride: int,
) -> None:
    """`length` outputs of a row, a dilation apart. A column of pixels is loaded once for all that it adds to.

    Sums of bytes stay far below 2^24, so floats hold them exactly.
    """
    n, y, part, phase, channel = at
    weights = [[1.0 * packed[ky, kx, channel] for ky in range(size)] for kx in range(size)]
    rows = [y * window.stride_y - window.top + ky * window.dilation_y for ky in range(size)]
    first, ahead = part * length * window.dilation_x + phase, (size - 1) // stride
    count = minimum(length, (dst.shape[2] - first + window.dilation_x - 1) // window.dilation_x)
    finished = finisher(packed, channel, finish)

    def slide(read: Callable[[Value, Value], Value]) -> None:
        sums = [Variable(0.0) for _ in range(ahead + 1)]  # of this output and the next ones
        for step in loop(-ahead, count):
            x = first + step * window.dilation_x
            for kx in range(size - stride, size):
                with when(within(column := x * stride - window.left + kx * window.dilation_x, src.shape[2])):
                    pixels = [read(row, column) for row in rows]
                    pixels = pixels if offset is None else [1.0 * (pixel - offset) for pixel in pixels]
                    for total, own in zip(sums, weights[kx::-stride], strict=False):
                        for pixel, weight in zip(pixels, own, strict=True):
                            total.set(total + pixel * weight)
            with when(step >= 0):
                dst[n, y, x, channel] = finished(sums[0].now() if offset is None else to_int(sums[0].now()))
            for total, following in itertools.pairwise(sums):
                total.set(following)
            sums[-1].set(0.0)

    with when(is_inside := (rows[0] >= 0) & (rows[-1] < src.shape[1])):
        slide(lambda row, x: src[n, row, x, channel])
    with when(~is_inside):
        slide(
            lambda row, x: src.get(
                (n, row, x, channel), within(row, src.shape[1]), 0 if offset is None else offset
            )
        )


@dataclass(frozen=True)
class DepthwiseConvolutionLayer(Depthwise):
    """Each channel has `depth_multiplier` filters of its own. The weights are shaped as one image."""

    depth_multiplier: int = 1

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        rest = dict(params)
        multiplier = rest.pop("depth_multiplier", 1)
        return replace(super().from_params(rest), depth_multiplier=multiplier)

    def infer(self, src: TensorInfo, weights: TensorInfo, biases: TensorInfo | None) -> TensorInfo:
        require(
            self.info.groups == 1, "groups: a depthwise convolution has one for each channel; leave it out"
        )
        channels, (sets, *kernel, filters) = (
            channels_last_shape("src", src)[3],
            channels_last_shape("weights", weights),
        )
        require(sets == 1, f"weights: shape {weights.shape} has more than 3 dimensions")
        if filters != channels * self.depth_multiplier:
            invalid(
                f"weights: {filters} filters are not {self.depth_multiplier} for each of {channels} channels"
            )
        shape = (filters, *kernel, 1) if weights.layout == DataLayout.NHWC else (filters, 1, *kernel)
        return Depthwise(replace(self.info, groups=channels)).infer(src, weights.like(shape), biases)

    def compose(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        self.convolve(
            plan,
            src.channels_last(),
            weights.channels_last().permuted(3, 1, 2, 0),
            biases,
            dst.channels_last(),
        )
