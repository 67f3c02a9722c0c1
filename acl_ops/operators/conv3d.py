"""3-D convolution, as a 2-D one over planes that hold the kernel's depth in their channels."""

from dataclasses import dataclass

from acl_ops.activation import IDENTITY, ActivationInfo
from acl_ops.contraction import contract
from acl_ops.definition import Definition
from acl_ops.device import MAX_INDEX
from acl_ops.kernels import Window
from acl_ops.memory import Lifetime
from acl_ops.moves import Bound, copy, copy_within
from acl_ops.plan import Plan
from acl_ops.rules import (
    dimensions,
    require,
    require_at_least,
    require_layout,
    require_shape,
    require_weighted_dtypes,
    unsupported,
)
from acl_ops.tensor_info import ASYMMETRIC, FLOATS, DataLayout, TensorInfo, ceil_div
from acl_ops.view import View


@dataclass(frozen=True)
class Conv3D(Definition):
    """Convolution of NDHWC volumes with DHWIO weights."""

    stride: tuple[int, int, int] = (1, 1, 1)  # z, y, x
    pad: tuple[int, int, int, int, int, int] = (0, 0, 0, 0, 0, 0)  # front, back, top, bottom, left, right
    dilation: tuple[int, int, int] = (1, 1, 1)
    rounding: str = "floor"
    activation: ActivationInfo = IDENTITY

    inputs = ("src", "weights", "biases")
    optional = ("biases",)
    dtypes = (*FLOATS, *ASYMMETRIC)
    layouts = (DataLayout.NDHWC,)

    def infer(self, src: TensorInfo, weights: TensorInfo, biases: TensorInfo | None) -> TensorInfo:
        require_at_least("stride", self.stride, 3, 1)
        require_at_least("pad", self.pad, 6, 0)
        require_at_least("dilation", self.dilation, 3, 1)
        require(self.rounding in ("floor", "ceil"), f"rounding: {self.rounding!r} is neither floor nor ceil")
        self.activation.check()
        batch, *volume, channels = dimensions("src", src, 5)
        *kernel, depth, filters = dimensions("weights", weights, 5)
        require(depth == channels, f"weights: {depth} channels do not match the {channels} of src")
        require_weighted_dtypes(src, weights, biases, filters)
        require_shape("biases", biases, (filters,))
        return src.like((batch, *map(self._output_extent, range(3), volume, kernel), filters))

    def _output_extent(self, axis: int, extent: int, kernel: int) -> int:
        padded, span = extent + sum(self.pad[2 * axis :][:2]), self.dilation[axis] * (kernel - 1) + 1
        require(
            span <= padded, f"weights: the kernel spans {span} in {'zyx'[axis]}, the padded input {padded}"
        )
        room, stride = padded - span, self.stride[axis]
        return 1 + (ceil_div(room, stride) if self.rounding == "ceil" else room // stride)

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        require_layout(name, given, expected.layout)
        super().check_output(name, given, expected)

    def compose(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        src, weights, dst = src.with_rank(5), weights.with_rank(5), dst.with_rank(5)
        if max(src.shape[1:4]) + sum(self.pad) + max(self.stride) + max(self.dilation) > MAX_INDEX:
            unsupported("src: padding, stride and dilation reach beyond 32-bit indices")
        depth, height, width, channels, filters = weights.shape
        with plan.preparing():
            shape = (1, height, width, depth * channels, filters)
            matrices = plan.scratch("reshaped", shape, weights.dtype, Lifetime.PREPARE)
            matrices = matrices._replace(quantization=weights.quantization)
            copy(plan, weights.permuted(1, 2, 0, 3, 4), matrices.split(3, depth, channels))
        window = Window(height, width, *self.stride[1:], *self.pad[2::2], *self.dilation[1:])
        batch, planes, *plane = dst.shape
        are_evenly_spaced = batch == 1 or dst.strides[0] == planes * dst.strides[1]
        result = dst if are_evenly_spaced else plan.scratch_like("product", dst.shape, dst)
        outputs = result.restrided((batch * planes, *plane), result.strides[1:])
        slabs = self._slabs(plan, src, planes, depth)
        contract(plan, slabs, matrices, biases, outputs, window, activation=self.activation)
        if result is not dst:
            copy(plan, result, dst)

    def _slabs(self, plan: Plan, src: View, planes: int, depth: int) -> View:
        """(N · output planes, H, W, kernel depth · C)"""
        batch, extent, height, width, channels = src.shape
        volume_step, plane_step, *pixel_steps, channel_step = src.strides
        stride, dilation, front = self.stride[0], self.dilation[0], self.pad[0]
        taps = src.restrided(
            (batch, planes, height, width, depth, channels),
            (volume_step, plane_step * stride, *pixel_steps, plane_step * dilation, channel_step),
            shift=-front * plane_step,
        )
        slabs = plan.scratch_like("slabs", (batch * planes, height, width, depth * channels), src)
        inside = Bound(-front, (0, stride, 0, 0, dilation, 0), extent)
        copy_within(plan, taps, slabs.split(3, depth, channels).split(0, batch, planes), (inside,))
        return slabs
