"""Neural-network operators in the model of the Arm Compute Library, for the CPU, OpenCL and OpenGL ES."""

from acl_ops import cl, cpu, gles
from acl_ops.activation import ACTIVATIONS, ActivationInfo
from acl_ops.definition import OPERATORS
from acl_ops.device import BACKENDS, Device, DeviceNotFoundError, find_devices, open_device
from acl_ops.memory import Lifetime, MemoryInfo, MemoryManager
from acl_ops.operators.convolution import Conv2dInfo, PadStrideInfo, Rounding
from acl_ops.stateless import TensorPack
from acl_ops.status import ConfigurationError, ErrorCode, Status
from acl_ops.tensor import HostTensor, Tensor
from acl_ops.tensor_info import DataLayout, DataType, QuantizationInfo, TensorInfo

__all__ = [
    "ACTIVATIONS",
    "BACKENDS",
    "OPERATORS",
    "ActivationInfo",
    "ConfigurationError",
    "Conv2dInfo",
    "DataLayout",
    "DataType",
    "Device",
    "DeviceNotFoundError",
    "ErrorCode",
    "HostTensor",
    "Lifetime",
    "MemoryInfo",
    "MemoryManager",
    "PadStrideInfo",
    "QuantizationInfo",
    "Rounding",
    "Status",
    "Tensor",
    "TensorInfo",
    "TensorPack",
    "cl",
    "cpu",
    "find_devices",
    "gles",
    "open_device",
]
