"""2-D convolution: its descriptors, its rules, and what its methods share."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, ClassVar, Self

from acl_ops.activation import IDENTITY, ActivationInfo
from acl_ops.contraction import contract
from acl_ops.definition import Definition
from acl_ops.device import MAX_INDEX, WORK_PER_ELEMENT, Device
from acl_ops.image import channels_last_shape
from acl_ops.kernels import Window
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.rules import (
    invalid,
    product_dtype,
    require_at_least,
    require_layout,
    require_shape,
    require_weighted_dtypes,
    unsupported,
)
from acl_ops.tensor_info import (
    ASYMMETRIC,
    FLOATS,
    DataLayout,
    DataType,
    TensorInfo,
    ceil_div,
    keep_integers,
    round_up,
)
from acl_ops.view import View

STEPS_PER_TAP = 2  # what finding a tap costs a tile, in channels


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
        require_at_least("stride", self.stride, 2, 1)
        require_at_least("pad", self.pad, 4, 0)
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
        require_at_least("dilation", self.dilation, 2, 1)
        require_at_least("groups", (self.groups,), 1, 1)
        self.activation.check()


@dataclass(frozen=True)
class Convolution(Definition, abstract=True):
    info: Conv2dInfo = Conv2dInfo()

    inputs = ("src", "weights", "biases")
    optional = ("biases",)
    dtypes: ClassVar[tuple[DataType, ...]] = (*FLOATS, *ASYMMETRIC)
    supports_groups: ClassVar[bool] = True
    supports_dilation: ClassVar[bool] = True
    rounds_more: ClassVar[bool] = False  # so that it is chosen only under `fast_math`

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        rest = dict(params)
        geometry: dict[str, Any] = {n: rest.pop(n) for n in ("stride", "pad", "rounding") if n in rest}
        rest["activation"] = ActivationInfo.from_params(params.get("activation"))
        return cls(Conv2dInfo(PadStrideInfo(**geometry), **rest))

    def infer(self, src: TensorInfo, weights: TensorInfo, biases: TensorInfo | None) -> TensorInfo:
        info = self.info
        info.check()
        require_layout("weights", weights, src.layout)
        batch, *image, channels = channels_last_shape("src", src)
        filters, *kernel, depth = channels_last_shape("weights", weights)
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
        require_layout(name, given, expected.layout)
        super().check_output(name, given, expected)

    def compose(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        self.convolve(plan, src.channels_last(), weights.channels_last(), biases, dst.channels_last())

    # From here on, views have their channels last.

    def convolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        raise NotImplementedError

    def cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        """An estimate of the time, in multiply-adds."""
        raise NotImplementedError

    def declined(self, weights: View) -> str | None:
        """Why this method cannot take the convolution."""
        if self.info.groups != 1 and not self.supports_groups:
            return f"groups: {type(self).__name__} takes only 1"
        if max(self.info.dilation) != 1 and not self.supports_dilation:
            return f"dilation: {type(self).__name__} takes only 1"
        return None

    def window(self, src: View, weights: View) -> Window:
        if why := self.declined(weights):
            unsupported(why)
        stride, pad, dilation = self.info.pad_stride.stride, self.info.pad_stride.pad, self.info.dilation
        if max(src.shape[1:3]) + sum(pad) + max(stride) + max(dilation) > MAX_INDEX:
            unsupported("src: padding, stride and dilation reach beyond 32-bit indices")
        return Window(weights.shape[1], weights.shape[2], *stride, pad[0], pad[2], *dilation)

    def contract_image(
        self, plan: Plan, src: View, weights: View, biases: View | None, dst: View, indirect: bool = False
    ) -> None:
        matrices = weights.split(0, self.info.groups, weights.shape[0] // self.info.groups).permuted(
            0, 2, 3, 4, 1
        )
        self.multiply(plan, src, matrices, biases, dst, window=self.window(src, weights), indirect=indirect)

    def multiply(
        self, plan: Plan, image: View, matrices: View, biases: View | None, dst: View, **options: Any
    ) -> None:
        """A contraction for each group, and for NCHW the copy that puts its result in order."""
        info, is_in_order = self.info, dst.layout == DataLayout.NHWC

        def by_group(view: View) -> View:
            return view.split(3, info.groups, view.shape[3] // info.groups).permuted(3, 0, 1, 2, 4)

        product = dst if is_in_order else plan.scratch_like("product", dst.shape, dst)
        operands = by_group(image), matrices, biases and by_group(biases.with_rank(4)), by_group(product)
        contract(plan, *operands, activation=info.activation, fast_math=info.fast_math, **options)
        if not is_in_order:
            copy(plan, product.permuted(0, 3, 1, 2), dst.permuted(0, 3, 1, 2))

    def tile_cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        """That of `contract_image`."""
        (filters, height, width, channels), groups = weights.shape, self.info.groups
        columns = groups * round_up(filters // groups, device.lanes)
        taps = (
            height if groups == 1 and self.info.dilation[1] == 1 else height * width
        )  # that are found apart
        steps = height * width * channels + taps * STEPS_PER_TAP + WORK_PER_ELEMENT
        return math.prod(dst.shape[:3]) * columns * steps + self.layout_cost(src, dst)

    def layout_cost(self, src: View, dst: View) -> float:
        """Of moving the channels last and back."""
        return (
            WORK_PER_ELEMENT * (math.prod(src.shape) + math.prod(dst.shape)) * (src.layout != DataLayout.NHWC)
        )
