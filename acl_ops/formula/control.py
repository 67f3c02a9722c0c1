"""Variables, branches and loops. Only a `Variable` carries a value out of a branch or a loop."""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Self

from acl_ops.formula.emitter import EMITTER, Handle
from acl_ops.formula.value import Kind, Operand, Value, apply, as_kind, kind_of


class Variable(Value):
    def __init__(self, initial: Operand, *, _for_spare_lanes: bool = False) -> None:
        super().__init__(kind_of(initial), EMITTER.get().variable(kind_of(initial), _for_spare_lanes))
        self.set(initial)

    @property
    def handle(self) -> Handle:
        return EMITTER.get().read(self.kind, self._handle)

    def now(self) -> Value:
        """Its present value, which a later `set` leaves alone."""
        return Value(self.kind, self.handle)

    def set(self, value: Operand) -> None:
        EMITTER.get().write(self._handle, as_kind(self.kind, value))

    def __iadd__(self, value: Operand) -> Self:
        self.set(self + value)
        return self


def when(condition: Value) -> AbstractContextManager[object]:
    return EMITTER.get().branch(as_kind(Kind.BOOL, condition))


def loop(*limits: Operand) -> Iterator[Value]:
    """As `range`, without a step. Never leave it by `break` or `return`."""
    with EMITTER.get().loop(*_range(limits)) as counter:
        yield Value(Kind.INT, counter)


def sweep(*limits: Operand) -> Iterator[Value]:
    """A `loop` whose rounds may run side by side, so they set no variable from outside it."""
    with EMITTER.get().sweep(*_range(limits)) as counter:
        yield Value(Kind.INT, counter)


def _range(limits: tuple[Operand, ...]) -> list[Value]:
    return [as_kind(Kind.INT, limit) for limit in (0, *limits)[-2:]]


def fold(
    count: Operand,
    term: Callable[[Value], Any],
    combine: Callable[..., Any],
    identity: Any,
    append: Callable[..., Any] | None = None,
) -> Any:
    """Combines `term(0)` to `term(count - 1)` in any order. Terms may be tuples, if `identity` is one.

    For those, `append` may be a cheaper `combine` for a term that comes after all that the total holds.
    """
    if not isinstance(identity, tuple):
        return fold(count, lambda k: (term(k),), lambda a, b: (combine(*a, *b),), (identity,))[0]
    lanes = EMITTER.get().spare_lanes
    totals = [Variable(part, _for_spare_lanes=True) for part in identity]
    for k in sweep(count):
        for total, part in zip(
            totals, (append or combine)(tuple(t.now() for t in totals), term(k)), strict=True
        ):
            total.set(part)
    result = tuple(total.now() for total in totals)
    if lanes == 1:
        return result
    while lanes := lanes // 2:
        result = combine(result, tuple(apply(f"rotate {lanes}", part.kind, part) for part in result))
    return tuple(apply("first_lane", part.kind, part) for part in result)


def sum_of(count: Operand, term: Callable[[Value], Value], zero: float = 0.0) -> Value:
    return fold(count, term, operator.add, zero)
