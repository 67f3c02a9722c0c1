"""Reductions along any axes of any view, and the normalisations that are built on them."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from acl_ops.formula import (
    Array,
    Index,
    Kind,
    Value,
    Variable,
    fold,
    maximum,
    minimum,
    select,
    specialised,
    sweep,
    when,
)
from acl_ops.plan import SHORT_ROW, Plan
from acl_ops.tensor_info import FLOATS, QUANTIZED, DataType, Shape, ceil_div
from acl_ops.view import View, merge_axes

Totals = tuple[Value, ...]

NOWHERE = 2**31 - 1  # the position of the best of no elements
GPU_CHUNK = 512  # terms for one invocation
CPU_BLOCK = 2**14  # elements that stay in the cache, and are worth a thread
CPU_STREAMS = 32  # rows that are read side by side and still prefetched
LONG_ROW = 512  # from which more vectors at a time repay the longer end of a row
USUAL_RANK = 5  # lower ranks are raised to it, to share a compiled variant


@dataclass(frozen=True)
class Reducer:
    operation: Callable[[Value, Value], Value]
    float_identity: float
    integer_identity: int

    def identity(self, kind: Kind) -> tuple[float, ...]:
        return (self.integer_identity if kind is Kind.INT else self.float_identity,)

    def combine(self, a: Totals, b: Totals) -> Totals:
        return (self.operation(a[0], b[0]),)

    def over(self, count: Value, element: Callable[[Value], Totals], kind: Kind) -> Totals:
        return fold(count, element, self.combine, self.identity(kind))


class Search(Reducer):
    """Totals are the best value and its first position. `operation` says whether one beats another."""

    def identity(self, kind: Kind) -> tuple[float, ...]:
        return (*super().identity(kind), NOWHERE)

    def combine(self, a: Totals, b: Totals) -> Totals:
        wins = self.operation(b[0], a[0]) | (b[0] == a[0]) & (b[1] < a[1])
        return select(wins, b[0], a[0]), select(wins, b[1], a[1])

    def over(self, count: Value, element: Callable[[Value], Totals], kind: Kind) -> Totals:
        def append(a: Totals, b: Totals) -> Totals:
            wins = self.operation(b[0], a[0])
            return select(wins, b[0], a[0]), select(wins, b[1], a[1])

        def position_if_best(k: Value) -> Value:
            value, position = element(k)
            return select(value == best, position, NOWHERE)

        best, found = fold(count, element, self.combine, self.identity(kind), append)
        position = Variable(found)
        with when(found == NOWHERE):  # nothing beat the identity, but something may equal it
            position.set(fold(count, position_if_best, minimum, NOWHERE))
        return best, position.now()


SUM, PRODUCT = Reducer(operator.add, 0.0, 0), Reducer(operator.mul, 1.0, 1)
MIN, MAX = Reducer(minimum, math.inf, 2**31 - 1), Reducer(maximum, -math.inf, -(2**31))
ARG_MIN, ARG_MAX = Search(operator.lt, math.inf, 2**31 - 1), Search(operator.gt, -math.inf, -(2**31))


def same(x: Value) -> Value:
    return x


def square(x: Value) -> Value:
    return x * x


class Mean(NamedTuple):
    count: Any

    def __call__(self, total: Value) -> Value:
        """Of integers, it rounds toward zero."""
        if total.kind is not Kind.INT:
            return total / self.count
        raised = select(total < 0, total + (self.count - 1), total)
        sign = raised >> 31
        return (raised ^ sign) // self.count ^ sign


class Reduction(NamedTuple):
    """finish(reducer over term(x)). Each function is a module's own, or a named tuple that can be called."""

    reducer: Reducer
    term: Callable[..., Value] = same
    finish: Any = None


class Normaliser(Protocol):
    """A named tuple. Its statistics are found in turn, and each may use those before it."""

    @property
    def reducers(self) -> tuple[Reducer, ...]: ...

    def __call__(self, x: Value, *known: Value) -> Value:
        """The term of the next statistic or, once all are known, the result."""


def reduce(
    plan: Plan, reduction: Reduction, src: View, axes: Shape, dst: View, known: Sequence[View] = ()
) -> None:
    """`dst` and `known` are 1 long on `axes`. The term also gets the elements of `known`.

    Long axes, and those that do not merge, take several steps. A `Search` takes one axis.
    """
    depth, (src, *known, dst) = _arranged(axes, src, *known, dst)
    sources, kept = [src], src.shape[depth:]
    is_real = src.dtype in (*FLOATS, *QUANTIZED)
    dtypes = [DataType.F32 if is_real else DataType.S32] + [DataType.S32] * isinstance(
        reduction.reducer, Search
    )
    while True:
        chunk, (length, *others) = _chunk(plan, sources[0]), sources[0].shape[:depth]
        if depth == 1 and length <= chunk:
            return _step(plan, reduction, sources, known, [dst.with_rank(1 + len(kept))], chunk)
        shape = (ceil_div(length, chunk), *others, *kept)
        partials = [plan.scratch("partials", shape, dtype) for dtype in dtypes]
        _step(plan, reduction._replace(finish=None), sources, known, partials, chunk)
        flat = (math.prod(shape[:depth]), *kept)
        sources = [view.restrided(flat, view.strides[depth - 1 :]) for view in partials]
        depth, known, reduction = 1, [], reduction._replace(term=same)


def normalise(plan: Plan, normaliser: Normaliser, src: View, axes: Shape, dst: View) -> None:
    """In one kernel if the rows are short enough, and else with one reduction for each statistic."""
    dst = dst.with_rank(len(src.shape))
    depth, rows = _arranged(axes, src, dst)
    if depth == 1 and (length := rows[0].shape[0]) <= _chunk(plan, rows[0]):
        rows = _for_launch(plan, rows)
        rounds = length * (len(normaliser.reducers) + 1)
        return plan.launch(_normalise_row, rows[0].shape[1:], *rows, normaliser, rounds=rounds)
    known: list[View] = []
    for reducer in normaliser.reducers:
        statistic = plan.scratch("statistic", reduced_shape(src.shape, axes))
        reduce(plan, Reduction(reducer, normaliser), src, axes, statistic, known)
        known.append(statistic)
    plan.map(_normalise_element, normaliser, src, *known, dst)


def reduced_shape(shape: Shape, axes: Shape) -> Shape:
    return tuple([1 if axis in axes else extent for axis, extent in enumerate(shape)])


def _arranged(axes: Shape, src: View, *others: View) -> tuple[int, list[View]]:
    """How many axes are left of `axes` once merged, and the views with those first, from the inmost."""
    views = [view.broadcast(src.shape) for view in (src, *others)]

    def merged(chosen: list[int]) -> list[Shape]:
        walks = (src.shape, *[view.strides for view in views])
        return merge_axes(*[tuple([walk[axis] for axis in chosen]) for walk in walks])

    inner, outer = merged(sorted(axes)), merged([a for a in range(len(src.shape)) if a not in axes])
    shape, *strides = [(*reduced[::-1], *kept) for reduced, kept in zip(inner, outer, strict=True)]
    return len(inner[0]), [view.restrided(shape, own) for view, own in zip(views, strides, strict=True)]


def _runs_along(plan: Plan, src: View) -> bool:
    """Whether vectors should go along the first axis, which is reduced, and not along the last."""
    is_nearer = src.shape[0] >= SHORT_ROW and abs(src.strides[0]) <= abs(src.strides[-1])
    return plan.device.backend == "cpu" and (is_nearer or src.shape[-1] == 1)


def _chunk(plan: Plan, src: View) -> int:
    """How much of the first axis one index takes."""
    if plan.device.backend != "cpu":
        return GPU_CHUNK
    return CPU_BLOCK if _runs_along(plan, src) else max(CPU_STREAMS, CPU_BLOCK // src.shape[-1])


def _for_launch(plan: Plan, views: Sequence[View]) -> list[View]:
    tail = (1,) * _runs_along(plan, views[0])
    filler = (1,) * (USUAL_RANK - len(views[0].shape) - len(tail))
    return [
        view.restrided(
            (view.shape[0], *filler, *view.shape[1:], *tail),
            (view.strides[0], *filler, *view.strides[1:], *tail),
        )
        for view in views
    ]


def _step(
    plan: Plan,
    reduction: Reduction,
    sources: Sequence[View],
    known: Sequence[View],
    outputs: Sequence[View],
    chunk: int,
) -> None:
    views = iter(_for_launch(plan, [*sources, *known, *outputs]))
    groups = [tuple([next(views) for _ in group]) for group in (sources, known, outputs)]
    length, *rest = groups[0][0].shape
    shape = (ceil_div(length, chunk), *rest)
    formula = _reduce_long_chunk if length >= LONG_ROW and _runs_along(plan, sources[0]) else _reduce_chunk
    rounds = min(length, chunk) * (1 + isinstance(reduction.reducer, Search))
    plan.launch(formula, shape, *groups, chunk, reduction, rounds=rounds)


def _reduce_chunk(
    at: Index,
    sources: Sequence[Array],
    known: Sequence[Array],
    outputs: Sequence[Array],
    chunk: Value,
    reduction: Reduction,
) -> None:
    (part, *rest), (values, *positions), (reducer, term, finish) = at, sources, reduction
    first, statistics = part * chunk, [array[0, *rest] for array in known]

    def element(k: Value) -> Totals:
        index = (first + k, *rest)
        return term(values[index], *statistics), positions[0][index] if positions else first + k

    count = minimum(chunk, values.shape[0] - first)
    totals = reducer.over(count, element, values.kind)
    for output, total in zip(outputs, [finish(*totals)] if finish else totals, strict=True):
        output[at] = total


@specialised(4)
def _reduce_long_chunk(*arguments: Any) -> None:
    _reduce_chunk(*arguments)


def _normalise_row(at: Index, src: Array, dst: Array, normaliser: Normaliser) -> None:
    known: list[Value] = []

    def term(k: Value) -> Value:
        return normaliser(src[k, *at], *known)

    for reducer in normaliser.reducers:
        known.append(fold(src.shape[0], term, reducer.operation, reducer.float_identity))
    for k in sweep(src.shape[0]):
        dst[k, *at] = term(k)


def _normalise_element(at: Index, normaliser: Normaliser, *arrays: Array) -> None:
    arrays[-1][at] = normaliser(*[array[at] for array in arrays[:-1]])
