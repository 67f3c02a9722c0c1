"""Contractions of quantized operands: in 32 bits, or in bytes where the CPU has dot products."""

import math

from acl_ops.activation import ActivationInfo
from acl_ops.fixed_point import OutputStage, finish_activation, output_stage, requantize
from acl_ops.formula import (
    Array,
    Index,
    Value,
    Variable,
    loop,
    specialised,
    sum_of,
)
from acl_ops.kernels import Window
from acl_ops.memory import Lifetime
from acl_ops.moves import copy, fill
from acl_ops.product import Product, can_be_read_in_place, store
from acl_ops.tensor_info import DataType, Shape, round_up
from acl_ops.view import View

BYTES_PER_WORD = 4


def contract_integers(
    product: Product, a: View, b: View, c: View | None, dst: View, activation: ActivationInfo
) -> None:
    plan, (groups, *_, columns) = product.plan, dst.shape
    stage = output_stage(plan, a, b, dst, groups, columns, activation)
    biases = c and c.sliced(1, 0, 1).permuted(1, 0, 4)
    is_compact = math.prod(_padded_shape(a, product.window, dst)[2:4]) <= 4 * math.prod(a.shape[2:4]) + 1024
    if (byte := plan.device.dot_product_type) and a.dtype.size == b.dtype.size == 1 and is_compact:
        _contract_bytes(product, a, b, biases, dst, stage, byte)
    else:
        widened = plan.scratch("widened", a.shape, DataType.S32)
        plan.map(subtract, a.as_integers(), widened, a.zero_point)
        if biases:
            with plan.preparing(product.constant):
                copy(plan, biases, stage.addends)
        packed = product.packed(b.as_integers(), DataType.S32, b.zero_point)
        product.add(widened, packed, requantize, dst.as_integers(), stage)
    finish_activation(plan, dst, activation)


def _contract_bytes(
    product: Product, a: View, b: View, biases: View | None, dst: View, stage: OutputStage, byte: DataType
) -> None:
    """Dot-product instructions multiply `byte` by S8, with no room for offsets. So those come off after:

    Σ (a - za)(b - zb) = Σ a·b - zb Σ a - za Σ (b - zb)
    """
    plan, a, b = product.plan, a.as_integers(), b.as_integers()
    b_shift = _shift(b, DataType.S8)
    za, zb = a.zero_point - _shift(a, byte), b.zero_point - b_shift
    if a.shape[4] % BYTES_PER_WORD and a.shape[0] == product.window.dilation_x == 1 < product.window.width:
        a, b = _with_joined_taps(product, a, b, dst, byte)
    else:
        a = _padded_bytes(product, a, _padded_shape(a, product.window, dst), byte)
    with plan.preparing(product.constant):
        terms = math.prod(b.shape[1:4])
        shape = stage.addends.shape[1:]
        plan.launch(column_offsets, shape, b, biases, stage.addends, za, b.zero_point, rounds=terms)
    packed = product.packed(b, DataType.S32, b_shift, BYTES_PER_WORD)
    if not zb:
        return product.add(a, packed, requantize, dst.as_integers(), stage)
    summing = Product(plan, product.window, (*dst.shape[:4], 1))
    minus_one = plan.constant("ones", (1,), DataType.S8, lambda: -1).broadcast((*b.shape[:4], 1))
    row_sums = plan.scratch("row_sums", summing.shape, DataType.S32)
    ones = summing.packed(minus_one, DataType.S32, 0, BYTES_PER_WORD)
    summing.add(a, ones, store, row_sums)
    arguments = row_sums.broadcast(dst.shape), zb, dst.as_integers(), stage
    product.add(a, packed, requantize_with_rows, *arguments)


def _shift(view: View, byte: DataType) -> int:
    """What to take off its elements so that they fit `byte`."""
    return view.dtype.limits[0] - byte.limits[0]


def _padded_bytes(product: Product, a: View, shape: Shape, byte: DataType) -> View:
    """`a` as `byte`, with its zero point in the padding, which the product's window then no longer has."""
    plan, window, shift = product.plan, product.window, _shift(a, byte)
    if not (shift or window.top or window.left) and shape == a.shape and can_be_read_in_place(a):
        return a
    padded = plan.scratch("bytes", shape, byte)
    inside = padded.sliced(4, 0, a.shape[4])
    for axis, before in ((2, window.top), (3, window.left)):
        start, end = (min(max(0, edge), shape[axis]) for edge in (before, before + a.shape[axis]))
        inside, a = inside.sliced(axis, start, end - start), a.sliced(axis, start - before, end - start)
    if inside.shape != shape:
        fill(plan, padded, a.zero_point - shift)
    if all(inside.shape):
        plan.map(subtract, a, inside, shift)
    product.window = window._replace(top=0, left=0)
    return padded


def _with_joined_taps(product: Product, a: View, b: View, dst: View, byte: DataType) -> tuple[View, View]:
    """Few channels would leave words part empty, so each row of the window becomes one tap."""
    plan, taps, (*outer, width, _) = product.plan, product.window.width, _padded_shape(a, product.window, dst)
    a = _padded_bytes(product, a, (*outer, width + BYTES_PER_WORD - 1, a.shape[4]), byte)
    product.window, channels = product.window._replace(width=1), taps * a.shape[4]
    with plan.preparing(product.constant):
        joined = plan.scratch("joined", b.shape, b.dtype, Lifetime.PREPARE if product.constant else None)
        joined = joined._replace(quantization=b.quantization)
        copy(plan, b, joined)
    return (
        a.restrided((*outer, width - taps + 1, round_up(channels, BYTES_PER_WORD)), a.strides),
        joined.restrided((*b.shape[:2], 1, channels, b.shape[4]), joined.strides),
    )


def _padded_shape(a: View, window: Window, dst: View) -> Shape:
    """Of all that the windows span, in whole words."""
    rows = (dst.shape[2] - 1) * window.stride_y + (window.height - 1) * window.dilation_y + 1
    columns = (dst.shape[3] - 1) * window.stride_x + (window.width - 1) * window.dilation_x + 1
    return (
        *a.shape[:2],
        max(rows, a.shape[2]),
        max(columns, a.shape[3]),
        round_up(a.shape[4], BYTES_PER_WORD),
    )


def subtract(at: Index, src: Array, dst: Array, offset: Value) -> None:
    dst[at] = src[at] - offset


def column_offsets(at: Index, b: Array, biases: Array | None, addends: Array, za: Value, zb: Value) -> None:
    group, column = at
    total = Variable(0)
    for ky in loop(b.shape[1]):
        for kx in loop(b.shape[2]):
            total += sum_of(b.shape[3], lambda channel: b[group, ky, kx, channel, column] - zb, 0)  # noqa: B023
    addends[0, group, column] = (biases[0, group, column] if biases else 0) - za * total


@specialised(vectors=2)
def requantize_with_rows(
    at: Index, sums: Array, negated_rows: Array, zb: Value, dst: Array, stage: OutputStage
) -> None:
    dst[at] = stage(sums[at] + zb * negated_rows[at], at[0], at[-1])
