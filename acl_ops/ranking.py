"""Ranks, and greedy non-maximum suppression. Neither sorts: each pick is a reduction in two steps."""

from collections.abc import Sequence
from typing import NamedTuple

from acl_ops.formula import Array, Index, Kind, Value, fold, maximum, minimum, select, sum_of, when
from acl_ops.plan import Plan
from acl_ops.tensor_info import DataType, ceil_div
from acl_ops.view import View

CHUNK = 2048  # candidates in the first step of a reduction
DROPPED = -(2**31)  # the key of a candidate that is out of the running
NONE = -1  # the class and the box of a pick that found nothing
CLASS, BOX = 0, 1  # the columns of picks


def key_of(score: Value) -> Value:
    """An integer that orders as the score does, on devices that flush subnormal numbers too."""
    bits = score.reinterpreted()
    magnitude = bits & 0x7FFFFFFF
    return select(magnitude > 0x7F800000, DROPPED, select(bits < 0, -magnitude, magnitude))


def ahead(a: Index, b: Index) -> Value:
    """Of two pairs of a key and a position. Among equal keys the earlier comes first."""
    return (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def foremost(a: Index, b: Index) -> Index:
    is_first = ahead(a, b)
    return tuple(select(is_first, x, y) for x, y in zip(a, b, strict=True))


def _span(chunk: Value, length: Value) -> tuple[Value, Value]:
    return chunk * CHUNK, minimum(length - chunk * CHUNK, CHUNK)


def count_ahead(plan: Plan, values: View, pivots: View, margin: float | None = None) -> View:
    """For each row and chunk, how many values exceed that at the row's pivot; floats by over `margin`.

    With no margin, equal values count too if they come earlier.
    """
    rows, length = values.shape
    counts = plan.scratch("counts", (rows, ceil_div(length, CHUNK)), DataType.S32)
    plan.launch(_count_ahead, (*counts.shape, 1), values, pivots, counts, margin, rounds=min(length, CHUNK))
    return counts


def _count_ahead(at: Index, values: Array, pivots: Array, counts: Array, margin: Value | None) -> None:
    row, chunk, _ = at
    (first, count), place = (
        _span(chunk, values.shape[1]),
        minimum(maximum(pivots[row], 0), values.shape[1] - 1),
    )
    pivot = values[row, place]

    def is_ahead(n: Value) -> Value:
        value = values[row, first + n]
        if margin is None:
            return ahead((value, first + n), (pivot, place))
        return value - pivot > margin if value.kind is Kind.FLOAT else value > pivot

    counts[row, chunk] = sum_of(count, is_ahead, 0)


def rank_from(counts: Array, row: Value) -> Value:
    return sum_of(counts.shape[1], lambda chunk: counts[row, chunk], 0)


class Suppression(NamedTuple):
    threshold: float  # of the intersection over the union
    per_class: int  # picks at most
    pixel: float = 0.0  # added to each side's length: 1 if both corners belong to the box


def pick_boxes(plan: Plan, keys: View, boxes: View, count: int, suppression: Suppression) -> View:
    """The best `count` of the (classes, boxes) `keys`, leaving out what overlaps a better box of its class.

    `boxes` is (4, boxes), two low corners and then two high ones. It overwrites `keys`.
    """
    classes, length = keys.shape
    plan.require_launches(2 * count)
    chunks = ceil_div(length, CHUNK)
    leaders = plan.scratch("leaders", (2, classes, chunks), DataType.S32)
    in_a_row = leaders.restrided((2, classes * chunks), (classes * chunks, 1))
    picks = plan.scratch("picks", (count, 2), DataType.S32)
    for step in range(count):
        views = keys, boxes, leaders, picks
        plan.launch(
            _suppress, (classes, chunks, 1), *views, step, suppression, rounds=min(length, CHUNK) + step
        )
        plan.launch(_pick, (1,), in_a_row, picks, step, length, rounds=classes * chunks)
    return picks


def _suppress(
    at: Index, keys: Array, boxes: Array, leaders: Array, picks: Array, step: Value, rule: Suppression
) -> None:
    """Drops what the last pick rules out from a chunk, and finds the chunk's leader."""
    own, chunk, _ = at
    last_class, last = (picks.get((step - 1, column), step > 0, NONE) for column in (CLASS, BOX))
    with when((step == 0) | (last_class == own)):
        is_full = sum_of(step, lambda earlier: picks[earlier, CLASS] == own, 0) >= rule.per_class
        picked = [boxes[side, maximum(last, 0)] for side in range(4)]
        first, count = _span(chunk, keys.shape[1])

        def survivor(n: Value) -> Index:
            box = first + n
            overlaps = _overlaps(picked, [boxes[side, box] for side in range(4)], rule)
            key = select((overlaps & (step > 0)) | (box == last) | is_full, DROPPED, keys[own, box])
            keys[own, box] = key
            return key, box

        key, box = fold(count, survivor, foremost, (DROPPED, 0))
        leaders[0, own, chunk], leaders[1, own, chunk] = key, own * keys.shape[1] + box


def _overlaps(a: Sequence[Value], b: Sequence[Value], rule: Suppression) -> Value:
    def area(box: Sequence[Value]) -> Value:
        return maximum(box[2] - box[0] + rule.pixel, 0) * maximum(box[3] - box[1] + rule.pixel, 0)

    common = area([(minimum if side >= 2 else maximum)(a[side], b[side]) for side in range(4)])
    return common > rule.threshold * (area(a) + area(b) - common)


def _pick(at: Index, leaders: Array, picks: Array, step: Value, length: Value) -> None:
    key, place = fold(leaders.shape[1], lambda n: (leaders[0, n], leaders[1, n]), foremost, (DROPPED, 0))
    picks[step, CLASS] = select(key == DROPPED, NONE, place // length)
    picks[step, BOX] = select(key == DROPPED, NONE, place % length)


def count_picks(plan: Plan, picks: View, dst: View, times: int = 1) -> None:
    plan.launch(_count_picks, (1,), picks, dst.with_rank(1), times, rounds=picks.shape[0])


def _count_picks(at: Index, picks: Array, dst: Array, times: Value) -> None:
    dst[0] = times * sum_of(picks.shape[0], lambda n: picks[n, BOX] != NONE, 0)


def gather_picked(plan: Plan, src: View, picks: View, dst: View) -> None:
    """Row n of `dst` is the row of `src` that pick n names, or zeros. Rows are the first of three axes."""
    plan.launch(_gather_picked, dst.shape, src, picks, dst)


def _gather_picked(at: Index, src: Array, picks: Array, dst: Array) -> None:
    box = picks[at[0], BOX]
    dst[at] = src.get((box, *at[1:]), box != NONE)
