"""GEMM and convolution. A job is a block of output pixels times some panels of weights.

A tile reads the image in place and leaves out the taps that lie in the padding, so there is no im2col buffer.
"""

from numpy import int64

from acl_ops.cpu.job import BLOCK_PIXELS, ContractionJob, Line, Strided, Tiles, Triple, Zone
from acl_ops.cpu.kernels.lowlevel import call, fetch_and_add, inlined, pointer, reader, stack, write

PANEL_BYTES = 256  # of one pixel's sums, at most
SUMS_BYTES = PANEL_BYTES * BLOCK_PIXELS
MESSAGE_BYTES = 256
ZONE_BYTES = 8 * 14
BYTES_PER_FINISH = 2**14  # of sums, which stay in the first-level cache
NO_LIMITS = 0x7F800000_FF800000  # -inf and inf

read_job, read_zone = reader(ContractionJob()), reader(Zone())


@inlined
def locate(operand: Strided, group: int, pixel: Triple) -> int:
    steps = operand.steps
    return (
        operand.address
        + group * operand.group_step
        + pixel[0] * steps[0]
        + pixel[1] * steps[1]
        + pixel[2] * steps[2]
    )


@inlined
def pixel_of(zone: Zone, number: int) -> tuple[Triple, int]:
    """And how many pixels its line has from there on."""
    outer, middle, inner = 0, 0, number
    if number >= zone.extents[2]:  # dividing is slow
        line, inner = divmod(number, zone.extents[2])
        outer, middle = divmod(line, zone.extents[1])
    first, second, _ = zone.order
    n = outer if first == 0 else middle if second == 0 else inner
    y = outer if first == 1 else middle if second == 1 else inner
    x = outer if first == 2 else middle if second == 2 else inner
    return (zone.corner[0] + n, zone.corner[1] + y, zone.corner[2] + x), zone.extents[2] - inner


@inlined
def multiply_line(
    job: ContractionJob,
    zone: Zone,
    pixel: Triple,
    count: int,
    panel: tuple[int, int, int, int],
    memory: tuple[int, int, int, int],
) -> None:
    """One slice of the channels, for `count` pixels in a line."""
    group, column, weights, first_byte = panel
    sums, zeros, message, is_plain = memory
    axis, width, size = zone.order[2], job.panel_width, min(job.slice_bytes, job.channel_bytes - first_byte)
    columns, is_last = min(width, job.columns - column), first_byte + size == job.channel_bytes
    image = (
        locate(job.image, group, pixel) + zone.first_ky * job.tap_steps[0] + zone.first_kx * job.tap_steps[1]
    )
    tap_bytes, row_bytes = job.channel_bytes * width, width * job.word_bytes
    weights += (zone.first_ky * job.window[1] + zone.first_kx) * tap_bytes + first_byte * width
    window_columns, depth = zone.columns, size >> (job.word_bytes >> 1)
    if job.tap_steps[1] == size == job.channel_bytes:  # a row of the window is one stretch of memory
        window_columns, depth = 1, depth * zone.columns

    start, start_step = (sums, row_bytes) if first_byte else (zeros, 0)
    if is_plain and job.addend.address and not first_byte:
        start, start_step = locate(job.addend, group, pixel) + 4 * column, job.addend.steps[axis]
    out, out_step, limits = sums, row_bytes, NO_LIMITS
    if is_plain and is_last:
        out, out_step, limits = locate(job.dst, group, pixel) + 4 * column, job.dst.steps[axis], job.limits

    tiles = (count + job.tile_rows - 1) // job.tile_rows
    short, longer = divmod(count, tiles)  # tiles differ by one row at most
    for rows, repeats, done in ((short + 1, longer, 0), (short, tiles - longer, longer * (short + 1))):
        if repeats:
            step, taps = job.image.steps[axis], (job.window[1] * tap_bytes, tap_bytes)
            reduction = image + first_byte + done * step, step, weights, zone.rows, window_columns, depth
            ends = start + done * start_step, start_step, out + done * out_step, out_step
            write(message, Tiles(repeats, *reduction, job.tap_steps, taps, *ends, columns, limits))
            call(pointer(job.tiles, int64)[rows], message, 0)
    if is_last and not is_plain:
        direction = int(axis == 0), int(axis == 1), int(axis == 2)
        write(message, Line(sums, width, count, group, column, columns, pixel, direction))
        call(job.finish, message, job.finish_arguments)


def contraction(counter: int, arguments: int) -> None:
    job = read_job(arguments)
    width, panels = job.panel_width, (job.columns + job.panel_width - 1) // job.panel_width
    blocks = (job.pixels + job.block_pixels - 1) // job.block_pixels
    shares = (job.groups * panels + job.panels_per_job - 1) // job.panels_per_job
    per_finish = BYTES_PER_FINISH // (width * job.word_bytes * job.tile_rows) * job.tile_rows
    is_sliced = job.slice_bytes < job.channel_bytes
    sums, zeros, message = stack(SUMS_BYTES), stack(PANEL_BYTES), stack(MESSAGE_BYTES)
    for i in range(PANEL_BYTES // 8):
        pointer(zeros, int64)[i] = 0

    while True:
        share, block = divmod(fetch_and_add(counter, 1), blocks)
        if share >= shares:
            return
        first_pixel, end_pixel = block * job.block_pixels, min(job.pixels, (block + 1) * job.block_pixels)
        first_zone = job.zones
        while read_zone(first_zone).end <= first_pixel:
            first_zone += ZONE_BYTES
        for panel in range(
            share * job.panels_per_job, min(job.groups * panels, (share + 1) * job.panels_per_job)
        ):
            group, column = panel // panels, panel % panels * width
            weights = job.packed + panel * job.window[0] * job.window[1] * job.channel_bytes * width
            is_plain = int(job.dst.address != 0 and job.columns - column >= job.fewest_plain_columns)
            longest = BLOCK_PIXELS if is_plain else per_finish
            for first_byte in range(0, job.channel_bytes, job.slice_bytes):
                number, at = first_pixel, first_zone
                while number < end_pixel:
                    zone = read_zone(at)
                    pixel, count = pixel_of(
                        zone, number - zone.end + zone.extents[0] * zone.extents[1] * zone.extents[2]
                    )
                    count = min(count, end_pixel - number, longest)
                    own_sums = sums + is_sliced * (number - first_pixel) * width * job.word_bytes
                    multiply_line(
                        job,
                        zone,
                        pixel,
                        count,
                        (group, column, weights, first_byte),
                        (own_sums, zeros, message, is_plain),
                    )
                    number += count
                    at += ZONE_BYTES * (number == zone.end)
