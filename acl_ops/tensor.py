"""Tensors: in a device's memory, or in the caller's numpy arrays."""

import numpy as np
from numpy.typing import ArrayLike

from acl_ops.device import Device, Region
from acl_ops.tensor_info import UNQUANTIZED, DataLayout, DataType, QuantizationInfo, TensorInfo


class Markable:
    """Any tensor can be marked, but operators mark only weights of which they hold a packed copy."""

    is_used = True

    def mark_as_unused(self) -> None:
        """Its owner may now free it, and later changes to it have no effect."""
        self.is_used = False


class Tensor(Markable):
    """Lives on one device, which is that of the first function configured with it unless given here."""

    frees = 0  # of any tensor: while it stays the same, functions need not look at theirs

    def __init__(self, info: TensorInfo, device: Device | None = None) -> None:
        self.info, self.device = info, device
        self._region: Region | None = None
        self._freed = False

    @classmethod
    def of_bytes(cls, size: int, device: Device | None = None) -> "Tensor":
        """For a workspace entry."""
        return cls(TensorInfo((size,), DataType.U8), device)

    def place(self, device: Device) -> None:
        if self.device not in (None, device):
            raise ValueError("the tensor lives on another device")
        self.device = device

    def region(self, device: Device) -> Region:
        """Its memory, which is allocated on first use."""
        self.place(device)
        if self._freed:
            raise ValueError("the tensor has been freed")
        if self._region is None:
            with device.active():
                self._region = Region(device.allocate(self.info.total_bytes))
        return self._region

    def free(self) -> None:
        self._region, self._freed = None, True
        Tensor.frees += 1

    def write(self, values: ArrayLike) -> None:
        device = self._placed()
        memory = np.zeros(self.info.total_bytes, np.uint8)
        self._elements(memory)[...] = values
        with device.active():
            device.upload(self.region(device), memory)

    def read(self) -> np.ndarray:
        """A copy of the values, once all earlier runs have finished."""
        device = self._placed()
        memory = np.empty(self.info.total_bytes, np.uint8)
        with device.active():
            device.download(self.region(device), memory)
        return self._elements(memory)

    def _placed(self) -> Device:
        if self.device is None:
            raise RuntimeError("the tensor has no device: give it one, or configure a function with it first")
        return self.device

    def _elements(self, memory: np.ndarray) -> np.ndarray:
        info, size = self.info, self.info.dtype.size
        strides = [stride * size for stride in info.strides]
        return np.ndarray(info.shape, info.dtype.storage, memory, info.offset * size, strides)


class HostTensor(Markable):
    """A numpy array with ACL's tags. The CPU works in it directly; a GPU copies it at each run."""

    def __init__(
        self,
        array: np.ndarray,
        layout: DataLayout = DataLayout.NCHW,
        dtype: DataType | None = None,
        quantization: QuantizationInfo = UNQUANTIZED,
    ) -> None:
        storage = array.dtype.newbyteorder("=")
        matching = [known for known in DataType if known.storage == storage and dtype in (None, known)]
        if not matching:
            raise TypeError(
                f"an array of {array.dtype} cannot hold {dtype or 'any of ' + ', '.join(DataType)}"
            )
        self.array = array
        self.info = TensorInfo(array.shape, matching[0], layout, quantization=quantization)

    def read(self) -> np.ndarray:
        return self.array.copy()


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def element_strides(array: np.ndarray) -> tuple[int, ...] | None:
    """None for an array that kernels cannot address: misaligned, or in the other byte order."""
    if not (array.flags.aligned and array.dtype.isnative):
        return None
    size = array.itemsize
    return tuple([stride // size for stride in array.strides])
