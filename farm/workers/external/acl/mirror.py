"""The farm's guarded buffers, copied whole to where ACL can reach them."""

import math
from collections.abc import Callable, Collection, Mapping

import numpy as np

from property_tests.case import TensorSpec
from property_tests.target import StrayWriteError

POISON = 0xFF  # bytes of it are NaN in every float type
PAGE = 4096  # tensors start on one, which suits OpenCL's sub-buffers and images


def elements(memory: np.ndarray, spec: TensorSpec, dtype: np.dtype) -> np.ndarray:
    """The tensor that starts, with its padding, at the first byte of `memory`."""
    top, right, bottom, left = spec.padding
    padded = np.ndarray(spec.padded_shape, dtype, memory)
    return padded[..., top : padded.shape[-2] - bottom, left : padded.shape[-1] - right].reshape(spec.shape)


class Mirror:
    """Each tensor's buffer travels whole, so the farm sees any stray write to its guards and padding.

    Only the elements travel where ACL has asked for padding, which is then ACL's to write.
    """

    def __init__(
        self,
        arrays: Mapping[str, np.ndarray],
        specs: Mapping[str, TensorSpec],
        padded_by_acl: Collection[str],
        allocate: Callable[[int], np.ndarray],
    ) -> None:
        self.offsets: dict[str, int] = {}
        extents, self.size = {}, 0
        for name, spec in specs.items():
            array = arrays[name]
            before = None if name in padded_by_acl else _bytes_before(array, spec)
            length = math.prod(spec.padded_shape) * array.itemsize if before is None else _owner(array).nbytes
            self.offsets[name] = _round_up(self.size + PAGE + (before or 0))
            start = self.offsets[name] - (before or 0)
            extents[name], self.size = (start, start + length, before is not None), start + length + PAGE
        memory = allocate(self.size)
        memory.fill(POISON)
        self._copies, self._guards = [], []
        for name, (start, end, whole) in extents.items():
            array, block = arrays[name], memory[start:end]
            self._copies.append(
                (_owner(array).reshape(-1).view(np.uint8), block)
                if whole
                else (array, elements(block, specs[name], array.dtype))
            )
            self._guards += [
                (f"before {name}", memory[start - PAGE : start]),
                (f"after {name}", memory[end : end + PAGE]),
            ]

    def push(self) -> None:
        for array, copy in self._copies:
            copy[...] = array

    def pull(self) -> None:
        for array, copy in self._copies:
            if array.flags.writeable:
                array[...] = copy
        for place, guard in self._guards:
            if guard.min() != POISON:
                raise StrayWriteError(f"the guard {place} was overwritten")


def _owner(array: np.ndarray) -> np.ndarray:
    return array.base if isinstance(array.base, np.ndarray) else array


def _bytes_before(array: np.ndarray, spec: TensorSpec) -> int | None:
    """How far into its buffer the tensor's padding starts, or None if ACL would lay it out otherwise."""
    owner = _owner(array)
    top, _, _, left = spec.padding
    before = array.ctypes.data - owner.ctypes.data - (top * spec.padded_shape[-1] + left) * array.itemsize
    fits = 0 <= before <= owner.nbytes - math.prod(spec.padded_shape) * array.itemsize
    if not (fits and owner.flags.c_contiguous):
        return None
    wanted = elements(owner.reshape(-1).view(np.uint8)[before:], spec, array.dtype)
    same = all(n == 1 or a == b for n, a, b in zip(spec.shape, array.strides, wanted.strides, strict=True))
    return before if same else None


def _round_up(size: int) -> int:
    return -(-size // PAGE) * PAGE
