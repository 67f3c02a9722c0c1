"""The one definition of an operator, and the registry of them all."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from acl_ops.activation import ActivationInfo
from acl_ops.device import BACKENDS, MAX_INDEX, Device
from acl_ops.plan import Plan
from acl_ops.rules import dimensions, invalid, require_dtype, require_shape, unsupported
from acl_ops.tensor_info import FLOATS, MAX_RANK, DataLayout, DataType, TensorInfo
from acl_ops.view import View

OPERATORS: dict[str, type["Definition"]] = {}


class Definition(ABC):
    """Subclass this as a frozen dataclass whose fields are the operator's parameters.

    `infer` and `compose` take the tensors in the order of `inputs`, with None for one that is left out.
    """

    inputs: ClassVar[tuple[str, ...]]  # every operator also has the output `dst`
    optional: ClassVar[tuple[str, ...]] = ()
    state: ClassVar[tuple[str, ...]] = ()  # inputs that a run updates

    # What is supported. The dtype and the layout are those of the first input.
    backends: ClassVar[tuple[str, ...]] = BACKENDS
    dtypes: ClassVar[tuple[DataType, ...]] = FLOATS
    layouts: ClassVar[tuple[DataLayout, ...]] = tuple(DataLayout)

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            OPERATORS[cls.__name__] = cls

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        """From JSON data."""
        if "activation" in params:
            params = {**params, "activation": ActivationInfo.from_params(params["activation"])}
        return cls(**params)

    @abstractmethod
    def infer(self, *inputs: Any, **named: Any) -> TensorInfo:
        """Apply the rules to the inputs' `TensorInfo`s, and give that of `dst`."""

    @abstractmethod
    def compose(self, *plan_inputs_and_dst: Any, **named: Any) -> None:
        """Add kernels to a `Plan`, given `View`s of the inputs and of `dst`."""

    def check_dst(self, dst: TensorInfo, expected: TensorInfo) -> None:
        require_dtype(expected.dtype, dst=dst)
        require_shape("dst", dst, expected.shape)

    def plan(self, device: Device, given: Mapping[str, TensorInfo]) -> tuple[Plan, dict[str, TensorInfo]]:
        """The plan, and the tensors with `dst` filled in. Raises `ConfigurationError`, invalid first."""
        tensors = self._well_formed(given)
        self._check_support(device, tensors)
        plan = Plan(device, method=type(self).__name__)
        views = {n: View(n, t.dtype, t.shape, t.strides, t.offset, t.layout) for n, t in tensors.items()}
        self.compose(plan, *map(views.get, self.inputs), views["dst"])
        for entry in plan.workspace:
            _check_size(f"workspace {entry.slot}", entry.size, DataType.F32, device)
        return plan, tensors

    def _well_formed(self, given: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        for name in self.inputs:
            if name not in given and name not in self.optional:
                invalid(f"{name}: missing")
        for name, tensor in given.items():
            if name != "dst" and name not in self.inputs:
                invalid(f"{name}: {type(self).__name__} has no such tensor")
            if min(dimensions(name, tensor, MAX_RANK)) < 1:
                invalid(f"{name}: shape {tensor.shape} is empty")
            if min(tensor.padding) < 0:
                invalid(f"{name}: memory padding {tensor.padding} is negative")
        expected = self.infer(*map(given.get, self.inputs))
        if "dst" in given:
            self.check_dst(given["dst"], expected)
        return {"dst": expected, **given}

    def _check_support(self, device: Device, tensors: Mapping[str, TensorInfo]) -> None:
        if device.backend not in self.backends:
            unsupported(f"{type(self).__name__} runs on {', '.join(self.backends)} only")
        name = self.inputs[0]
        if tensors[name].dtype not in self.dtypes:
            unsupported(f"{name}: dtype {tensors[name].dtype} is not one of {', '.join(self.dtypes)}")
        if tensors[name].layout not in self.layouts:
            unsupported(f"{name}: layout {tensors[name].layout} is not {' or '.join(self.layouts)}")
        for name, tensor in tensors.items():
            _check_size(name, tensor.total_bytes, tensor.dtype, device)


def _check_size(name: str, size: int, dtype: DataType, device: Device) -> None:
    if size // dtype.size > MAX_INDEX:
        unsupported(f"{name}: {size // dtype.size} elements are too many for 32-bit indices")
    if size > device.limits.buffer_bytes:
        unsupported(f"{name}: {size} bytes do not fit the device's buffers of {device.limits.buffer_bytes}")
