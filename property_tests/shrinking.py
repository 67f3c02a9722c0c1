"""Shrinks a failing case with hypothesis, knob by knob."""

import contextlib
import time
from collections.abc import Callable

import hypothesis
from hypothesis import Phase, strategies
from hypothesis.database import InMemoryExampleDatabase

from property_tests.case import Case
from property_tests.operators import SPECS
from property_tests.strategies import QUIET


class _StillFails(Exception):
    pass


class _OutOfTime(BaseException):
    """Not an `Exception`, which hypothesis would take for one more failure to shrink."""


def shrink(case: Case, fails: Callable[[Case], bool], seconds: float) -> Case:
    """The simplest case found for which `fails` holds. It must hold for `case`, and is asked once a case."""
    spec, deadline = SPECS[case.op], time.monotonic() + seconds
    start = spec.settings_of(case)
    ladders = {name: knob.ladder(start[name]) for name, knob in spec.knobs.items()}
    ladders = {name: ladder for name, ladder in ladders.items() if len(ladder) > 1}
    if not ladders:
        return case
    answers = {case: True}
    best = (tuple(len(ladder) for ladder in ladders.values()), case)

    @hypothesis.settings(QUIET, database=InMemoryExampleDatabase(), phases=[Phase.reuse, Phase.shrink])
    @hypothesis.given(_rungs(len(ladders)))
    def attempt(rungs: tuple[int, ...]) -> None:
        nonlocal best
        if time.monotonic() > deadline:
            raise _OutOfTime
        pairs = zip(ladders.items(), rungs, strict=True)
        candidate = spec.build(
            start | {name: ladder[min(rung, len(ladder) - 1)] for (name, ladder), rung in pairs}
        )
        if candidate not in answers:
            answers[candidate] = fails(candidate)
        if answers[candidate]:
            best = min(best, (rungs, candidate), key=lambda found: found[0])
            raise _StillFails

    # The public way to hand hypothesis an example to shrink is as a fuzzer's input: a byte for each knob.
    with contextlib.suppress(_StillFails, _OutOfTime):
        with contextlib.suppress(_StillFails):
            attempt.hypothesis.fuzz_one_input(bytes(len(ladder) - 1 for ladder in ladders.values()))  # type: ignore[attr-defined]
        if best[0] != tuple(len(ladder) for ladder in ladders.values()):
            attempt()
    return best[1]


def _rungs(count: int) -> strategies.SearchStrategy[tuple[int, ...]]:
    """Nested by halves, so that hypothesis can reset many knobs in one step. A crash makes each step dear."""
    if count == 1:
        return strategies.tuples(strategies.integers(0, 255))
    return strategies.tuples(_rungs(count // 2), _rungs(count - count // 2)).map(
        lambda halves: halves[0] + halves[1]
    )
