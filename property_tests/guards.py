"""Tensors inside guard bands, so that a stray write or read shows."""

import math
from typing import Any

import numpy as np

from property_tests.case import STORAGE, TensorSpec

# By element size. As floats both are NaN.
GUARD = {4: 0x7FC6A7D5, 2: 0x7EA5, 1: 0xA5}
POISON = {4: 0x7FCDEAD1, 2: 0x7FD1, 1: 0xD1}
MIN_BAND, MAX_BAND = 256, 4096  # elements


class Guarded:
    """A tensor with guards before it, after it and in its memory padding."""

    def __init__(self, spec: TensorSpec, *, blank: bool = False) -> None:
        """`blank` puts zeros where the guards and the poison would be."""
        dtype, padded = STORAGE[spec.dtype], spec.padded_shape
        size = math.prod(padded)
        self._band = min(MAX_BAND, MIN_BAND * (1 + size // MIN_BAND))
        self._guard, self._poison = (0, 0) if blank else (GUARD[dtype.itemsize], POISON[dtype.itemsize])
        self._buffer = np.empty(size + 2 * self._band, dtype)
        self._all_bits = self._buffer.view(f"u{dtype.itemsize}")
        self._all_bits.fill(self._guard)
        self._spec = spec
        self.view = self._inside(self._buffer)
        self.bits = self._inside(self._all_bits)
        self._before = b""

    def _inside(self, buffer: np.ndarray[Any, Any]) -> np.ndarray:
        top, right, bottom, left = self._spec.padding
        padded = buffer[self._band : -self._band].reshape(self._spec.padded_shape)
        view = padded[..., top : padded.shape[-2] - bottom, left : padded.shape[-1] - right]
        return view[0] if len(self._spec.shape) == 1 else view

    def poison(self) -> None:
        self.bits[...] = self._poison

    def poisoned(self, values: np.ndarray) -> np.ndarray:
        return values.view(self.bits.dtype) == self._poison

    def remember(self) -> None:
        self._before = self._buffer.tobytes()

    def damage(self, *, writable: bool) -> tuple[str, int] | None:
        """Where it has changed since `remember`, and in how many elements."""
        now = self._all_bits
        if writable:
            now = now.copy()
            self._inside(now)[...] = self._inside(np.frombuffer(self._before, now.dtype))
        if now.tobytes() == self._before:
            return None
        changed = now != np.frombuffer(self._before, now.dtype)
        count = int(changed.sum())
        if changed[-self._band :].any():
            return "past the end of", count
        if changed[: self._band].any():
            return "before the start of", count
        return ("inside" if self._inside(changed).any() else "in the memory padding of"), count
