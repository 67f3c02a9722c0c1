"""What the numba kernels are given. They read these from memory, as 64-bit words."""

from typing import NamedTuple

from acl_ops.kernels import Window

BLOCK_ROWS = 192  # at most


class Image(NamedTuple):
    address: int
    height: int
    width: int
    channel_bytes: int  # of one pixel and group
    group_step: int  # in bytes, as are the others
    image_step: int
    row_step: int
    pixel_step: int
    padding: int  # the byte that lies outside it


class ContractionJob(NamedTuple):
    image: Image
    window: Window
    shape: tuple[int, int, int, int, int]  # groups, N, H, W, columns
    packed: int
    word_bytes: int  # of one step along the reduction, and of a sum
    panel_width: int
    tile_rows: int
    block_rows: int
    panels_per_job: int
    tiles: int  # the address of a table of functions, by their count of rows
    finish: int
    finish_arguments: int


class Board:
    """The words through which threads share work, each group in a cache line of its own."""

    TICKET, FUNCTION, ARGUMENTS, YIELD = range(4)  # the ticket is odd while a launch is open
    BUSY, COUNTER, WORDS = 8, 16, 24
