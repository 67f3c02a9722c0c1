"""Element-wise operators that take a coefficient for each channel."""

import operator
from dataclasses import dataclass

from acl_ops.activation import IDENTITY, ActivationInfo
from acl_ops.definition import Definition
from acl_ops.formula import Value
from acl_ops.image import channel_axis
from acl_ops.moves import copy
from acl_ops.operators.elementwise import activated
from acl_ops.plan import Plan
from acl_ops.pointwise import along, apply
from acl_ops.rules import require_dtype, require_shape
from acl_ops.tensor_info import ASYMMETRIC, FLOATS, MAX_RANK, TensorInfo, with_rank
from acl_ops.view import View


def _require_coefficients(src: TensorInfo, axis: int, **vectors: TensorInfo) -> None:
    require_dtype(src.dtype, **vectors)
    for name, vector in vectors.items():
        require_shape(name, vector, (with_rank(src.shape, MAX_RANK)[axis],))


@dataclass(frozen=True)
class AddMulAdd(Definition):
    """add_output = src0 + src1, and dst = activation((src0 + src1) · bn_mul + bn_add) along the last axis"""

    activation: ActivationInfo = IDENTITY

    inputs = ("src0", "src1", "bn_mul", "bn_add")
    outputs = ("dst", "add_output")
    dtypes = (*FLOATS, *ASYMMETRIC)

    def infer(
        self, src0: TensorInfo, src1: TensorInfo, bn_mul: TensorInfo, bn_add: TensorInfo
    ) -> dict[str, TensorInfo]:
        self.activation.check()
        require_dtype(src0.dtype, src1=src1)
        require_shape("src1", src1, src0.shape)
        _require_coefficients(src0, -1, bn_mul=bn_mul, bn_add=bn_add)
        return dict.fromkeys(self.outputs, src0.like(src0.shape))

    def compose(
        self, plan: Plan, src0: View, src1: View, bn_mul: View, bn_add: View, dst: View, add_output: View
    ) -> None:
        """Two kernels, as there are six tensors. A quantized sum goes on unrounded."""
        total = add_output if dst.dtype in FLOATS else plan.scratch("total", dst.shape)
        apply(plan, operator.add, src0, src1, total)
        if total is not add_output:
            copy(plan, total, add_output)
        activated(plan, self.activation, _multiply_add, total, bn_mul, bn_add, dst)


def _multiply_add(x: Value, factor: Value, addend: Value) -> Value:
    return x * factor + addend


@dataclass(frozen=True)
class NormalizePlanarYUVLayer(Definition):
    """dst = (src - mean) / std, along the channels"""

    inputs = ("src", "mean", "std")
    dtypes = (*FLOATS, *ASYMMETRIC)

    def infer(self, src: TensorInfo, mean: TensorInfo, std: TensorInfo) -> TensorInfo:
        _require_coefficients(src, channel_axis(src.layout), mean=mean, std=std)
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, mean: View, std: View, dst: View) -> None:
        axis = channel_axis(src.layout)
        apply(plan, _standardised, src, along(mean, axis), along(std, axis), dst)


def _standardised(x: Value, mean: Value, std: Value) -> Value:
    return (x - mean) / std
