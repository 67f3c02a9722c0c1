"""Copies that leave a border around what they copy, and fill it."""

from collections.abc import Sequence

import numpy as np

from acl_ops.moves import copy, fill
from acl_ops.plan import Plan
from acl_ops.tensor_info import FLOATS, QUANTIZED, DataType
from acl_ops.view import View

# How far from the edge each mode starts to read, and its step inwards for each step outwards.
MIRRORS = {"reflect": (1, 1), "symmetric": (0, 1), "replicate": (0, 0)}


def pad(
    plan: Plan,
    src: View,
    dst: View,
    widths: Sequence[Sequence[int]],
    mode: str = "constant",
    value: float = 0.0,
) -> None:
    """`widths` has (before, after) for each axis."""
    copy(plan, src, middle(dst, widths))
    for axis in reversed(range(len(widths))):
        slab, (before, after) = middle(dst, widths[:axis]), widths[axis]
        for line, width, start in ((slab.flipped(axis), before, after), (slab, after, before)):
            end = start + src.shape[axis]
            if width and mode == "constant":
                fill(plan, line.sliced(axis, end, width), stored_bits(value, dst))
            elif width:
                skip, step = MIRRORS[mode]
                copy(plan, line.sliced(axis, end - 1 - skip, width, -step), line.sliced(axis, end, width))


def middle(view: View, widths: Sequence[Sequence[int]]) -> View:
    """Without (before, after) elements of its first axes."""
    for axis, (before, after) in enumerate(widths):
        view = view.sliced(axis, before, view.shape[axis] - before - after)
    return view


def stored_bits(value: float, view: View) -> int:
    """Of the element that is nearest to a real number."""
    dtype = view.dtype
    with np.errstate(over="ignore"):
        if dtype in FLOATS:
            return int(np.array(value, dtype.storage).view(f"u{dtype.size}"))
        if dtype is DataType.BF16:
            bits = int(np.float32(value).view("u4"))
            return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    steps = np.rint(value / view.scale) + view.zero_point if dtype in QUANTIZED else np.rint(value)
    limits = np.iinfo(dtype.storage)
    return int(np.clip(np.nan_to_num(steps), limits.min, limits.max))
