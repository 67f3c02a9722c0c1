"""Convolution through Fourier transforms of overlapping tiles.

The weights are real, so one complex transform serves two tiles: the upper half of an image travels as the
real part, and the lower half as the imaginary part.
"""

from typing import Any, NamedTuple

from acl_ops.activation import Activation
from acl_ops.contraction import contract
from acl_ops.device import WORK_PER_ELEMENT, Device
from acl_ops.formula import Array, Index, Value, unravel, within
from acl_ops.fourier import radices, transform
from acl_ops.memory import Lifetime
from acl_ops.operators.convolution import Convolution
from acl_ops.plan import Plan
from acl_ops.tensor_info import FLOATS, Shape, ceil_div, round_up
from acl_ops.view import View

TILE_AXES = (1, 2)  # of (part, y, x, tile, channel)


class Tiling(NamedTuple):
    """Along one axis."""

    points: int
    step: int  # the outputs that a tile gives
    tiles: int

    @staticmethod
    def cheapest(outputs: int, kernel: int) -> "Tiling":
        """Reading the weights' spectra counts as one more tile."""
        lengths = (odd << shift for odd in (1, 3, 5, 7) for shift in range(kernel.bit_length() + 3))
        options = (
            Tiling(n, n - kernel + 1, ceil_div(outputs, n - kernel + 1)) for n in lengths if n >= kernel
        )
        return min(options, key=lambda option: option.points * (option.tiles + 1))


def _tilings(weights: Shape, dst: Shape) -> tuple[Tiling, Tiling]:
    return Tiling.cheapest(ceil_div(dst[1], 2), weights[1]), Tiling.cheapest(dst[2], weights[2])


class FFTConvolutionLayer(Convolution):
    """Convolution at stride 1 as a product of spectra, tile by tile."""

    dtypes = FLOATS
    supports_groups = supports_dilation = False
    rounds_more = True

    def declined(self, weights: View) -> str | None:
        if max(self.info.pad_stride.stride) != 1:
            return "stride: FFTConvolutionLayer takes only 1"
        return super().declined(weights)

    def cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        rows, columns = _tilings(weights.shape, dst.shape)
        channels, filters = src.shape[3], round_up(dst.shape[3], device.lanes)
        frequencies, tiles = rows.points * columns.points, src.shape[0] * rows.tiles * columns.tiles
        passes = len(radices(rows.points)) + len(radices(columns.points)) + 2
        moved = 2 * tiles * (round_up(channels, device.lanes) + filters) * passes + 2 * channels * filters
        work = 4 * tiles * channels * filters + moved * WORK_PER_ELEMENT
        return frequencies * work + self.layout_cost(src, dst)

    def convolve(self, plan: Plan, src: View, weights: View, biases: View | None, dst: View) -> None:
        window = self.window(src, weights)
        rows, columns = _tilings(weights.shape, dst.shape)
        with plan.preparing():
            whole = [Tiling(tiling.points, tiling.points, 1) for tiling in (rows, columns)]
            kernels = _spectra(plan, weights.permuted(3, 1, 2, 0), whole[0], whole[1], 0, 0, Lifetime.PREPARE)
        images = _spectra(plan, src, rows, columns, window.top, window.left, Lifetime.TEMPORARY)

        shape = (*images.shape[:4], dst.shape[3])
        by_real, by_imaginary = plan.scratch("products", shape), plan.scratch("products", shape)
        for part, products in enumerate((by_real, by_imaginary)):
            matrices = _by_frequency(kernels.sliced(0, part, 1)).permuted(0, 1, 3, 4).split(1, 1, 1)
            contract(plan, _by_frequency(images), matrices, None, _by_frequency(products))
        flat = [
            view.restrided((2, view.strides[0]), (view.strides[0], 1)) for view in (by_real, by_imaginary)
        ]
        plan.launch(join_products, flat[0].shape[1:], *flat)

        tiles = transform(plan, by_real, by_imaginary, TILE_AXES, inverse=True)
        addend = (biases or dst).broadcast(dst.shape)
        arguments = rows, columns, biases is not None, self.info.activation.resolved()
        plan.launch(join_tiles, dst.shape, tiles, addend, dst, *arguments)


def _spectra(
    plan: Plan, image: View, rows: Tiling, columns: Tiling, top: int, left: int, lifetime: Lifetime
) -> View:
    shape = (2, rows.points, columns.points, image.shape[0] * rows.tiles * columns.tiles, image.shape[3])
    tiles, spare = (plan.scratch("tiles", shape, lifetime=lifetime) for _ in range(2))
    plan.launch(cut_tiles, shape, image, tiles, rows, columns, top, left)
    return transform(plan, tiles, spare, TILE_AXES)


def _by_frequency(spectra: View) -> View:
    """(frequency, 1, part, tile, channel)"""
    parts, height, width, *matrix = spectra.shape
    part_step, _, step, *matrix_steps = spectra.strides
    return spectra.restrided((height * width, 1, parts, *matrix), (step, 0, part_step, *matrix_steps))


def cut_tiles(
    at: Index, image: Array, tiles: Array, rows: Any, columns: Any, top: Value, left: Value
) -> None:
    part, y, x, tile, channel = at
    n, row, column = unravel(tile, (image.shape[0], rows.tiles, columns.tiles))
    y = y + (part * rows.tiles + row) * rows.step - top
    x = x + column * columns.step - left
    tiles[at] = image.get((n, y, x, channel), within(y, image.shape[1]) & within(x, image.shape[2]))


def join_products(at: Index, by_real: Array, by_imaginary: Array) -> None:
    """In place. Correlation takes the conjugate of the weights' spectrum."""
    by_real[0, *at] += by_imaginary[1, *at]
    by_real[1, *at] -= by_imaginary[0, *at]


def join_tiles(
    at: Index,
    tiles: Array,
    biases: Array,
    dst: Array,
    rows: Any,
    columns: Any,
    has_biases: Value,
    activation: Activation,
) -> None:
    n, y, x, channel = at
    part, row, y = unravel(y, (2, rows.tiles, rows.step))
    column, x = unravel(x, (columns.tiles, columns.step))
    total = tiles[part, y, x, (n * rows.tiles + row) * columns.tiles + column, channel]
    dst[at] = activation(total * (1 / (rows.points * columns.points)) + biases.get(at, has_biases))
