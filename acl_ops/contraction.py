"""Matrix products and convolutions in any type."""

from acl_ops.activation import IDENTITY, Activation, ActivationInfo, Clamp
from acl_ops.formula import (
    Array,
    Index,
    Value,
    Variable,
    when,
)
from acl_ops.integer_contraction import contract_integers
from acl_ops.kernels import Plain, Window
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.product import Product, can_be_read_in_place, has_adjacent_columns
from acl_ops.tensor_info import DataType, with_rank
from acl_ops.view import View, merge_axes

POINTWISE = Window()


def contract(
    plan: Plan,
    a: View,
    b: View,
    c: View | None,
    dst: View,
    window: Window = POINTWISE,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: ActivationInfo = IDENTITY,
    constant: bool = True,
    indirect: bool = False,
    fast_math: bool = False,
) -> None:
    """dst = activation(alpha · Σ a·b + beta · c), over the window's taps and the channels.

    `a` is (groups, N, H, W, channels) and `dst` (groups, N, H, W, columns); leading axes may be left out.
    `b` is (groups, window height, window width, channels, columns), or (groups, channels, columns) for a 1x1
    window. If it is `constant`, it is packed once. `c` broadcasts to `dst`.

    With integer operands there is no alpha or beta, `c` has one S32 for each group and column, and `dst` is
    requantised unless it is S32. Under `fast_math`, F16 is summed in F16 by a device that can.
    """
    a, dst = a.with_rank(5), dst.with_rank(5)
    b = b if len(b.shape) == 5 else b.with_rank(3).split(1, 1, 1, b.shape[-2])
    c = c and c.broadcast(dst.shape)
    if window == POINTWISE and a.shape[1:4] == dst.shape[1:4]:
        a, dst, *addends = _with_longest_rows(a, dst, *[c] if c else [])
        c = next(iter(addends), None)
    product = Product(plan, window, dst.shape, indirect, constant)
    if a.dtype.storage.kind != "f" and a.dtype != DataType.BF16:
        return contract_integers(product, a, b, c, dst, activation)
    is_native = fast_math and a.dtype == b.dtype == DataType.F16 and plan.device.has_half_arithmetic
    dtype = DataType.F16 if is_native else DataType.F32
    if a.dtype != dtype or not can_be_read_in_place(a):
        given, a = a, plan.scratch("widened", a.shape, dtype)
        copy(plan, given, a)
    applied = activation.resolved()
    is_plain = (
        isinstance(applied, Clamp) and alpha == 1 and (c is None or beta == 1) and dtype == DataType.F32
    )
    is_plain &= all(view.dtype == DataType.F32 and has_adjacent_columns(view) for view in (dst, c or dst))
    arguments = (
        c or dst,
        dst,
        c is not None,
        float(alpha),
        float(beta),
        applied,
    )  # one kernel, with c or without
    plain = Plain(c, dst, applied) if is_plain else None  # type: ignore[arg-type]
    product.add(a, product.packed(b, dtype), scale_and_activate, *arguments, plain=plain)


def _with_longest_rows(*images: View) -> list[View]:
    pixels, *steps = merge_axes(images[0].shape[1:4], *[image.strides[1:4] for image in images])
    return [
        image.restrided(
            (image.shape[0], *with_rank(pixels, 3), image.shape[4]),
            (image.strides[0], *with_rank(own, 3, 0), image.strides[4]),
        )
        for image, own in zip(images, steps, strict=True)
    ]


def scale_and_activate(
    at: Index,
    sums: Array,
    c: Array,
    dst: Array,
    has_c: Value,
    alpha: Value,
    beta: Value,
    activation: Activation,
) -> None:
    total = Variable(alpha * sums[at])
    with when(has_c):
        total += beta * c[at]
    dst[at] = activation(total.now())
