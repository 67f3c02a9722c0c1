"""Winograd's convolution: transformed tiles and filters, with a matrix product for each place in a tile."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from acl_ops.activation import IDENTITY, Clamp, activate
from acl_ops.device import Device
from acl_ops.formula import Array, Index, Value, Variable, loop, specialised, unravel, when, within
from acl_ops.kernels import Plain, Window
from acl_ops.memory import Lifetime
from acl_ops.moves import copy
from acl_ops.operators.convolution import Convolution
from acl_ops.plan import Plan
from acl_ops.product import Product, store
from acl_ops.tensor_info import FLOATS, DataLayout, DataType, ceil_div, round_up
from acl_ops.view import View

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # of interpolation, before infinity
# The output tiles for each kernel. A column is a row with y and x swapped.
TILES = {(3, 3): ((2, 2), (4, 4)), (5, 5): ((2, 2),), (1, 3): ((1, 4),), (1, 5): ((1, 4),), (1, 7): ((1, 2),)}
WORK_PER_VALUE = 24  # of transforming it and passing it on, in multiply-adds
WORK_PER_WEIGHT = 8  # of fetching it
MAX_BATCHES = 256

Pair = tuple[int, int]


class Transforms(NamedTuple):
    """y = outputs @ ((weights @ w) * (inputs @ x)), along one axis."""

    inputs: np.ndarray
    weights: np.ndarray
    outputs: np.ndarray


@functools.cache
def transforms(tile: int, kernel: int) -> Transforms:
    """By Toom and Cook's method. Divisions go into the weights, which are transformed only once."""
    points = np.array(POINTS[: tile + kernel - 2], float)
    others = [np.delete(points, n) for n in range(len(points))]
    inputs = [np.append(np.atleast_1d(np.poly(roots))[::-1], 0) for roots in others]
    divisors = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    last = np.atleast_1d(np.poly(points))[::-1]
    return Transforms(
        np.array([*inputs, last]), powers(kernel) / np.append(divisors, 1)[:, None], powers(tile).T
    )


class WinogradConvolutionLayer(Convolution):
    """Convolution with fewer products and larger errors: 3x3, 5x5, or a line of 3, 5 or 7, at stride 1."""

    dtypes = FLOATS
    supports_groups = supports_dilation = False
    rounds_more = True

    def declined(self, weights: View) -> str | None:
        if self.info.pad_stride.stride != (1, 1):
            return "stride: WinogradConvolutionLayer takes only 1"
        if tuple(sorted(weights.shape[1:3])) not in TILES:
            return "weights: WinogradConvolutionLayer has no transform for {}x{}".format(*weights.shape[1:3])
        return super().declined(weights)

    def cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        return min(_costs(device, *_upright(weights, dst)).values()) + self.layout_cost(src, dst)

    def convolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        window, activation = self.window(src, weights), self.info.activation.resolved()
        is_plain = src.dtype == DataType.F32 and src.strides[3] == dst.strides[3] == 1
        image = src if is_plain else plan.scratch("widened", src.shape)
        result = dst if is_plain and isinstance(activation, Clamp) else plan.scratch("result", dst.shape)
        if image is not src:
            copy(plan, src, image)
        is_column = window.height > window.width
        corner = (window.left, window.top) if is_column else (window.top, window.left)
        filters, outputs, inputs = _upright(weights, result, image)
        costs = _costs(plan.device, filters, outputs)
        tile = min(costs, key=costs.__getitem__)
        plan.method = "WinogradConvolutionLayer {}x{}".format(*(tile[::-1] if is_column else tile))
        _compose(
            plan,
            filters,
            outputs,
            inputs,
            biases,
            tile,
            corner,
            activation if result is dst else IDENTITY.resolved(),
        )
        if result is not dst:
            order = (0, 1, 2, 3) if dst.layout == DataLayout.NHWC else (0, 3, 1, 2)
            plan.map(activate, result.permuted(*order), dst.permuted(*order), activation)


def _upright(weights: View, *images: View) -> list[View]:
    is_column = weights.shape[1] > weights.shape[2]
    return [view.permuted(0, 2, 1, 3) if is_column else view for view in (weights, *images)]


def _grid(dst: View, tile: Pair) -> tuple[int, int, int]:
    return dst.shape[0], ceil_div(dst.shape[1], tile[0]), ceil_div(dst.shape[2], tile[1])


def _costs(device: Device, weights: View, dst: View) -> dict[Pair, float]:
    filters, height, width, channels = weights.shape

    def cost(tile: Pair) -> float:
        tiles, places = math.prod(_grid(dst, tile)), (tile[0] + height - 1) * (tile[1] + width - 1)
        products = (tiles + WORK_PER_WEIGHT) * channels * round_up(filters, device.lanes)
        values = round_up(channels, device.lanes) + round_up(filters, device.lanes)
        return places * (products + tiles * values * WORK_PER_VALUE)

    return {tile: cost(tile) for tile in TILES[height, width]}


def _compose(
    plan: Plan, weights: View, dst: View, src: View, biases: View | None, tile: Pair, corner: Pair, clamp: Any
) -> None:
    (filters, height, width, channels), grid = weights.shape, _grid(dst, tile)
    along_y, along_x = transforms(tile[0], height), transforms(tile[1], width)
    places, tiles = len(along_y.inputs) * len(along_x.inputs), math.prod(grid)
    with plan.preparing():
        shape = (places, height, width)
        factors = plan.constant(
            "factors", shape, DataType.F32, lambda: np.kron(along_y.weights, along_x.weights)
        )
        matrices = plan.scratch("transformed", (places, 1, 1, channels, filters), lifetime=Lifetime.PREPARE)
        plan.launch(
            transform_weights, (places, filters, channels), weights, factors, matrices, rounds=height * width
        )
        addends = plan.scratch("biases", (filters,))
        copy(plan, biases or plan.constant("zero", (1,), DataType.F32, lambda: 0), addends)

    # Tiles go in batches whose transforms stay in cache.
    fitting = max(plan.device.limits.cache_bytes // (4 * places * (channels + filters)), 48)
    batch = ceil_div(tiles, min(ceil_div(tiles, fitting), MAX_BATCHES))
    inputs = plan.scratch("inputs", (places, 1, 1, batch, channels))
    sums = plan.scratch("sums", (places, 1, 1, batch, filters))
    packed = Product(plan, Window(), sums.shape).packed(matrices, DataType.F32)
    static: dict[str, Any] = {"tile": tile, "kernel": (height, width), "rounds": places}
    for first in range(0, tiles, batch):
        count = min(batch, tiles - first)
        a, out = inputs.sliced(3, 0, count), sums.sliced(3, 0, count)
        plan.launch(transform_inputs, (count, channels), src, a, first, grid, corner, **static)
        Product(plan, Window(), out.shape).add(
            a, packed, store, out, plain=Plain(None, out, (-math.inf, math.inf))
        )
        plan.launch(transform_outputs, (count, filters), out, addends, dst, first, grid, clamp, **static)


def transform_weights(at: Index, weights: Array, factors: Array, matrices: Array) -> None:
    place, o, channel = at
    total = Variable(0.0)
    for ky in loop(weights.shape[1]):
        for kx in loop(weights.shape[2]):
            total += factors[place, ky, kx] * weights[o, ky, kx, channel]
    matrices[place, 0, 0, channel, o] = total


def _applied(matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
    rows = [
        [v if m == 1 else -v if m == -1 else m * v for m, v in zip(row, values, strict=True) if m]
        for row in matrix.tolist()
    ]
    return [sum(terms, first) for first, *terms in rows]


@specialised(1, [{"tile": tile, "kernel": kernel} for kernel, tiles in TILES.items() for tile in tiles])
def transform_inputs(
    at: Index,
    src: Array,
    inputs: Array,
    first: Value,
    grid: Index,
    corner: Index,
    *,
    tile: Pair,
    kernel: Pair,
) -> None:
    number, channel = at
    n, tile_y, tile_x = unravel(first + number, grid)
    along_y, along_x = (transforms(*sizes).inputs for sizes in zip(tile, kernel, strict=True))
    ys = [tile_y * tile[0] - corner[0] + i for i in range(len(along_y))]
    xs = [tile_x * tile[1] - corner[1] + i for i in range(len(along_x))]
    rows = [
        _applied(
            along_x,
            [src.get((n, y, x, channel), within(y, src.shape[1]) & within(x, src.shape[2])) for x in xs],
        )
        for y in ys
    ]
    for j, column in enumerate(zip(*rows, strict=True)):
        for i, value in enumerate(_applied(along_y, column)):
            inputs[i * len(xs) + j, 0, 0, number, channel] = value


@specialised(vectors=1)
def transform_outputs(
    at: Index,
    sums: Array,
    biases: Array,
    dst: Array,
    first: Value,
    grid: Index,
    clamp: Clamp,
    *,
    tile: Pair,
    kernel: Pair,
) -> None:
    number, o = at
    n, tile_y, tile_x = unravel(first + number, grid)
    along_y, along_x = (transforms(*sizes).outputs for sizes in zip(tile, kernel, strict=True))
    height, width, bias = along_y.shape[1], along_x.shape[1], biases[o]
    rows = [
        _applied(along_x, [sums[i * width + j, 0, 0, number, o] for j in range(width)]) for i in range(height)
    ]
    for j, column in enumerate(zip(*rows, strict=True)):
        for i, value in enumerate(_applied(along_y, column)):
            y, x = tile_y * tile[0] + i, tile_x * tile[1] + j
            with when((y < dst.shape[1]) & (x < dst.shape[2])):
                dst[n, y, x, o] = clamp(value + bias)
