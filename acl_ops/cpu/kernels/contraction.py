"""GEMM and convolution. A job is a block of output pixels times some panels of weights.

The reduction goes in slices whose weights stay in cache while every tile of the block uses them. A tile
reads the image through the addresses of its taps, so there is no im2col buffer.
"""

from typing import Any

from numpy import int64, uint8

from acl_ops.cpu.job import BLOCK_ROWS, ContractionJob, Image
from acl_ops.cpu.kernels.lowlevel import call, fetch_and_add, inlined, pointer, reader, stack
from acl_ops.cpu.tile import MAX_ROWS, Block
from acl_ops.kernels import Window

SLICE_BYTES = 4096  # of one row of a tile
SLICE_TAPS = 64
PANEL_BYTES = 256  # of one row, at most

# What is noted about each pixel of a block: its index, and the address, y and x of its first tap.
N, Y, X, ORIGIN, TOP, LEFT = range(PIXEL := Block.PIXEL_FIELDS)
SUMS, WIDTH, PIXELS, ROWS, GROUP, COLUMN, COLUMNS = range(Block.FIELDS)
PIXELS_BYTES, SUMS_BYTES, BLOCK_BYTES = 8 * PIXEL * BLOCK_ROWS, PANEL_BYTES * BLOCK_ROWS, 8 * Block.FIELDS
RUNS_BYTES = 8 * (2 + (MAX_ROWS + 2) * SLICE_TAPS)

read_job = reader(ContractionJob(Image(*range(9)), Window(), (0, 0, 0, 0, 0), *range(9)))


@inlined
def note_pixels(pixels: Any, job: ContractionJob, group: int, first: int, count: int) -> None:
    image, window, (_, _, height, width, _) = job.image, job.window, job.shape
    n, y, x = first // (height * width), first // width % height, first % width
    for at in range(0, count * PIXEL, PIXEL):
        top, left = y * window.stride_y - window.top, x * window.stride_x - window.left
        pixels[at + N], pixels[at + Y], pixels[at + X], pixels[at + TOP], pixels[at + LEFT] = (
            n,
            y,
            x,
            top,
            left,
        )
        start = image.address + group * image.group_step + n * image.image_step
        pixels[at + ORIGIN] = start + top * image.row_step + left * image.pixel_step
        x += 1
        if x == width:
            x, y = 0, y + 1
            if y == height:
                y, n = 0, n + 1


@inlined
def taps_are_adjacent(job: ContractionJob, pixels: Any, rows: int) -> bool:
    """Whether each row of the window is one stretch of memory, for every pixel of a tile."""
    image, window = job.image, job.window
    adjacent = window.dilation_x == 1 and image.pixel_step == image.channel_bytes
    for at in range(0, rows * PIXEL, PIXEL):
        adjacent &= (pixels[at + LEFT] >= 0) & (pixels[at + LEFT] + window.width <= image.width)
    return adjacent


@inlined
def list_runs(
    runs: Any, job: ContractionJob, pixels: Any, rows: int, weights: int, part: tuple[int, ...], outside: int
) -> None:
    image, window = job.image, job.window
    tap, end_tap, ky, kx, first_byte, size = part
    merges = window.width > 1 and size == image.channel_bytes and taps_are_adjacent(job, pixels, rows)
    count, depth = 0, size // job.word_bytes
    while tap < end_tap:
        taps = min(window.width - kx, end_tap - tap) if merges else 1
        dy, dx = ky * window.dilation_y, kx * window.dilation_x
        shift = dy * image.row_step + dx * image.pixel_step + first_byte
        at, needed = 2 + count * (rows + 2), image.padding != 0
        runs[at], runs[at + 1] = (
            taps * depth,
            weights + (tap * image.channel_bytes + first_byte) * job.panel_width,
        )
        for row in range(rows):
            y, x = pixels[row * PIXEL + TOP] + dy, pixels[row * PIXEL + LEFT] + dx
            inside = (y >= 0) & (y < image.height) & (x >= 0) & (x < image.width)
            runs[at + 2 + row] = pixels[row * PIXEL + ORIGIN] + shift if inside else outside
            needed |= inside
        count += needed  # a run of nothing but zeros is skipped
        tap += taps
        ky, kx = (ky + 1, 0) if kx + taps == window.width else (ky, kx + taps)
    runs[0] = count


def contraction(counter: int, arguments: int) -> None:
    job = read_job(arguments)
    groups, rows, columns = job.shape[0], job.shape[1] * job.shape[2] * job.shape[3], job.shape[4]
    width, channel_bytes, taps = (
        job.panel_width,
        job.image.channel_bytes,
        job.window.height * job.window.width,
    )
    blocks, panels = (rows + job.block_rows - 1) // job.block_rows, (columns + width - 1) // width
    shares = (panels + job.panels_per_job - 1) // job.panels_per_job
    slice_taps = max(1, min(SLICE_TAPS, SLICE_BYTES // channel_bytes))
    is_sliced = taps > slice_taps or channel_bytes > SLICE_BYTES

    sums, outside, noted = stack(SUMS_BYTES), stack(SLICE_BYTES), stack(PIXELS_BYTES)
    runs, block = stack(RUNS_BYTES), stack(BLOCK_BYTES)
    fields = pointer(block, int64)
    fields[WIDTH] = width
    for i in range(min(taps * channel_bytes, SLICE_BYTES)):
        pointer(outside, uint8)[i] = job.image.padding

    while True:
        number = fetch_and_add(counter, 1)
        if number >= groups * shares * blocks:
            return
        group, first_panel = number // (shares * blocks), number // blocks % shares * job.panels_per_job
        first_row = number % blocks * job.block_rows
        count = min(job.block_rows, rows - first_row)
        tiles = (count + job.tile_rows - 1) // job.tile_rows
        short, longer = divmod(count, tiles)  # tiles differ by one row at most
        note_pixels(pointer(noted, int64), job, group, first_row, count)
        fields[GROUP] = group

        for panel in range(first_panel, min(panels, first_panel + job.panels_per_job)):
            weights = job.packed + (group * panels + panel) * taps * channel_bytes * width
            fields[COLUMN], fields[COLUMNS] = panel * width, min(width, columns - panel * width)
            for tap in range(0, taps, slice_taps):
                end_tap, (ky, kx) = min(taps, tap + slice_taps), divmod(tap, job.window.width)
                for first_byte in range(0, channel_bytes, SLICE_BYTES):
                    size = min(SLICE_BYTES, channel_bytes - first_byte)
                    part, row = (tap, end_tap, ky, kx, first_byte, size), 0
                    pointer(runs, int64)[1] = tap + first_byte > 0
                    for tile in range(tiles):
                        height, pixels = short + (tile < longer), noted + 8 * PIXEL * row
                        own_sums = sums + is_sliced * row * width * job.word_bytes
                        list_runs(
                            pointer(runs, int64), job, pointer(pixels, int64), height, weights, part, outside
                        )
                        call(pointer(job.tiles, int64)[height], runs, own_sums)
                        if end_tap == taps and first_byte + size == channel_bytes:
                            fields[SUMS], fields[PIXELS], fields[ROWS] = own_sums, pixels, height
                            call(job.finish, block, job.finish_arguments)
                        row += height
