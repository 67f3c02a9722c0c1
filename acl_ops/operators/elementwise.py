"""Operators that work element by element."""

from dataclasses import dataclass

from acl_ops.activation import IDENTITY, ActivationInfo, activate
from acl_ops.definition import Definition
from acl_ops.formula import Array, Index
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.rules import invalid, require_dtype
from acl_ops.tensor_info import TensorInfo, with_rank
from acl_ops.view import View


@dataclass(frozen=True)
class Copy(Definition):
    """dst = src"""

    inputs = ("src",)

    def infer(self, src: TensorInfo) -> TensorInfo:
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        copy(plan, src, dst)


@dataclass(frozen=True)
class ActivationLayer(Definition):
    """dst = activation(src)"""

    activation: ActivationInfo = IDENTITY

    inputs = ("src",)

    def infer(self, src: TensorInfo) -> TensorInfo:
        self.activation.check()
        return src.like(src.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        plan.map(activate, src, dst, self.activation.resolved())


@dataclass(frozen=True)
class ArithmeticAddition(Definition):
    """dst = src0 + src1, broadcast as in numpy"""

    inputs = ("src0", "src1")

    def infer(self, src0: TensorInfo, src1: TensorInfo) -> TensorInfo:
        require_dtype(src0.dtype, src1=src1)
        rank = max(len(src0.shape), len(src1.shape))
        axes = list(zip(with_rank(src0.shape, rank), with_rank(src1.shape, rank), strict=True))
        if any(m != n and 1 not in (m, n) for m, n in axes):
            invalid(f"src1: shape {src1.shape} does not broadcast with {src0.shape}")
        return src0.like(tuple(map(max, axes)))

    def compose(self, plan: Plan, src0: View, src1: View, dst: View) -> None:
        plan.map(add, src0, src1, dst)


def add(at: Index, a: Array, b: Array, dst: Array) -> None:
    dst[at] = a[at] + b[at]
