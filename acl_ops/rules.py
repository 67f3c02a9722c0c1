"""The vocabulary of operators' rules. A broken rule raises, and `validate()` turns that into a `Status`."""

import math
from collections.abc import Collection, Sequence
from typing import NoReturn

from acl_ops.status import ConfigurationError, Status
from acl_ops.tensor_info import ASYMMETRIC, DataLayout, DataType, Shape, TensorInfo, significant, with_rank

SMALLEST_SCALE = 2.0**-60


def invalid(why: str) -> NoReturn:
    raise ConfigurationError(Status.invalid(why))


def unsupported(why: str) -> NoReturn:
    raise ConfigurationError(Status.unsupported(why))


def require(holds: bool, why: str) -> None:
    if not holds:
        invalid(why)


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in tuple(choices):
        invalid(f"{name}: {value!r} is not one of {', '.join(choices)}")


def require_at_least(name: str, values: Shape, count: int, least: int) -> None:
    if len(values) != count or min(values) < least:
        invalid(f"{name}: needs {count} of {least} or more, got {list(values)}")


def require_axis(name: str, axis: int, rank: int) -> int:
    """Gives it counted from the front."""
    if not -rank <= axis < rank:
        invalid(f"{name}: {axis} is not from {-rank} to {rank - 1}")
    return axis % rank


def require_layout(name: str, tensor: TensorInfo, layout: DataLayout) -> None:
    if tensor.layout != layout:
        invalid(f"{name}: layout is {tensor.layout}, expected {layout}")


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


def require_weighted_dtypes(
    src: TensorInfo, weights: TensorInfo, biases: TensorInfo | None, filters: int
) -> None:
    """8-bit `src` takes any 8-bit weights and S32 biases, and BF16 F32 biases. Else all have one dtype."""
    quantized = src.dtype in ASYMMETRIC
    if not (quantized and weights.dtype in (*ASYMMETRIC, DataType.QSYMM8_PER_CHANNEL)):
        require_dtype(src.dtype, weights=weights)
    require_dtype(DataType.S32 if quantized else product_dtype(src.dtype), biases=biases)
    if (count := len(weights.quantization.scales)) not in (1, filters):
        invalid(f"weights: {count} scales for {filters} filters")


def product_dtype(dtype: DataType) -> DataType:
    return DataType.F32 if dtype == DataType.BF16 else dtype


def require_quantization(name: str, tensor: TensorInfo) -> None:
    scales, offset = tensor.quantization.scales, tensor.quantization.offset
    if not scales or not all(SMALLEST_SCALE <= scale <= 1 / SMALLEST_SCALE for scale in scales):
        invalid(f"{name}: scales must be from 2^-60 to 2^60")
    if len(scales) > 1 and tensor.dtype != DataType.QSYMM8_PER_CHANNEL:
        invalid(f"{name}: {tensor.dtype} has one scale, not {len(scales)}")
    lowest, highest = (0, 0) if tensor.dtype.startswith("QSYMM") else tensor.dtype.limits
    if not lowest <= offset <= highest:
        invalid(f"{name}: the offset {offset} is not from {lowest} to {highest}")


def rows_of(name: str, tensor: TensorInfo, columns: int) -> int:
    rows, _ = dimensions(name, tensor, 2)
    require_shape(name, tensor, (rows, columns))
    return rows


def require_positive(count: int, **parameters: Sequence[float]) -> None:
    for name, numbers in parameters.items():
        holds = len(numbers) == count and all(0 < number < math.inf for number in numbers)
        require(holds, f"{name}: expected {count} above 0, got {', '.join(map(str, numbers)) or 'none'}")
