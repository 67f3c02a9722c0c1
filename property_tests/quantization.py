"""Quantized numbers: how cases choose scales and offsets, and ACL's integer arithmetic."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from property_tests.case import Case, TensorSpec, limits_of
from property_tests.estimate import FORMATS, Estimate
from property_tests.knobs import Knob

ASYMMETRIC = ("QASYMM8", "QASYMM8_SIGNED")
PER_CHANNEL = "QSYMM8_PER_CHANNEL"
SCALES = 2.0**-60, 2.0**60  # that are well-formed
CLAMPS = ("identity", "relu", "bounded_relu", "lu_bounded_relu")


class Style(NamedTuple):
    """Successive tensors take the scales and offsets in turn. Offsets are in 255ths of the type's range."""

    scales: tuple[float, ...]
    offsets: tuple[int, ...]


STYLES = (
    Style((2**-4, 2**-5, 2**-3), (128, 128, 128)),  # powers of two make ties
    Style((0.0371, 0.0123, 0.0617), (121, 128, 97)),
    Style((0.0235, 0.0419, 0.0293), (140, 109, 151)),
    Style((0.0157, 0.0787, 0.1009), (0, 133, 3)),
    Style((0.3011, 0.0031, 0.2203), (255, 1, 201)),
)
STYLE_KNOB = Knob(dict.fromkeys(range(len(STYLES)), 1), covered=False)


def f32(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def styled(tensor: TensorSpec, style: int, position: int) -> TensorSpec:
    if not tensor.is_quantized:
        return tensor
    scales, offsets = STYLES[style]
    lowest, highest = limits_of(tensor.dtype)
    ratio = (highest - lowest) // 255
    offset = 0 if tensor.dtype.startswith("QSYMM") else lowest + ratio * offsets[position % len(offsets)]
    return replace(tensor, scale=(f32(scales[position % len(scales)] / ratio),), offset=offset)


def style_of(case: Case) -> int:
    quantized = [tensor for tensor in case.tensors.values() if tensor.is_quantized]
    for style in range(len(STYLES) - 1, 0, -1):
        if any(styled(t, style, position).scale[0] == t.scale[0] for t in quantized for position in range(3)):
            return style
    return 0


def is_well_formed(tensor: TensorSpec) -> bool:
    if not tensor.is_quantized:
        return True
    lowest, highest = (0, 0) if tensor.dtype.startswith("QSYMM") else limits_of(tensor.dtype)
    has_scales = len(tensor.scale) == 1 or tensor.dtype == PER_CHANNEL
    in_range = SCALES[0] <= f32(min(tensor.scale)) and f32(max(tensor.scale)) <= SCALES[1]
    return has_scales and in_range and lowest <= tensor.offset <= highest


def real(tensor: TensorSpec, stored: Estimate) -> Estimate:
    """The numbers that the stored ones mean. A device works a quantized one out with one F32 product."""
    if tensor.dtype == "BF16":
        return Estimate.exactly((stored.value.astype(np.uint32) << 16).view(np.float32))
    if not tensor.is_quantized:
        return stored
    value, low, high = (
        (x - tensor.offset) * f32(tensor.scale[0]) for x in (stored.value, stored.low, stored.high)
    )
    return Estimate(value, FORMATS["F32"].round_down(low), -FORMATS["F32"].round_down(-high), stored.variance)


def quantized(tensor: TensorSpec, x: Estimate) -> Estimate:
    """What may be stored for real numbers: the nearest step, or either of two that F32 cannot tell apart."""
    if not tensor.is_quantized:
        return x
    value, low, high = (part / f32(tensor.scale[0]) for part in (x.value, x.low, x.high))
    slack = 4 * FORMATS["F32"].epsilon  # of a division, or of a product with the inverse
    low, high = (
        np.ceil(low * (1 - slack * np.sign(low)) - 0.5),
        np.floor(high * (1 + slack * np.sign(high)) + 0.5),
    )
    parts = (np.clip(part + tensor.offset, *limits_of(tensor.dtype)) for part in (np.rint(value), low, high))
    return Estimate(*parts, np.zeros(value.shape))  # type: ignore[call-arg]


def multiplier_and_shift(factors: Any) -> tuple[np.ndarray, np.ndarray]:
    """factor = multiplier · 2^-31 · 2^-shift. As in ACL, a factor below 2^-32 counts as 0."""
    fractions, exponents = np.frexp(np.minimum(np.asarray(factors, np.float64), 2.0**30))
    return np.rint(fractions * 2**31 * (exponents >= -31)).astype(np.int64), np.minimum(-exponents, 31)


def rescaled(sums: np.ndarray, multiplier: Any, shift: Any) -> np.ndarray:
    """ACL's two roundings: of the product with ties up, then of the shift with ties away from zero."""
    left, right = (np.maximum(part, 0).astype(np.int64) for part in (-np.asarray(shift), shift))
    grown = np.clip(sums.astype(np.int64), -(2**31) >> left, 2**31 - 1 >> left) << left
    product = (grown * multiplier + 2**30) >> 31
    return np.sign(product) * ((2 * np.abs(product) + (1 << right)) >> (right + 1))


def clamp_limits(dst: TensorSpec, activation: Mapping[str, Any] | None) -> tuple[float, float]:
    """The integers between which a requantised result stays, given the activation that is fused with it."""
    given = activation or {"function": "identity"}
    bounds = {
        "relu": (0, np.inf),
        "bounded_relu": (0, given.get("a")),
        "lu_bounded_relu": (given.get("b"), given.get("a")),
    }.get(given["function"], (-np.inf, np.inf))
    steps = (np.array(bounds, np.float32) / np.float32(dst.scale[0])).astype(np.float64)
    low, high = np.clip(np.sign(steps) * np.floor(np.abs(steps) + 0.5) + dst.offset, *limits_of(dst.dtype))
    return low, high
