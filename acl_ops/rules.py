"""The vocabulary of operators' rules. A broken rule raises, and `validate()` turns that into a `Status`."""

from typing import NoReturn

from acl_ops.status import ConfigurationError, Status
from acl_ops.tensor_info import ASYMMETRIC, DataType, Shape, TensorInfo, significant, with_rank


def invalid(why: str) -> NoReturn:
    raise ConfigurationError(Status.invalid(why))


def unsupported(why: str) -> NoReturn:
    raise ConfigurationError(Status.unsupported(why))


def require(holds: bool, why: str) -> None:
    if not holds:
        invalid(why)


def dimensions(name: str, tensor: TensorInfo, rank: int) -> Shape:
    """The tensor's shape at exactly this rank."""
    if len(significant(tensor.shape)) > rank:
        invalid(f"{name}: shape {tensor.shape} has more than {rank} dimensions")
    return with_rank(tensor.shape, rank)


def require_shape(name: str, tensor: TensorInfo | None, shape: Shape) -> None:
    if tensor is not None and significant(tensor.shape) != significant(shape):
        invalid(f"{name}: shape is {tensor.shape}, expected {shape}")


def require_dtype(dtype: DataType, **tensors: TensorInfo | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None and tensor.dtype != dtype:
            invalid(f"{name}: dtype is {tensor.dtype}, expected {dtype}")


def require_weighted_dtypes(src: TensorInfo, weights: TensorInfo, biases: TensorInfo | None) -> None:
    """All have one dtype, except that 8-bit `src` takes any 8-bit weights, and S32 biases."""
    quantized = src.dtype in ASYMMETRIC
    if not (quantized and weights.dtype in (*ASYMMETRIC, DataType.QSYMM8_PER_CHANNEL)):
        require_dtype(src.dtype, weights=weights)
    require_dtype(DataType.S32 if quantized else src.dtype, biases=biases)
