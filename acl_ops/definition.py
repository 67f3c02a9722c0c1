"""The one definition of an operator."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self, TypeVar

from acl_ops.activation import ActivationInfo
from acl_ops.device import BACKENDS, MAX_INDEX, Device
from acl_ops.plan import Plan
from acl_ops.registry import Registry
from acl_ops.rules import dimensions, invalid, require_dtype, require_quantization, require_shape, unsupported
from acl_ops.tensor_info import FLOATS, MAX_RANK, QUANTIZED, DataLayout, DataType, TensorInfo
from acl_ops.view import View

OPERATORS = Registry()
T = TypeVar("T")


def member(name: str, position: int) -> str:
    """The tensors of the list `src` are src, src1, src2 and so on."""
    return f"{name}{position or ''}"


def named_members(name: str, tensors: Iterable[T]) -> dict[str, T]:
    return {member(name, position): tensor for position, tensor in enumerate(tensors)}


class Definition(ABC):
    """Subclass this as a frozen dataclass whose fields are the operator's parameters.

    `infer` and `compose` take the tensors in the order of `inputs` and `outputs`, with None for one that is
    absent.
    """

    inputs: ClassVar[tuple[str, ...]]
    outputs: ClassVar[tuple[str, ...]] = ("dst",)
    optional: ClassVar[tuple[str, ...]] = ()
    state: ClassVar[tuple[str, ...]] = ()  # inputs that a run updates
    lists: ClassVar[tuple[str, ...]] = ()  # inputs and outputs that are lists of tensors

    # What is supported. The dtype and the layout are those of the first tensor.
    backends: ClassVar[tuple[str, ...]] = BACKENDS
    dtypes: ClassVar[tuple[DataType, ...]] = FLOATS
    layouts: ClassVar[tuple[DataLayout, ...]] = (DataLayout.NCHW, DataLayout.NHWC)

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
    def infer(self, *inputs: Any, **named: Any) -> TensorInfo | dict[str, TensorInfo]:
        """Apply the rules to the inputs' `TensorInfo`s, and give that of `dst`, or of each output by name."""

    @abstractmethod
    def compose(self, *plan_inputs_and_outputs: Any, **named: Any) -> None:
        """Add kernels to a `Plan`, given `View`s of the inputs and outputs."""

    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        """A quantized output may have any scale and offset."""
        require_dtype(expected.dtype, **{name: given})
        require_shape(name, given, expected.shape)

    def plan(self, device: Device, given: Mapping[str, TensorInfo]) -> tuple[Plan, dict[str, TensorInfo]]:
        """The plan, and all tensors, outputs included. Raises `ConfigurationError`, invalid first."""
        tensors = self._well_formed(given)
        self._check_support(device, tensors)
        plan = Plan(device, method=type(self).__name__)
        views = {
            name: View(name, t.dtype, t.shape, t.strides, t.offset, t.layout, t.quantization)
            for name, t in tensors.items()
        }
        self.compose(plan, *self._pick((*self.inputs, *self.outputs), views))
        for entry in plan.workspace:
            _check_size(f"workspace {entry.slot}", entry.size, entry.element_size, device)
        return plan, tensors

    def names(self, roles: Iterable[str], tensors: Mapping[str, object]) -> list[str]:
        """Of the tensors that are present, with lists spelt out."""
        names: list[str] = []
        for role in roles:
            members = (member(role, n) for n in (itertools.count() if role in self.lists else (0,)))
            names += itertools.takewhile(tensors.__contains__, members)
        return names

    def results(self, tensors: Mapping[str, T]) -> Any:
        """What `configure` returns."""
        outputs = [output for output in self._pick(self.outputs, tensors) if output is not None]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _pick(self, roles: Iterable[str], tensors: Mapping[str, T]) -> list[Any]:
        return [
            [tensors[name] for name in self.names([role], tensors)]
            if role in self.lists
            else tensors.get(role)
            for role in roles
        ]

    def _well_formed(self, given: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        for name in self.inputs:
            if name not in given and name not in self.optional:
                invalid(f"{name}: missing")
        for name, tensor in given.items():
            if min(dimensions(name, tensor, MAX_RANK)) < 1:
                invalid(f"{name}: shape {tensor.shape} is empty")
            if min(tensor.padding) < 0:
                invalid(f"{name}: memory padding {tensor.padding} is negative")
            if tensor.dtype in QUANTIZED:
                require_quantization(name, tensor)
        inferred = self.infer(*self._pick(self.inputs, given))
        outputs = inferred if isinstance(inferred, dict) else {"dst": inferred}
        inputs = self.names(self.inputs, given)
        for name, tensor in given.items():
            if name in outputs:
                self.check_output(name, tensor, outputs[name])
            elif name not in inputs:
                invalid(f"{name}: {type(self).__name__} has no such tensor")
        return {**outputs, **given}

    def _check_support(self, device: Device, tensors: Mapping[str, TensorInfo]) -> None:
        if device.backend not in self.backends:
            unsupported(f"{type(self).__name__} runs on {', '.join(self.backends)} only")
        name = (*self.inputs, "dst")[0]
        if tensors[name].dtype not in self.dtypes:
            unsupported(f"{name}: dtype {tensors[name].dtype} is not one of {', '.join(self.dtypes)}")
        if tensors[name].layout not in self.layouts:
            unsupported(f"{name}: layout {tensors[name].layout} is not {' or '.join(self.layouts)}")
        for name, tensor in tensors.items():
            _check_size(name, tensor.total_bytes, tensor.dtype.size, device)


def _check_size(name: str, size: int, element_size: int, device: Device) -> None:
    if size // element_size > MAX_INDEX:
        unsupported(f"{name}: {size // element_size} elements are too many for 32-bit indices")
    if size > device.limits.buffer_bytes:
        unsupported(f"{name}: {size} bytes do not fit the device's buffers of {device.limits.buffer_bytes}")
