"""GEMM and convolution. A job is one panel of weights times one block of output pixels.

The reduction goes in slices whose weights stay in cache while every tile of the block uses them. A tile
reads the image through the addresses of its taps, so there is no im2col buffer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy import float32, int64

from acl_ops.cpu.kernels.lowlevel import Operand, helper, inlined, next_job, pointer, stack
from acl_ops.cpu.kernels.rows import activate, clamp, load, store
from acl_ops.cpu.kernels.tile import Tile, accumulator
from acl_ops.kernels import Window
from acl_ops.tensor_info import Shape

BLOCK_ROWS = 96  # at most
SLICE_TERMS = 1024
SLICE_TAPS = 32
ZEROS_BYTES = 4 * SLICE_TERMS

# What is noted about each pixel of a block: its first tap's address, y and x, and its rows of c and dst.
ORIGIN, Y, X, C_ROW, DST_ROW, FIELDS = range(6)
PIXELS_BYTES = 8 * FIELDS * BLOCK_ROWS


class Epilogue(NamedTuple):
    alpha: float
    beta: float
    function: int
    a: float
    b: float
    only_clamps: bool  # and dst is adjacent F32, so that one pass does everything
    low: float
    high: float


@helper
def note_pixels(
    pixels: Any,
    group: int,
    first: int,
    count: int,
    shape: Shape,
    window: Window,
    a: Operand,
    c: Operand,
    dst: Operand,
) -> None:
    _, _, height, width, _ = shape
    n, y, x = first // (height * width), first // width % height, first % width
    for row in range(count):
        top, left = y * window.stride_y - window.top, x * window.stride_x - window.left
        pixels[row * FIELDS + ORIGIN] = locate(a, group, n, top, left)
        pixels[row * FIELDS + Y] = top
        pixels[row * FIELDS + X] = left
        pixels[row * FIELDS + C_ROW] = locate(c, group, n, y, x)
        pixels[row * FIELDS + DST_ROW] = locate(dst, group, n, y, x)
        x += 1
        if x == width:
            x, y = 0, y + 1
            if y == height:
                y, n = 0, n + 1


@inlined
def locate(operand: Operand, group: int, n: int, y: int, x: int) -> int:
    steps = operand.strides
    return operand.address + (group * steps[0] + n * steps[1] + y * steps[2] + x * steps[3]) * operand.size


@helper
def finish(
    sums: int,
    width: int,
    pixels: Any,
    rows: int,
    column: int,
    count: int,
    c: Operand,
    dst: Operand,
    e: Epilogue,
    spare: int,
) -> None:
    """Scale, add c, activate and store `count` columns of each row."""
    alpha, beta, low, high = float32(e.alpha), float32(e.beta), float32(e.low), float32(e.high)
    addend, loaded = pointer(spare, float32), -1
    for row in range(rows):
        c_row = pixels[row * FIELDS + C_ROW]
        if c_row != loaded:  # a bias is the same for every row
            load(c_row + column * c.strides[4] * c.size, c.size, c.strides[4], spare, count)
            loaded = c_row
        address = sums + 4 * width * row
        total, out = (
            pointer(address, float32),
            pixels[row * FIELDS + DST_ROW] + column * dst.strides[4] * dst.size,
        )
        if e.only_clamps:
            for i in range(count):
                pointer(out, float32)[i] = clamp(alpha * total[i] + beta * addend[i], low, high)
        else:
            for i in range(count):
                total[i] = alpha * total[i] + beta * addend[i]
            activate(address, count, e.function, float32(e.a), float32(e.b))
            store(address, out, dst.size, dst.strides[4], count)


def contraction(tile: Tile) -> Callable[..., None]:
    tile_rows, width = tile.rows, tile.width
    accumulate_tile, accumulate_row = accumulator(tile), accumulator(tile._replace(rows=1))
    sums_bytes, row_bytes = 4 * width * (BLOCK_ROWS + tile_rows), 4 * width
    runs_bytes = 8 * (tile_rows + 1) * SLICE_TAPS

    def kernel(
        counter: int,
        block_rows: int,
        image: Shape,
        shape: Shape,
        window: Window,
        a: Operand,
        packed: int,
        c: Operand,
        dst: Operand,
        epilogue: Epilogue,
    ) -> None:
        _, _, image_height, image_width, channels = image
        groups, rows, columns = shape[0], shape[1] * shape[2] * shape[3], shape[4]
        blocks, panels = (rows + block_rows - 1) // block_rows, (columns + width - 1) // width
        taps = window.height * window.width
        slice_taps = max(1, min(SLICE_TAPS, SLICE_TERMS // channels))

        sums, spare, zeros, runs = stack(sums_bytes), stack(row_bytes), stack(ZEROS_BYTES), stack(runs_bytes)
        pixels, run = pointer(stack(PIXELS_BYTES), int64), pointer(runs, int64)
        for i in range(min(channels, SLICE_TERMS)):
            pointer(zeros, float32)[i] = 0

        while True:
            job = next_job(counter)
            if job >= groups * panels * blocks:
                return
            panel, first_row = job // blocks, job % blocks * block_rows
            count = min(block_rows, rows - first_row)
            note_pixels(pixels, panel // panels, first_row, count, shape, window, a, c, dst)

            for first_tap in range(0, taps, slice_taps):
                first_ky, first_kx = divmod(first_tap, window.width)
                for channel in range(0, channels, SLICE_TERMS):
                    depth, resume = min(SLICE_TERMS, channels - channel), first_tap + channel > 0
                    row = 0
                    while row < count:
                        height = tile_rows if count - row > 2 else 1  # a last row or two go singly
                        run_count, ky, kx = 0, first_ky, first_kx
                        for tap in range(first_tap, min(first_tap + slice_taps, taps)):
                            dy, dx = ky * window.dilation_y, kx * window.dilation_x
                            shift = 4 * (dy * a.strides[2] + dx * a.strides[3] + channel)
                            at, needed = run_count * (height + 1), False
                            run[at] = packed + ((panel * taps + tap) * channels + channel) * row_bytes
                            for r in range(height):
                                pixel = min(row + r, count - 1) * FIELDS
                                y, x = pixels[pixel + Y] + dy, pixels[pixel + X] + dx
                                inside = (y >= 0) & (y < image_height) & (x >= 0) & (x < image_width)
                                run[at + 1 + r] = pixels[pixel + ORIGIN] + shift if inside else zeros
                                needed |= inside
                            run_count += needed  # a tap that lies wholly in the padding is skipped
                            ky, kx = (ky + 1, 0) if kx + 1 == window.width else (ky, kx + 1)
                        if height == 1:
                            accumulate_row(runs, run_count, depth, sums + row * row_bytes, resume)
                        else:
                            accumulate_tile(runs, run_count, depth, sums + row * row_bytes, resume)
                        row += height

            column = panel % panels * width
            finish(sums, width, pixels, count, column, min(width, columns - column), c, dst, epilogue, spare)

    return kernel
