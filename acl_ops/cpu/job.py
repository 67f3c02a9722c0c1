"""What the native parts of the CPU back end tell each other, as 64-bit words in memory."""

from typing import NamedTuple

BLOCK_PIXELS = 192  # at most

Triple = tuple[int, int, int]  # along N, H and W


class Strided(NamedTuple):
    address: int = 0
    group_step: int = 0  # in bytes, as are the others
    steps: Triple = (0, 0, 0)


class Zone(NamedTuple):
    """A box of output pixels whose windows lose the same taps to the padding. It is walked in lines."""

    end: int = 0  # how many pixels it and the zones before it have
    corner: Triple = (0, 0, 0)
    order: Triple = (0, 1, 2)  # of its axes; lines run along the last
    extents: Triple = (0, 0, 0)  # in that order
    first_ky: int = 0
    rows: int = 0  # of the window that remain
    first_kx: int = 0
    columns: int = 0


class ContractionJob(NamedTuple):
    image: Strided = Strided()  # where the first tap of each output pixel lies
    tap_steps: tuple[int, int] = (0, 0)
    window: tuple[int, int] = (0, 0)
    channel_bytes: int = 0
    slice_bytes: int = 0  # of the channels, whose weights stay in cache while a block uses them
    zones: int = 0
    pixels: int = 0
    groups: int = 0
    columns: int = 0
    packed: int = 0
    word_bytes: int = 0  # of one step along the reduction, and of a sum
    panel_width: int = 0
    block_pixels: int = 0
    panels_per_job: int = 0
    tile_rows: int = 0
    tiles: int = 0  # the address of a table of functions, by their count of rows
    finish: int = 0
    finish_arguments: int = 0
    # Without `finish`, a tile starts from the addend, if there is one, clamps, and writes straight to dst.
    addend: Strided = Strided()
    dst: Strided = Strided()
    limits: int = 0  # two F32
    fewest_plain_columns: int = 0  # in a panel that takes that path


class Tiles(NamedTuple):
    """For `count` tiles in a line. Addresses are those of the first row, and steps are in bytes."""

    count: int  # type: ignore[assignment]
    image: int
    image_step: int
    weights: int
    window_rows: int
    window_columns: int
    depth: int
    image_tap_steps: tuple[int, int]
    weights_tap_steps: tuple[int, int]
    start: int  # what the sums start from
    start_step: int
    sums: int
    sums_step: int
    columns: int
    limits: int


class Line(NamedTuple):
    """Sums that are handed to a contraction's `finish`."""

    sums: int
    width: int
    pixels: int
    group: int
    column: int
    columns: int
    corner: Triple
    direction: Triple  # from one pixel to the next


class Board:
    """The words through which threads share work, each group in a cache line of its own."""

    TICKET, FUNCTION, ARGUMENTS, YIELD = range(4)  # the ticket is odd while a launch is open
    BUSY, COUNTER, WORDS = 8, 16, 24
