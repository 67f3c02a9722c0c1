"""The CPU's copies. They work in blocks that stay in the cache, and reorder lanes within registers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from acl_ops.formula import Array, Index, Value, loop, minimum, select, specialised, sweep
from acl_ops.formula.value import apply
from acl_ops.plan import SHORT_ROW, Plan
from acl_ops.tensor_info import MAX_RANK, ceil_div, round_up
from acl_ops.view import View

BLOCK = 2**15  # elements
SIDE = 64  # of a square block
MOST_WAYS = 4  # rows that are interleaved in registers


class Blocks(NamedTuple):
    """Of one axis."""

    size: Any
    extent: Any

    def span(self, block: Value) -> tuple[Value, Value]:
        return block * self.size, minimum((block + 1) * self.size, self.extent)

    def vectors(self, block: Value, lanes: int) -> Iterator[Value]:
        """Where each starts. The last overlaps the one before it, so that all are whole."""
        start, stop = self.span(block)
        for vector in loop((stop - start + lanes - 1) >> lanes.bit_length() - 1):
            yield minimum(start + vector * lanes, self.extent - lanes)


def _unrolled(start: Value, stop: Value) -> Iterator[Value]:
    """A `loop` for a body so short that counting would slow it."""
    for k in loop(whole := (stop - start) >> 2):
        first = start + 4 * k
        yield from (first + n for n in range(4))
    yield from loop(start + 4 * whole, stop)


def copy_in_blocks(plan: Plan, src: View, dst: View) -> None:
    """The views' axes are merged, and in the order of `dst`'s memory."""
    src, dst = (view.with_rank(round_up(len(view.shape), MAX_RANK)) for view in (src, dst))
    shape, lanes, last = dst.shape, plan.device.lanes, len(dst.shape) - 1
    inner = min(range(last, -1, -1), key=lambda axis: abs(src.strides[axis]) or float("inf"))
    steps = src.strides[last], dst.strides[last]
    transposes = inner != last and src.strides[inner] == dst.strides[last] == 1
    if steps in ((1, 1), (-1, 1)) and shape[last] >= lanes:
        _shuffle(plan, src, dst, "forward" if steps[0] > 0 else "backward", last, 0)
    elif steps in ((0, 1), (1, 1)) and shape[last] >= lanes // 4:
        _launch(plan, _copy_rows, src, dst, (last - 1, last), along=sweep)
    elif transposes and min(shape[inner], shape[last]) >= lanes:
        _launch(
            plan, _transpose_squares, src.permuted(*_swapped(last, inner)), dst, (inner, last), lanes=lanes
        )
    elif transposes and dst.strides[inner] == shape[last] <= MOST_WAYS and shape[inner] >= lanes:
        _shuffle(plan, src, dst, "interleave", inner, last)
    elif transposes and src.strides[last] == shape[inner] <= MOST_WAYS and shape[last] >= lanes:
        _shuffle(plan, src, dst, "deinterleave", last, inner)
    else:
        long = [axis for axis in range(last + 1) if shape[axis] >= SHORT_ROW] or [shape.index(max(shape))]
        x = min(long, key=lambda axis: abs(src.strides[axis]) + abs(dst.strides[axis]))
        y = min(
            (axis for axis in range(last + 1) if axis != x),
            key=lambda axis: (shape[axis] == 1, min(abs(src.strides[axis]), abs(dst.strides[axis]))),
        )
        _launch(plan, _copy_rows, src, dst, (y, x), along=_unrolled)


def _swapped(last: int, inner: int) -> list[int]:
    return [{last: inner, inner: last}.get(axis, axis) for axis in range(last + 1)]


def _launch(
    plan: Plan, formula: Callable[..., None], src: View, dst: View, axes: tuple[int, ...], **constants: Any
) -> None:
    """Puts `axes` last, and launches over the others and the blocks of the last two."""
    others = [axis for axis in range(len(dst.shape)) if axis not in axes]
    src, dst = src.permuted(*others, *axes), dst.permuted(*others, *axes)
    *whole, rows, columns = dst.shape[len(others) :]
    width = min(columns, max(SIDE, BLOCK // rows // SIDE * SIDE))
    height = min(rows, max(SIDE, BLOCK // width // SIDE * SIDE))
    shape = (*dst.shape[: len(others)], ceil_div(rows, height), ceil_div(columns, width), 1)
    blocks = Blocks(height, rows), Blocks(width, columns)
    plan.launch(formula, shape, src, dst, *blocks, rounds=math.prod(whole) * height * width, **constants)


@specialised(1)
def _copy_rows(
    at: Index, src: Array, dst: Array, rows: Blocks, columns: Blocks, along: Callable[..., Iterator[Value]]
) -> None:
    *outer, band, strip, _ = at
    for y in loop(*rows.span(band)):
        for x in along(*columns.span(strip)):
            dst[*outer, y, x] = src[*outer, y, x]


def _shuffle(plan: Plan, src: View, dst: View, pattern: str, x: int, across: int) -> None:
    """Along axis `x`, with a vector for each position `across`."""
    lanes = plan.device.lanes
    if pattern in ("forward", "backward"):
        src, dst, x, across = src.with_rank(len(src.shape) + 1), dst.with_rank(len(dst.shape) + 1), x + 1, 0

    def in_vectors(view: View) -> View:
        strides = list(view.strides)
        strides[x], strides[across] = 1, strides[across] if abs(strides[x]) == 1 else lanes
        return view.restrided(view.shape, tuple(strides), (1 - lanes) * (view.strides[x] < 0))

    y = max(axis for axis in range(len(dst.shape)) if axis not in (x, across))
    ways = dst.shape[across]
    _launch(
        plan,
        _shuffle_rows,
        in_vectors(src),
        in_vectors(dst),
        (across, y, x),
        pattern=pattern,
        ways=ways,
        lanes=lanes,
    )


@specialised(1)
def _shuffle_rows(
    at: Index, src: Array, dst: Array, rows: Blocks, columns: Blocks, pattern: str, ways: int, lanes: int
) -> None:
    """For each column, the side that is interleaved moves on by `ways` elements."""
    *outer, band, strip, _ = at
    places = range(ways * lanes)
    src_step, dst_step, order = {
        "forward": (1, 1, places),
        "backward": (-1, 1, places[::-1]),
        "interleave": (1, ways, [n % ways * lanes + n // ways for n in places]),
        "deinterleave": (ways, 1, [n % lanes * ways + n // lanes for n in places]),
    }[pattern]
    for y in loop(*rows.span(band)):
        for x in columns.vectors(strip, lanes):
            for lane in sweep(lanes):
                vectors = [src[*outer, way, y, x * src_step + lane] for way in range(ways)]
                for way, vector in enumerate(_shuffled(vectors, order, lane)):
                    dst[*outer, way, y, x * dst_step + lane] = vector


@specialised(1)
def _transpose_squares(at: Index, src: Array, dst: Array, rows: Blocks, columns: Blocks, lanes: int) -> None:
    """dst[y, x] = src[x, y]. Each stage swaps the off-diagonal quarters of smaller squares."""
    *outer, band, strip, _ = at
    for y in rows.vectors(band, lanes):
        for x in columns.vectors(strip, lanes):
            for lane in sweep(lanes):
                square, half = [src[*outer, x + k, y + lane] for k in range(lanes)], lanes
                while half := half // 2:
                    left = [n + (lanes - half) * bool(n & half) for n in range(lanes)]
                    order = [*left, *[n + half for n in left]]
                    for k in (k for k in range(lanes) if not k & half):
                        square[k], square[k + half] = _shuffled([square[k], square[k + half]], order, lane)
                for k, vector in enumerate(square):
                    dst[*outer, y + k, x + lane] = vector


def _shuffled(vectors: list[Value], order: Sequence[int], lane: Value) -> list[Value]:
    """Element n of the vectors in a row becomes their element `order[n]`. LLVM folds this into few steps."""
    lanes, results = len(order) // len(vectors), []
    for first in range(0, len(order), lanes):
        takers: defaultdict[tuple[int, int], int] = defaultdict(int)  # lanes as bits, by vector and rotation
        for n, source in enumerate(order[first : first + lanes]):
            takers[source // lanes, (source - n) % lanes] |= 1 << n
        result: Any = None
        for (source, turn), bits in takers.items():
            turned = (
                apply(f"rotate {turn}", vectors[source].kind, vectors[source]) if turn else vectors[source]
            )
            result = turned if result is None else select(bits >> lane & 1 != 0, turned, result)
        results.append(result)
    return results
