"""Operators that trade the blocks of an image for channels or for a batch."""

from dataclasses import dataclass

from acl_ops.borders import middle, pad
from acl_ops.movement import Movement
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.rules import dimensions, require
from acl_ops.tensor_info import DataLayout, Shape, TensorInfo
from acl_ops.view import View


class OfImages(Movement, abstract=True):
    layouts = (DataLayout.NCHW, DataLayout.NHWC)

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        require(
            given.layout == expected.layout, f"{name}: layout is {given.layout}, expected {expected.layout}"
        )
        super().check_output(name, given, expected)


def _nhwc(src: TensorInfo) -> Shape:
    n, a, b, c = dimensions("src", src, 4)
    return (n, a, b, c) if src.layout == DataLayout.NHWC else (n, b, c, a)


def _image(src: TensorInfo, n: int, height: int, width: int, channels: int) -> TensorInfo:
    is_nhwc = src.layout == DataLayout.NHWC
    return src.like((n, height, width, channels) if is_nhwc else (n, channels, height, width))


def _divided(what: str, extent: int, divisor: int) -> int:
    require(extent % divisor == 0, f"src: the {what} of {extent} is no multiple of {divisor}")
    return extent // divisor


def _positive(name: str, value: int) -> int:
    require(value >= 1, f"{name}: {value} is less than 1")
    return value


def _require_blocks(block: Shape, name: str, margins: Shape) -> None:
    require(len(block) == 2 and min(block) >= 1, f"block_shape: {block} is not two positive numbers")
    require(len(margins) == 4 and min(margins) >= 0, f"{name}: {margins} is not four widths")


def _space(image: View, y: int, x: int) -> View:
    """(N, H, W, C) as (N, H / y, y, W / x, x, C)"""
    return image.split(2, image.shape[2] // x, x).split(1, image.shape[1] // y, y)


def _depth(image: View, block: int) -> View:
    """(N, H, W, block · block · C) as (N, H, block, W, block, C)"""
    return image.split(3, block, block, image.shape[3] // block**2).permuted(0, 1, 3, 2, 4, 5)


def _batch(image: View, y: int, x: int) -> View:
    """(y · x · N, H, W, C) as (N, H, y, W, x, C)"""
    return image.split(0, y, x, image.shape[0] // (y * x)).permuted(2, 3, 0, 4, 1, 5)


def _with_margins(plan: Plan, image: View, margins: Shape) -> tuple[View, list[Shape]]:
    """Workspace for a larger image, as (N, H, W, C), and the widths of its margins."""
    n, height, width, channels = image.channels_last().shape
    model = TensorInfo((), layout=image.layout)
    shape = _image(model, n, height + sum(margins[:2]), width + sum(margins[2:]), channels).shape
    whole = plan.scratch_like("whole", shape, image)._replace(layout=image.layout)
    return whole.channels_last(), [(0, 0), margins[:2], margins[2:], (0, 0)]


@dataclass(frozen=True)
class DepthToSpaceLayer(OfImages):
    """Spreads channels over square blocks of pixels."""

    block_shape: int = 2

    def infer(self, src: TensorInfo) -> TensorInfo:
        (n, height, width, channels), block = _nhwc(src), _positive("block_shape", self.block_shape)
        return _image(src, n, height * block, width * block, _divided("depth", channels, block**2))

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        block = self.block_shape
        copy(plan, _depth(src.channels_last(), block), _space(dst.channels_last(), block, block))


@dataclass(frozen=True)
class SpaceToDepthLayer(OfImages):
    """Gathers square blocks of pixels into channels."""

    block_shape: int = 2

    def infer(self, src: TensorInfo) -> TensorInfo:
        (n, height, width, channels), block = _nhwc(src), _positive("block_shape", self.block_shape)
        height, width = _divided("height", height, block), _divided("width", width, block)
        return _image(src, n, height, width, channels * block**2)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        block = self.block_shape
        copy(plan, _space(src.channels_last(), block, block), _depth(dst.channels_last(), block))


@dataclass(frozen=True)
class ReorgLayer(OfImages):
    """`SpaceToDepthLayer` under YOLO's name."""

    stride: int = 2

    def infer(self, src: TensorInfo) -> TensorInfo:
        return SpaceToDepthLayer(_positive("stride", self.stride)).infer(src)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        SpaceToDepthLayer(self.stride).compose(plan, src, dst)


@dataclass(frozen=True)
class BatchToSpaceLayer(OfImages):
    """Spreads a batch over blocks of pixels, and crops the result."""

    block_shape: Shape = (2, 2)
    crop: Shape = (0, 0, 0, 0)

    def infer(self, src: TensorInfo) -> TensorInfo:
        _require_blocks(self.block_shape, "crop", self.crop)
        (n, height, width, channels), (y, x) = _nhwc(src), self.block_shape
        height, width = height * y - sum(self.crop[:2]), width * x - sum(self.crop[2:])
        require(min(height, width) > 0, f"crop: {self.crop} leaves nothing")
        return _image(src, _divided("batch", n, y * x), height, width, channels)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        whole, margins = _with_margins(plan, dst, self.crop) if any(self.crop) else (dst.channels_last(), [])
        copy(plan, _batch(src.channels_last(), *self.block_shape), _space(whole, *self.block_shape))
        if margins:
            copy(plan, middle(whole, margins), dst.channels_last())


@dataclass(frozen=True)
class SpaceToBatchLayer(OfImages):
    """Pads an image with zeros, and gathers blocks of pixels into the batch."""

    block_shape: Shape = (2, 2)
    pad: Shape = (0, 0, 0, 0)

    def infer(self, src: TensorInfo) -> TensorInfo:
        _require_blocks(self.block_shape, "pad", self.pad)
        (n, height, width, channels), (y, x) = _nhwc(src), self.block_shape
        height = _divided("padded height", height + sum(self.pad[:2]), y)
        width = _divided("padded width", width + sum(self.pad[2:]), x)
        return _image(src, n * y * x, height, width, channels)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        whole, margins = _with_margins(plan, src, self.pad) if any(self.pad) else (src.channels_last(), [])
        if margins:
            pad(plan, src.channels_last(), whole, margins)
        copy(plan, _space(whole, *self.block_shape), _batch(dst.channels_last(), *self.block_shape))


@dataclass(frozen=True)
class ChannelShuffleLayer(OfImages):
    """Takes one channel from each group in turn."""

    groups: int = 2

    def infer(self, src: TensorInfo) -> TensorInfo:
        _divided("depth", _nhwc(src)[3], _positive("groups", self.groups))
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        src, dst = src.channels_last(), dst.channels_last()
        size = src.shape[3] // self.groups
        copy(plan, src.split(3, self.groups, size).permuted(0, 1, 2, 4, 3), dst.split(3, size, self.groups))
