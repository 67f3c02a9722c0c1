"""2-D convolution: its descriptors, its rules, its methods, and the layer that chooses among them."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, ClassVar, Self

from acl_ops.activation import IDENTITY, ActivationInfo
from acl_ops.contraction import POINTWISE, contract
from acl_ops.definition import Definition
from acl_ops.device import MAX_INDEX
from acl_ops.kernels import Window
from acl_ops.memory import Lifetime
from acl_ops.moves import Bound, copy, copy_within
from acl_ops.operators.weights_reshape import WeightsReshape
from acl_ops.plan import Plan
from acl_ops.rules import (
    dimensions,
    invalid,
    product_dtype,
    require_shape,
    require_weighted_dtypes,
    unsupported,
)
from acl_ops.tensor_info import (
    ASYMMETRIC,
    FLOATS,
    DataLayout,
    DataType,
    Shape,
    TensorInfo,
    ceil_div,
    keep_integers,
)
from acl_ops.view import View


class Rounding(StrEnum):
    FLOOR = "floor"
    CEIL = "ceil"  # keeps a last window that overhangs the padding


@dataclass(frozen=True, slots=True)
class PadStrideInfo:
    stride: tuple[int, int] = (1, 1)  # y, x
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, bottom, left, right
    rounding: Rounding = Rounding.FLOOR

    def __post_init__(self) -> None:
        keep_integers(self, "stride", "pad")

    def check(self) -> None:
        _require_at_least("stride", self.stride, 2, 1)
        _require_at_least("pad", self.pad, 4, 0)
        if self.rounding not in ("floor", "ceil"):
            invalid(f"rounding: {self.rounding!r} is neither floor nor ceil")

    def output_extent(self, axis: int, extent: int, window: int) -> int:
        """Along y (0) or x (1)."""
        padded = extent + self.pad[2 * axis] + self.pad[2 * axis + 1]
        if window > padded:
            invalid(f"weights: the dilated kernel spans {window} in {'yx'[axis]}, the padded input {padded}")
        room, stride = padded - window, self.stride[axis]
        return 1 + (ceil_div(room, stride) if self.rounding == Rounding.CEIL else room // stride)


@dataclass(frozen=True, slots=True)
class Conv2dInfo:
    pad_stride: PadStrideInfo = PadStrideInfo()
    dilation: tuple[int, int] = (1, 1)  # y, x
    activation: ActivationInfo = IDENTITY
    groups: int = 1
    fast_math: bool = False  # permits methods that round more

    def __post_init__(self) -> None:
        keep_integers(self, "dilation")
        object.__setattr__(self, "groups", operator.index(self.groups))

    def check(self) -> None:
        self.pad_stride.check()
        _require_at_least("dilation", self.dilation, 2, 1)
        _require_at_least("groups", (self.groups,), 1, 1)
        self.activation.check()


def _require_at_least(name: str, values: Shape, count: int, least: int) -> None:
    if len(values) != count or min(values) < least:
        invalid(f"{name}: needs {count} of {least} or more, got {list(values)}")


@dataclass(frozen=True)
class Convolution(Definition, abstract=True):
    info: Conv2dInfo = Conv2dInfo()

    inputs = ("src", "weights", "biases")
    optional = ("biases",)
    dtypes: ClassVar[tuple[DataType, ...]] = (*FLOATS, *ASYMMETRIC)
    supports_groups: ClassVar[bool] = True
    supports_dilation: ClassVar[bool] = True

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        rest = dict(params)
        geometry: dict[str, Any] = {n: rest.pop(n) for n in ("stride", "pad", "rounding") if n in rest}
        rest["activation"] = ActivationInfo.from_params(params.get("activation"))
        return cls(Conv2dInfo(PadStrideInfo(**geometry), **rest))

    def infer(self, src: TensorInfo, weights: TensorInfo, biases: TensorInfo | None) -> TensorInfo:
        info = self.info
        info.check()
        _require_layout("weights", weights, src.layout)
        batch, *image, channels = _channels_last("src", src)
        filters, *kernel, depth = _channels_last("weights", weights)
        require_weighted_dtypes(src, weights, biases, filters)
        if depth * info.groups != channels:
            invalid(f"weights: {depth} channels in {info.groups} groups do not match the {channels} of src")
        if filters % info.groups:
            invalid(f"weights: {filters} filters do not divide into {info.groups} groups")
        require_shape("biases", biases, (filters,))
        plane = [
            info.pad_stride.output_extent(axis, image[axis], info.dilation[axis] * (kernel[axis] - 1) + 1)
            for axis in (0, 1)
        ]
        shape = (batch, *plane, filters) if src.layout == DataLayout.NHWC else (batch, filters, *plane)
        return replace(src.like(shape), dtype=product_dtype(src.dtype))

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        _require_layout(name, given, expected.layout)
        super().check_output(name, given, expected)

    def declined(self) -> str | None:
        """Why this method cannot take the parameters."""
        if self.info.groups != 1 and not self.supports_groups:
            return f"groups: {type(self).__name__} takes only 1"
        if max(self.info.dilation) != 1 and not self.supports_dilation:
            return f"dilation: {type(self).__name__} takes only 1"
        return None

    def window(self, src: View, weights: View) -> Window:
        """For views with the channels last."""
        if why := self.declined():
            unsupported(why)
        stride, pad, dilation = self.info.pad_stride.stride, self.info.pad_stride.pad, self.info.dilation
        if max(src.shape[1:3]) + sum(pad) + max(stride) + max(dilation) > MAX_INDEX:
            unsupported("src: padding, stride and dilation reach beyond 32-bit indices")
        return Window(weights.shape[1], weights.shape[2], *stride, pad[0], pad[2], *dilation)


def _channels_last(name: str, tensor: TensorInfo) -> Shape:
    n, a, b, c = dimensions(name, tensor, 4)
    return (n, a, b, c) if tensor.layout == DataLayout.NHWC else (n, b, c, a)


def _require_layout(name: str, tensor: TensorInfo, layout: DataLayout) -> None:
    if tensor.layout != layout:
        invalid(f"{name}: layout is {tensor.layout}, expected {layout}")


class InPlaceConvolution(Convolution, abstract=True):
    """Multiplies straight from the image, with no im2col buffer, and fuses the bias and the activation."""

    layouts = (DataLayout.NHWC,)
    supports_groups = supports_dilation = False
    indirect: ClassVar[bool]

    def compose(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        src, weights = src.channels_last(), weights.channels_last()
        window = self.window(src, weights)
        options: dict[str, Any] = {"activation": self.info.activation, "fast_math": self.info.fast_math}
        matrix = weights.permuted(1, 2, 3, 0).with_rank(5)
        contract(plan, src, matrix, biases, dst, window, indirect=self.indirect, **options)


class GEMMConv2d(InPlaceConvolution):
    """Convolution as a GEMM whose tiles work out the address of each tap."""

    backends = ("cpu",)
    dtypes = (*Convolution.dtypes, DataType.BF16)
    indirect = False


class IndirectConvolutionLayer(InPlaceConvolution):
    """Convolution as a GEMM whose tiles look up each tap in an indirection buffer, built in prepare."""

    backends = ("cl",)
    indirect = True


class GEMMConvolutionLayer(Convolution):
    """Convolution as weights reshape, im2col, GEMM with the activation, and col2im."""

    def compose(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        src, weights, dst = src.channels_last(), weights.channels_last(), dst.channels_last()
        window, groups = self.window(src, weights), self.info.groups
        # A patch runs (y, x, channel), or (channel, y, x) so that each group is one stretch of it.
        patch_axes = (1, 2, 0) if groups == 1 else (0, 1, 2)
        filters = weights.permuted(0, *[(3, 1, 2)[axis] for axis in patch_axes])
        shape = (groups, math.prod(weights.shape[1:]), weights.shape[0] // groups)
        with plan.preparing():
            matrices = plan.scratch("reshaped", shape, weights.dtype, Lifetime.PREPARE)
            WeightsReshape(groups).compose(plan, filters, None, matrices)
        matrices = matrices._replace(quantization=weights.quantization)

        def by_group(image: View) -> View:
            return image.split(3, groups, image.shape[3] // groups).permuted(3, 0, 1, 2, 4)

        is_own_im2col = window == POINTWISE and src.shape[:3] == dst.shape[:3]
        patches = by_group(src if is_own_im2col else _im2col(plan, src, dst, window, patch_axes))
        biases = biases and by_group(biases.with_rank(4))
        is_in_order = dst.layout == DataLayout.NHWC
        product = dst if is_in_order else plan.scratch_like("product", dst.shape, dst)
        options: dict[str, Any] = {"activation": self.info.activation, "fast_math": self.info.fast_math}
        contract(plan, patches, matrices, biases, by_group(product), **options)
        if not is_in_order:
            copy(plan, product.permuted(0, 3, 1, 2), dst.permuted(0, 3, 1, 2))


def _im2col(plan: Plan, src: View, dst: View, window: Window, patch_axes: Shape) -> View:
    """(N, H, W, patch), with zeros for taps outside the image."""

    def per_axis(pixel: Shape, *channel_y_x: int) -> Shape:
        return (*pixel, *[channel_y_x[axis] for axis in patch_axes])

    _, height, width, channels = src.shape
    image_step, row_step, column_step, channel_step = src.strides
    rows = Bound(-window.top, per_axis((0, window.stride_y, 0), 0, window.dilation_y, 0), height)
    columns = Bound(-window.left, per_axis((0, 0, window.stride_x), 0, 0, window.dilation_x), width)
    taps = src.restrided(
        per_axis(dst.shape[:3], channels, window.height, window.width),
        per_axis(
            (image_step, row_step * window.stride_y, column_step * window.stride_x),
            channel_step,
            row_step * window.dilation_y,
            column_step * window.dilation_x,
        ),
        shift=-window.top * row_step - window.left * column_step,
    )
    patches = plan.scratch_like("im2col", (*dst.shape[:3], math.prod(taps.shape[3:])), src)
    copy_within(plan, taps, patches.split(3, *taps.shape[3:]), (rows, columns))
    return patches


class ConvolutionLayer(Convolution):
    """Any convolution, by the first method that takes it. `method` says which."""

    def compose(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        for method in (GEMMConv2d, IndirectConvolutionLayer, GEMMConvolutionLayer):
            chosen = method(self.info)
            if (
                plan.device.backend in method.backends
                and src.layout in method.layouts
                and not chosen.declined()
            ):
                plan.method = method.__name__
                return chosen.compose(plan, src, weights, biases, dst)
