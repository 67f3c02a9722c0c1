"""How a contraction is cut up on the CPU: its pixels into zones and blocks, and its channels into slices."""

import itertools
import math
from collections.abc import Iterator

from acl_ops.cpu.job import BLOCK_PIXELS, Zone
from acl_ops.kernels import Contraction
from acl_ops.tensor_info import ceil_div, round_up

CACHED_WEIGHTS = 2**18  # bytes that stay in the second-level cache beside a block of the image
JOBS_PER_THREAD = 8


def _stretches(
    outputs: int, inputs: int, taps: int, stride: int, pad: int, dilation: int
) -> Iterator[tuple[int, ...]]:
    """Along one axis, the runs of outputs with the same taps: start, length, first tap, count of taps."""
    start = 0
    while start < outputs:
        origin = start * stride - pad
        first, end = (min(taps, max(0, ceil_div(edge - origin, dilation))) for edge in (0, inputs))
        # The tap before each of these is the next to cross that edge.
        crossings = [
            ceil_div(edge + pad - (tap - 1) * dilation, stride)
            for edge, tap in ((0, first), (inputs, end))
            if tap
        ]
        stop = min([outputs, *crossings])
        yield start, stop - start, first, end - first
        start = stop


def zones(kernel: Contraction, tile_rows: int) -> list[Zone]:
    (_, batch, height, width, _), window, end, found = kernel.finish.shape, kernel.window, 0, []
    along_y = _stretches(
        height, kernel.a.shape[2], window.height, window.stride_y, window.top, window.dilation_y
    )
    along_x = _stretches(
        width, kernel.a.shape[3], window.width, window.stride_x, window.left, window.dilation_x
    )
    for (y, rows, *ky), (x, columns, *kx) in itertools.product(along_y, along_x):
        extents = batch, rows, columns
        last = 2 if columns >= min(tile_rows, max(extents)) else extents.index(max(extents))
        order = ((1, 2, 0), (0, 2, 1), (0, 1, 2))[last]
        end += math.prod(extents)
        found.append(
            Zone(end, (0, y, x), order, (extents[order[0]], extents[order[1]], extents[last]), *ky, *kx)
        )
    return found


def blocking(kernel: Contraction, tile_rows: int, threads: int, cache_bytes: int) -> tuple[int, int, int]:
    """The channels in a slice, as words; and the pixels and panels of a job.

    All are as many as can be, so long as the weights stay cached and the threads end together.
    """
    (groups, panels, taps, words, width), pixels = kernel.b.shape, math.prod(kernel.finish.shape[1:4])
    panel_bytes, panels = taps * words * width * kernel.b.dtype.size, groups * panels
    cached = min(CACHED_WEIGHTS, cache_bytes)
    per_job = min(panels, max(1, cached // panel_bytes))
    blocks, wanted = ceil_div(pixels, BLOCK_PIXELS), JOBS_PER_THREAD * threads * (threads > 1)
    if blocks * ceil_div(panels, per_job) < wanted:
        per_job = max(1, blocks * panels // wanted)
        blocks = max(blocks, min(ceil_div(wanted, panels), ceil_div(pixels, 4 * tile_rows)))
    per_slice = round_up(ceil_div(words, ceil_div(panel_bytes, cached)), 16)
    return per_slice, round_up(ceil_div(pixels, blocks), tile_rows), per_job
