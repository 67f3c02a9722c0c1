"""Reductions over a window that slides along any axes, for pooling and local normalisation."""

from collections.abc import Callable
from typing import Any, NamedTuple

from acl_ops.device import MAX_INDEX
from acl_ops.formula import Array, Index, Value, Variable, loop, maximum, minimum, when, within
from acl_ops.plan import Plan
from acl_ops.reduction import Reducer, Totals
from acl_ops.rules import unsupported
from acl_ops.view import View


class Span(NamedTuple):
    """A window along one axis, and the padding around that axis."""

    size: Any
    stride: Any
    before: Any
    after: Any

    def start(self, position: Value) -> Value:
        return position * self.stride - self.before


Spans = tuple[Span | None, ...]  # for each axis, with None where there is no window


def slide(plan: Plan, formula: Callable[..., None], src: View, dst: View, spans: Spans, *more: Any) -> None:
    """Launch `formula(at, src, dst, spans, *more)` over `dst`."""
    rounds = 0
    for extent, span in zip(src.shape[::-1], spans[::-1], strict=True):
        if span:
            rounds = span.size * (rounds + 1)
            if extent + sum(span) > MAX_INDEX:
                unsupported("src: the window, its stride and its padding reach beyond 32-bit indices")
    plan.launch(formula, dst.shape, src, dst, spans, *more, rounds=rounds)


def over_window(
    at: Index, src: Array, spans: Spans, reducer: Reducer, term: Callable[[Index], Totals]
) -> Totals:
    """Combines `term(index)` for the indices of `src` in the window of the output `at`."""
    totals = [Variable(part) for part in reducer.identity(src.kind)]

    def visit(index: Index) -> None:
        axis = len(index)
        if axis == len(at):
            combined = reducer.combine(tuple(total.now() for total in totals), term(index))
            for total, part in zip(totals, combined, strict=True):
                total.set(part)
        elif (span := spans[axis]) is None:
            visit((*index, at[axis]))
        elif axis < len(at) - 1:
            start = span.start(at[axis])
            for position in loop(maximum(start, 0), minimum(start + span.size, src.shape[axis])):
                visit((*index, position))
        else:  # all lanes take the same tap, so that their loads stay evenly spaced
            for tap in loop(span.size):
                position = span.start(at[axis]) + tap
                with when(within(position, src.shape[axis])):
                    visit((*index, position))

    visit(())
    return tuple(total.now() for total in totals)
