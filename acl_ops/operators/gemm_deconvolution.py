"""Deconvolution as one matrix product."""

import math

from acl_ops.activation import IDENTITY
from acl_ops.contraction import contract
from acl_ops.device import WORK_PER_ELEMENT
from acl_ops.fixed_point import OutputStage, output_stage
from acl_ops.formula import Array, Index, Value, Variable, loop, maximum, minimum
from acl_ops.memory import Lifetime
from acl_ops.moves import copy
from acl_ops.operators.deconvolution import LAUNCH_COST, Deconvolution, cost_of_sums
from acl_ops.plan import Plan
from acl_ops.tensor_info import (
    ASYMMETRIC,
    DataType,
    QuantizationInfo,
    ceil_div,
    round_up,
)
from acl_ops.view import View


class GEMMDeconvolutionLayer(Deconvolution):
    """Deconvolution as a GEMM that gives each pixel's patch, and col2im, which adds up the patches."""

    def _overlap(self, src: View, weights: View) -> int:
        return math.prod(map(min, src.shape[1:3], map(ceil_div, weights.shape[1:3], self.stride)))

    def cost(self, plan: Plan, src: View, weights: View, dst: View) -> float:
        if self._overlap(src, weights) > plan.device.limits.rounds:
            return math.inf
        columns = round_up(math.prod(weights.shape[:3]), plan.device.lanes)
        product = math.prod(src.shape[:3]) * columns * (src.shape[3] + 2 * WORK_PER_ELEMENT)
        return product + cost_of_sums(plan, dst, self._overlap(src, weights)) + 2 * LAUNCH_COST

    def deconvolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        filters, height, width, channels = weights.shape
        columns, is_quantized = height * width * filters, src.dtype in ASYMMETRIC
        with plan.preparing():
            matrix = plan.scratch("reshaped", (channels, columns), weights.dtype, Lifetime.PREPARE)
            copy(
                plan,
                weights.permuted(3, 1, 2, 0).as_bits(),
                matrix.split(1, height, width, filters).as_bits(),
            )
        patches = plan.scratch(
            "patches", (*src.shape[:3], columns), DataType.S32 if is_quantized else DataType.F32
        )
        contract(
            plan,
            src,
            matrix._replace(quantization=QuantizationInfo(offset=weights.zero_point)),
            None,
            patches,
        )

        patches, rounds = patches.split(3, height, width, filters), self._overlap(src, weights)
        geometry = tuple(self.stride), tuple(self.pad[::2])
        if not is_quantized:
            addend = (biases or dst).broadcast(dst.shape), biases is not None
            return plan.launch(col2im, dst.shape, patches, dst, *geometry, *addend, rounds=rounds)
        stage = output_stage(plan, src, weights, dst, 1, filters, IDENTITY)
        if biases:
            with plan.preparing():
                copy(plan, biases, stage.addends)
        plan.launch(col2im_quantized, dst.shape, patches, dst.as_integers(), *geometry, stage, rounds=rounds)


def _overlapping(at: Index, patches: Array, stride: Index, crop: Index, zero: float) -> Value:
    n, y, x, channel = at[0], at[1] + crop[0], at[2] + crop[1], at[3]

    def reaching(axis: int, position: Value) -> tuple[Value, Value]:
        first = maximum(position - patches.shape[3 + axis] + stride[axis], 0) // stride[axis]
        return first, minimum(position // stride[axis] + 1, patches.shape[1 + axis])

    total, rows, columns = Variable(zero), reaching(0, y), reaching(1, x)
    for row in loop(*rows):
        for column in loop(*columns):
            total += patches[n, row, column, y - row * stride[0], x - column * stride[1], channel]
    return total.now()


def col2im(
    at: Index, patches: Array, dst: Array, stride: Index, crop: Index, biases: Array, has_biases: Value
) -> None:
    dst[at] = _overlapping(at, patches, stride, crop, 0.0) + biases.get(at, has_biases)


def col2im_quantized(
    at: Index, patches: Array, dst: Array, stride: Index, crop: Index, stage: OutputStage
) -> None:
    dst[at] = stage(_overlapping(at, patches, stride, crop, 0), 0, at[3])
