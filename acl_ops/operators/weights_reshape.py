"""Convolution weights as the matrices that GEMM multiplies by."""

import math
import operator
from dataclasses import dataclass

from acl_ops.definition import Definition
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.rules import dimensions, require, require_dtype, require_shape
from acl_ops.tensor_info import FLOATS, DataLayout, DataType, TensorInfo
from acl_ops.view import View


@dataclass(frozen=True)
class WeightsReshape(Definition):
    """One matrix for each group, or for each set of 5-D weights. A filter is a column, ending in its bias."""

    groups: int = 1

    inputs = ("src", "biases")
    optional = ("biases",)
    dtypes = tuple(DataType)

    def __post_init__(self) -> None:
        object.__setattr__(self, "groups", operator.index(self.groups))

    def infer(self, src: TensorInfo, biases: TensorInfo | None) -> TensorInfo:
        sets, filters, *volume = dimensions("src", src, 5)
        require(self.groups >= 1, f"groups: {self.groups} is less than 1")
        if self.groups > 1:
            require(src.layout != DataLayout.NHWC, "src: NHWC weights cannot be grouped")
            require(sets == 1, "src: 5-D weights cannot be grouped")
            require(
                filters % self.groups == 0, f"src: {filters} filters do not divide into {self.groups} groups"
            )
        if biases is not None:
            require(src.dtype in FLOATS, f"biases: cannot be appended to {src.dtype} weights")
            require_dtype(src.dtype, biases=biases)
            require_shape("biases", biases, (sets, filters))
        return src.like(
            (sets * self.groups, math.prod(volume) + (biases is not None), filters // self.groups)
        )

    def compose(self, plan: Plan, src: View, biases: View | None, dst: View) -> None:
        src, dst = src.with_rank(5), dst.with_rank(3)
        sets, _, *volume = src.shape
        depth, columns = math.prod(volume), dst.shape[2]
        matrices = dst.split(0, sets, self.groups)
        filters = src.split(1, self.groups, columns).permuted(0, 1, 3, 4, 5, 2)
        copy(plan, filters.as_bits(), matrices.sliced(2, 0, depth).split(2, *volume).as_bits())
        if biases is not None:
            copy(plan, biases.with_rank(2).split(1, self.groups, 1, columns), matrices.sliced(2, depth, 1))
