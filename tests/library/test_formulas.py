"""The formula language, on each back end."""

import operator

import numpy as np
import pytest

from acl_ops import ConfigurationError, QuantizationInfo, Tensor, TensorInfo
from acl_ops.formula import (
    Variable,
    ceil,
    floor,
    fold,
    is_nan,
    loop,
    maximum,
    rint,
    rounding_high_product,
    select,
    sum_of,
    sweep,
    to_int,
    unravel,
    when,
    within,
)
from acl_ops.plan import Plan
from acl_ops.stateless import Stage
from acl_ops.view import View

from .support import integers

LENGTH = 77  # more than two vectors of any width, and a tail


def launch(device, formula, shape, *arguments, dst, **constants):
    """Arrays are copied to the device. `dst` is a `TensorInfo`, and the formula's last argument."""
    plan, regions = Plan(device, "test"), {}

    def view(info, values):
        tensor, slot = Tensor(info, device), f"tensor{len(regions)}"
        tensor.write(values)
        regions[slot] = tensor.region(device)
        return tensor, View(slot, info.dtype, info.shape, info.strides, quantization=info.quantization)

    def argument(given):
        if not isinstance(given, np.ndarray):
            return given
        return view(TensorInfo(given.shape, "F32" if given.dtype.kind == "f" else "S32"), given)[1]

    result, written = view(dst, 0)
    plan.launch(formula, shape, *map(argument, arguments), written, **constants)
    Stage(device, plan.run)(regions)
    return result.read()


def each_of(at, a, b, dst, *, operations):
    for row, operation in enumerate(operations):
        dst[row, *at] = operation(a[at], b[at])


def apply_all(device, operations, a, b, dtype):
    dst = TensorInfo((len(operations), len(a)), dtype)
    return launch(device, each_of, a.shape, a, b, dst=dst, operations=tuple(operations))


def test_integers_wrap_around(device):
    a, b = integers(2, LENGTH, dtype="i4", most=2**31 - 1)
    operations = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]
    operations += [operator.lt, lambda a, b: a << (b & 31), lambda a, b: a >> (b & 31), lambda a, b: ~abs(a)]
    operations += [lambda a, b: abs(a) // (abs(b) % 1000 + 1), lambda a, b: abs(a) % (abs(b) | 1)]
    expected = [operation(a, b) for operation in operations]
    expected.append((a.astype("i8") * b + 2**30) >> 31)
    np.testing.assert_array_equal(
        apply_all(device, [*operations, rounding_high_product], a, b, "S32"), expected
    )


def test_rounding_and_special_values(device):
    a = np.array([-2.5, -1.5, -0.75, 0.5, 1.5, 2.5, 2**23 + 1, 3e9, -3e9, np.inf, -np.inf], "f4")
    b = np.where(np.arange(len(a)) % 3, a, np.float32(np.nan))
    operations = [lambda a, b, f=f: f(a) for f in (rint, floor, ceil, to_int)] + [lambda a, b: is_nan(b)]
    expected = [np.rint(a), np.floor(a), np.ceil(a), np.clip(np.trunc(a), -(2**31), 2**31 - 128), np.isnan(b)]
    np.testing.assert_array_equal(apply_all(device, operations, a, b, "F32"), expected)


def test_each_index_takes_its_own_way_through_branches_and_loops(device):
    def odd_squares_between(at, starts, stops, dst):
        total = Variable(0)
        for k in loop(starts[at], stops[at]):
            with when(k & 1 == 1):
                total += k * k
        with when(total > 9):
            dst[at] = total

    starts, stops = abs(integers(2, LENGTH, dtype="i4", most=12))
    sums = np.array([sum(k * k for k in range(*ends) if k % 2) for ends in zip(starts, stops, strict=True)])
    result = launch(device, odd_squares_between, (LENGTH,), starts, stops, dst=TensorInfo((LENGTH,), "S32"))
    np.testing.assert_array_equal(result, sums * (sums > 9))


def test_a_guarded_read_touches_nothing_outside(device):
    def gather(at, src, places, otherwise, dst):
        place = places[at]
        dst[at] = src.get(unravel(place, src.shape), within(place, src.shape[0] * src.shape[1]), otherwise)

    src, places = integers(4, 5, most=99), abs(integers(LENGTH, dtype="i4", most=19))
    places[::3] = 2**30
    result = launch(device, gather, (LENGTH,), src, places, 0.5, dst=TensorInfo((LENGTH,)))
    np.testing.assert_array_equal(result, np.where(places < 20, src.take(places, mode="clip"), 0.5))


@pytest.mark.parametrize("shape", [(3, 1), (3,)], ids=["lanes along the row", "lanes across rows"])
def test_folds_and_sweeps(device, shape):
    def better(a, b):
        wins = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1]))
        return maximum(a[0], b[0]), select(wins, b[1], a[1])

    def summarise(at, src, dst):
        row, count = at[0], src.shape[1]
        largest, dst[row, 0] = fold(count, lambda k: (src[row, k], k), better, (-1000.0, 0))
        dst[row, 1] = sum_of(count, lambda k: src[row, k])
        for k in sweep(count):
            dst[row, 2 + k] = src[row, k] - largest

    for length in (1, 5, LENGTH):
        src = integers(3, length, most=20)
        expected = np.column_stack([src.argmax(1), src.sum(1), src - src.max(1, keepdims=True)])
        result = launch(device, summarise, shape, src, dst=TensorInfo(expected.shape))
        np.testing.assert_array_equal(result, expected)


def copy(at, src, dst):
    dst[at] = src[at]


@pytest.mark.parametrize("dtype", ["QASYMM8", "QASYMM8_SIGNED", "QSYMM16"])
def test_quantized_stores_round_to_even_and_saturate(device, dtype):
    offset = 0 if dtype == "QSYMM16" else 7
    dst = TensorInfo((LENGTH,), dtype, quantization=QuantizationInfo((0.5,), offset))
    src = integers(LENGTH, most=600) / 4
    src[:2] = 1e20, -1e20
    expected = np.clip(np.rint(2 * src) + offset, *dst.dtype.limits)
    np.testing.assert_array_equal(launch(device, copy, src.shape, src, dst=dst), expected)


def test_numbers_and_sizes_do_not_compile_anew(device):
    traces = []

    def scaled(at, src, factor, dst, *, sign):
        traces.append(sign)
        dst[at] = sign * factor * src[at]

    for length, factor, sign in ((5, 2.0, 1), (LENGTH, 3.0, 1), (9, 4.0, -1)):
        src = integers(length)
        result = launch(device, scaled, src.shape, src, factor, dst=TensorInfo(src.shape), sign=sign)
        np.testing.assert_array_equal(result, sign * factor * src)
    assert traces == [1, -1]


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda at, src, dst: 1 if src[at] > 0 else 2, TypeError, "use when"),
        (lambda at, src, dst: src[0, 0], IndexError, "2 indices for 1 axes"),
        (lambda at, src, dst: src[src[at]], TypeError, "expected INT"),
        (lambda at, src, dst: src[at] >> 1, TypeError, "takes no FLOAT"),
    ],
)
def test_a_mistake_gets_a_clear_error(device, mistake, error, words):
    with pytest.raises(error, match=words):
        launch(device, mistake, (5,), integers(5), dst=TensorInfo((5,)))


def test_a_gpu_declines_loops_that_a_driver_might_cut_short(gpu):
    with pytest.raises(ConfigurationError, match="steps"):
        launch(gpu, copy, (5,), integers(5), dst=TensorInfo((5,)), rounds=65_536)
