"""What element-wise operators share: broadcasting, and one formula that applies a function of numbers."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar

from acl_ops.definition import Definition
from acl_ops.device import Device
from acl_ops.formula import Array, Index, Value, specialised
from acl_ops.plan import Plan
from acl_ops.rules import invalid, require_choice, require_dtype
from acl_ops.tensor_info import ASYMMETRIC, FLOATS, DataLayout, DataType, Shape, TensorInfo, with_rank
from acl_ops.view import View

Function = Callable[..., Value]

REALS = (*FLOATS, *ASYMMETRIC, DataType.QSYMM16)
INTEGERS = (DataType.U8, DataType.S8, DataType.U16, DataType.S16, DataType.S32)  # that a `Value` holds
ALL_INTEGERS = (*INTEGERS, DataType.U32)
ANY = tuple(dtype for dtype in DataType if dtype != DataType.QSYMM8_PER_CHANNEL)


def apply(plan: Plan, function: Function, *operands_and_dst: Any) -> None:
    """dst = function(*operands), in which a view stands for its element. Each function is compiled apart."""
    is_narrow = all(view.dtype.size <= 2 for view in operands_and_dst if type(view) is View)
    is_light = is_narrow and operands_and_dst[-1].dtype in INTEGERS
    plan.map(narrow_pointwise if is_light else pointwise, *operands_and_dst, of=function)


def pointwise(at: Index, *operands_and_dst: Any, of: Function) -> None:
    *operands, dst = operands_and_dst
    dst[at] = of(*[operand[at] if isinstance(operand, Array) else operand for operand in operands])


@specialised(4)
def narrow_pointwise(at: Index, *operands_and_dst: Any, of: Function) -> None:
    """With so few bytes to an element, the loop's own cost would dominate."""
    pointwise(at, *operands_and_dst, of=of)


def broadcast_shape(**tensors: TensorInfo) -> Shape:
    shape: Shape = ()
    for name, tensor in tensors.items():
        rank = max(len(shape), len(tensor.shape))
        axes = list(zip(with_rank(shape, rank), with_rank(tensor.shape, rank), strict=True))
        if any(m != n and 1 not in (m, n) for m, n in axes):
            invalid(f"{name}: shape {tensor.shape} does not broadcast with {shape}")
        shape = tuple(map(max, axes))
    return shape


def along(vector: View, axis: int) -> View:
    """So that it broadcasts along this axis, counted from the end."""
    vector, ones = vector.with_rank(1), -1 - axis
    return vector.restrided(vector.shape + (1,) * ones, vector.strides + (0,) * ones)


class Elementwise(Definition, abstract=True):
    """Its inputs have one type and broadcast. By default dst = function(*inputs)."""

    inputs: ClassVar[tuple[str, ...]] = ("src",)
    layouts = tuple(DataLayout)
    function: ClassVar[Function]

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        named = dict(zip(self.inputs, inputs, strict=True))
        require_dtype(inputs[0].dtype, **named)
        return inputs[0].like(broadcast_shape(**named))

    def compose(self, plan: Plan, *views: View) -> None:
        apply(plan, type(self).function, *views)


class Binary(Elementwise, abstract=True):
    inputs: ClassVar[tuple[str, ...]] = ("src0", "src1")


class DescribedByDst(Definition, abstract=True):
    """The parameters `dtype` and `shape` may be left out if `dst` is given, as in ACL."""

    layouts = tuple(DataLayout)

    def plan(self, device: Device, given: Mapping[str, TensorInfo]) -> tuple[Plan, dict[str, TensorInfo]]:
        own: Any = self
        names = {field.name for field in fields(own)} & {"dtype", "shape"} if "dst" in given else set()
        filled = {name: getattr(given["dst"], name) for name in names if getattr(self, name) is None}
        return Definition.plan(replace(own, **filled), device, given)


def output_type(dtype: str | None, allowed: tuple[DataType, ...]) -> DataType:
    """The first is the default."""
    require_choice("dtype", name := allowed[0] if dtype is None else dtype, allowed)
    return DataType(name)
