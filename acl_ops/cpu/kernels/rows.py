"""Loops over one row of elements, of which the kernels are made."""

import math
from typing import Any

from numpy import float32, int32, uint8, uint16, uint32

from acl_ops.activation import ActivationFunction as Function
from acl_ops.cpu.kernels.lowlevel import helper, inlined, pointer, reinterpret

ZERO, HALF, ONE, THREE, SIX = map(float32, (0, 0.5, 1, 3, 6))
SQRT_HALF = float32(math.sqrt(0.5))
SOFT_RELU_IS_LINEAR = float32(20)  # beyond this, e^-x is lost in rounding
HALF_SMALLEST_NORMAL = float32(2**-14)
REBIAS = (127 - 15) << 23

# F16 is converted with integer arithmetic, which vectorises and needs no CPU feature.


@inlined
def widen(half: Any) -> Any:
    bits = int32((half & 0x7FFF) << 13)
    subnormal = reinterpret(int32(bits + REBIAS + (1 << 23)), float32) - HALF_SMALLEST_NORMAL
    normal = int32(bits + (2 * REBIAS if bits >= 0x7C00 << 13 else REBIAS))
    magnitude = reinterpret(subnormal, int32) if bits < 1 << 23 else normal
    return reinterpret(int32(magnitude | (half & 0x8000) << 16), float32)


@inlined
def narrow(value: Any) -> Any:
    """Rounds to nearest, ties to even."""
    bits = reinterpret(abs(value), int32)
    subnormal = int32(reinterpret(abs(value) + HALF, int32) - 0x3F000000)  # the addition rounds at 2^-24
    normal = int32(bits - REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13
    magnitude = subnormal if bits < 0x38800000 else min(normal, 0x7C00)
    return uint16((0x7E00 if bits > 0x7F800000 else magnitude) | reinterpret(value, int32) >> 16 & 0x8000)


@inlined
def copy_elements(src: Any, src_step: int, dst: Any, dst_step: int, count: int) -> None:
    if src_step == 1 and dst_step == 1:
        for i in range(count):
            dst[i] = src[i]
    else:
        for i in range(count):
            dst[i * dst_step] = src[i * src_step]


@helper
def move(src: int, src_size: int, src_step: int, dst: int, dst_size: int, dst_step: int, count: int) -> None:
    """Copy bits between elements of one size, or convert between F16 and F32."""
    if src_size < dst_size:
        for i in range(count):
            pointer(dst, float32)[i * dst_step] = widen(pointer(src, uint16)[i * src_step])
    elif src_size > dst_size:
        for i in range(count):
            pointer(dst, uint16)[i * dst_step] = narrow(pointer(src, float32)[i * src_step])
    elif src_size == 4:
        copy_elements(pointer(src, uint32), src_step, pointer(dst, uint32), dst_step, count)
    elif src_size == 2:
        copy_elements(pointer(src, uint16), src_step, pointer(dst, uint16), dst_step, count)
    else:
        copy_elements(pointer(src, uint8), src_step, pointer(dst, uint8), dst_step, count)


@inlined
def load(src: int, size: int, step: int, floats: int, count: int) -> None:
    move(src, size, step, floats, 4, 1, count)


@inlined
def store(floats: int, dst: int, size: int, step: int, count: int) -> None:
    move(floats, 4, 1, dst, size, step, count)


@inlined
def clamp(x: Any, low: Any, high: Any) -> Any:
    """NaN passes through."""
    x = low if x < low else x
    return high if x > high else x


@inlined
def times_logistic(factor: Any, x: Any) -> Any:
    """factor / (1 + e^-x), with no overflow."""
    small = math.exp(-abs(x))
    return (factor if x >= ZERO else factor * small) / (ONE + small)


@inlined
def transcendental(x: Any, function: int, a: Any, b: Any) -> Any:
    if function == Function.LOGISTIC:
        return times_logistic(ONE, x)
    if function == Function.TANH:
        return a * math.tanh(b * x)
    if function == Function.SOFT_RELU:
        return x if x > SOFT_RELU_IS_LINEAR else math.log(ONE + math.exp(x))
    if function == Function.ELU:
        return x if x >= ZERO else a * (math.exp(x) - ONE)
    if function == Function.SWISH:
        return times_logistic(x, a * x)
    return HALF * x * (ONE + math.erf(x * SQRT_HALF))


@helper
def activate(address: int, count: int, function: int, a: Any, b: Any) -> None:
    """In place, on adjacent F32. Each function that needs no libm has its own loop, to be vectorised."""
    row = pointer(address, float32)
    if function == Function.IDENTITY:
        pass
    elif Function.RELU <= function <= Function.LU_BOUNDED_RELU:
        low = b if function == Function.LU_BOUNDED_RELU else ZERO
        high = float32(math.inf) if function == Function.RELU else a
        for i in range(count):
            row[i] = clamp(row[i], low, high)
    elif function == Function.LEAKY_RELU:
        for i in range(count):
            row[i] = row[i] if row[i] > ZERO else a * row[i]
    elif function == Function.ABS:
        for i in range(count):
            row[i] = abs(row[i])
    elif function == Function.SQUARE:
        for i in range(count):
            row[i] *= row[i]
    elif function == Function.SQRT:
        for i in range(count):
            row[i] = math.sqrt(row[i])
    elif function == Function.LINEAR:
        for i in range(count):
            row[i] = a * row[i] + b
    elif function == Function.HARD_SWISH:
        for i in range(count):
            row[i] = row[i] * clamp(row[i] + THREE, ZERO, SIX) / SIX
    else:
        for i in range(count):
            row[i] = transcendental(row[i], function, a, b)
