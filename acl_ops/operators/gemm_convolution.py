"""Convolutions that are one contraction: straight from the image, or from its im2col matrix."""

import math
from typing import ClassVar

from acl_ops.contraction import POINTWISE
from acl_ops.device import WORK_PER_ELEMENT, Device
from acl_ops.kernels import Window
from acl_ops.memory import Lifetime
from acl_ops.moves import Bound, copy_within
from acl_ops.operators.convolution import Convolution
from acl_ops.operators.weights_reshape import WeightsReshape
from acl_ops.plan import Plan
from acl_ops.tensor_info import DataLayout, DataType, Shape
from acl_ops.view import View


class InPlaceConvolution(Convolution, abstract=True):
    """Multiplies straight from the image, with no im2col buffer, and fuses the bias and the activation."""

    layouts = (DataLayout.NHWC,)
    supports_groups = supports_dilation = False
    indirect: ClassVar[bool] = False

    def cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        forgoes_local_memory = self.indirect and device.limits.units_with_local_memory
        return self.tile_cost(device, src, weights, dst) * (3 if forgoes_local_memory else 1)

    def convolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        self.contract_image(plan, src, weights, biases, dst, self.indirect)


class GEMMConv2d(InPlaceConvolution):
    """Convolution as a GEMM whose tiles work out the address of each tap."""

    backends = ("cpu",)
    dtypes = (*Convolution.dtypes, DataType.BF16)


class IndirectConvolutionLayer(InPlaceConvolution):
    """Convolution as a GEMM whose tiles look up each tap in an indirection buffer, built in prepare."""

    backends = ("cl",)
    indirect = True


class GEMMConvolutionLayer(Convolution):
    """Convolution as weights reshape, im2col, GEMM with the activation, and col2im."""

    def cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        terms, groups = math.prod(weights.shape[1:]), self.info.groups
        as_matrix = weights.restrided((weights.shape[0], 1, 1, terms), weights.strides)
        im2col = math.prod(dst.shape[:3]) * terms * groups * WORK_PER_ELEMENT
        return self.tile_cost(device, src, as_matrix, dst) + im2col

    def convolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        window, groups = self.window(src, weights), self.info.groups
        # A patch runs (y, x, channel), or (channel, y, x) so that each group is one stretch of it.
        patch_axes = (1, 2, 0) if groups == 1 else (0, 1, 2)
        filters = weights.permuted(0, *[(3, 1, 2)[axis] for axis in patch_axes])
        shape = (groups, math.prod(weights.shape[1:]), weights.shape[0] // groups)
        with plan.preparing():
            matrices = plan.scratch("reshaped", shape, weights.dtype, Lifetime.PREPARE)
            WeightsReshape(groups).compose(plan, filters, None, matrices)
        is_own_im2col = window == POINTWISE and src.shape[:3] == dst.shape[:3]
        patches = src if is_own_im2col else _im2col(plan, src, dst, window, patch_axes)
        self.multiply(plan, patches, matrices._replace(quantization=weights.quantization), biases, dst)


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
