"""Comparisons, truth values and bits."""

import operator
from dataclasses import dataclass

from acl_ops.formula import Value, select
from acl_ops.plan import Plan
from acl_ops.pointwise import ALL_INTEGERS, INTEGERS, REALS, Binary, Elementwise, apply, broadcast_shape
from acl_ops.rules import require_choice, require_dtype, unsupported
from acl_ops.tensor_info import DataType, TensorInfo
from acl_ops.view import View

TRUE = 255
COMPARISONS = {  # the result if src0 is less, equal, greater, or if either is NaN
    "equal": (0, TRUE, 0, 0),
    "not_equal": (TRUE, 0, TRUE, TRUE),
    "greater": (0, 0, TRUE, 0),
    "greater_equal": (0, TRUE, TRUE, 0),
    "less": (TRUE, 0, 0, 0),
    "less_equal": (TRUE, TRUE, 0, 0),
}


@dataclass(frozen=True)
class Comparison(Binary):
    """dst = 255 where the comparison of src0 with src1 holds, and elsewhere 0"""

    operation: str = "equal"

    dtypes = (*REALS, *INTEGERS)

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        require_choice("operation", self.operation, COMPARISONS)
        return TensorInfo(super().infer(*inputs).shape, DataType.U8, inputs[0].layout)

    def compose(self, plan: Plan, *views: View) -> None:
        apply(plan, _compare, COMPARISONS[self.operation], *views)


def _compare(results: tuple[Value, ...], a: Value, b: Value) -> Value:
    less, equal, greater, unordered = results
    return select(a < b, less, select(a > b, greater, select(a == b, equal, unordered)))


@dataclass(frozen=True)
class Logical(Binary, abstract=True):
    dtypes = (DataType.U8,)


class LogicalAnd(Logical):
    """dst = 1 where neither src0 nor src1 is 0, and elsewhere 0"""

    function = staticmethod(lambda a, b: (a != 0) & (b != 0))


class LogicalOr(Logical):
    """dst = 0 where src0 and src1 are 0, and elsewhere 1"""

    function = staticmethod(lambda a, b: (a | b) != 0)


class LogicalNot(Logical):
    """dst = 1 where src is 0, and elsewhere 0"""

    inputs, function = ("src",), lambda a: a == 0


@dataclass(frozen=True)
class Bitwise(Binary, abstract=True):
    dtypes = ALL_INTEGERS

    def compose(self, plan: Plan, *views: View) -> None:
        super().compose(plan, *[view.as_bits() for view in views])


class BitwiseAnd(Bitwise):
    """dst = the bits that are set in both src0 and src1"""

    function = operator.and_


class BitwiseOr(Bitwise):
    """dst = the bits that are set in src0 or src1"""

    function = operator.or_


class BitwiseXor(Bitwise):
    """dst = the bits in which src0 and src1 differ"""

    function = operator.xor


class BitwiseNot(Bitwise):
    """dst = the bits that are clear in src"""

    inputs, function = ("src",), operator.invert


@dataclass(frozen=True)
class Select(Elementwise):
    """dst = src1 where the condition is 0, and elsewhere src0. They may have any type."""

    inputs = ("condition", "src0", "src1")
    dtypes, function = (DataType.U8,), lambda condition, a, b: select(condition != 0, a, b)

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        condition, src0, src1 = inputs
        require_dtype(DataType.U8, condition=condition)
        require_dtype(src0.dtype, src1=src1)
        return src0.like(broadcast_shape(src0=src0, src1=src1, condition=condition))

    def compose(self, plan: Plan, *views: View) -> None:
        if len({view.quantization for view in views[1:]}) == 1:
            views = tuple([view.as_bits() for view in views])
        elif views[1].dtype == DataType.QSYMM8_PER_CHANNEL:
            unsupported("src0: scales for each channel cannot be changed")
        super().compose(plan, *views)
