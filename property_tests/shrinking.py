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

Rungs = tuple[int, ...]  # for each knob, a position on its ladder


class _StillFails(Exception):
    pass


class _OutOfTime(BaseException):
    """Not an `Exception`, which hypothesis would take for one more failure to shrink."""


def shrink(case: Case, fails: Callable[[Case], bool], seconds: float) -> Case:
    """The simplest case found for which `fails` holds. It must hold for `case`, and is asked once a case."""
    spec, deadline = SPECS[case.op], time.monotonic() + seconds
    start = spec.settings_of(case)
    ladders = {name: knob.ladder(start[name]) for name, knob in spec.knobs.items()}
    tops = tuple(len(ladder) - 1 for ladder in ladders.values())
    answers = {case: True}
    failing: dict[Rungs, Case] = {}

    def fails_at(rungs: Rungs) -> bool:
        if time.monotonic() > deadline:
            raise _OutOfTime
        rungs = tuple(map(min, rungs, tops))
        candidate = spec.build({name: ladders[name][rung] for name, rung in zip(ladders, rungs, strict=True)})
        if candidate not in answers:
            answers[candidate] = fails(candidate)
        if answers[candidate]:
            failing[rungs] = candidate
        return answers[candidate]

    with contextlib.suppress(_OutOfTime):
        if fails_at(tops):  # a case from a file may be one that the knobs cannot rebuild
            _let_hypothesis_shrink(tops, fails_at)
            # hypothesis bisects, and so steps over the 3 below a failing 31.
            for i in range(len(tops)):
                best = min(failing)
                any(fails_at((*best[:i], rung, *best[i + 1 :])) for rung in range(best[i]))
    return failing[min(failing)] if failing else case


def _let_hypothesis_shrink(start: Rungs, fails_at: Callable[[Rungs], bool]) -> None:
    movable = [i for i, rung in enumerate(start) if rung]

    @hypothesis.settings(QUIET, database=InMemoryExampleDatabase(), phases=[Phase.reuse, Phase.shrink])
    @hypothesis.given(_rungs(len(movable)))
    def attempt(drawn: Rungs) -> None:
        chosen = dict(zip(movable, drawn, strict=True))
        if fails_at(tuple(chosen.get(i, 0) for i in range(len(start)))):
            raise _StillFails

    # The public way to hand hypothesis an example to shrink is as a fuzzer's input: a byte for each knob.
    with contextlib.suppress(_StillFails):
        attempt.hypothesis.fuzz_one_input(bytes(filter(None, start)))  # type: ignore[attr-defined]
    with contextlib.suppress(_StillFails):
        attempt()


def _rungs(count: int) -> strategies.SearchStrategy[Rungs]:
    """Nested by halves, so that hypothesis can reset many knobs in one step. A crash makes each step dear."""
    if count <= 1:
        return strategies.tuples(*[strategies.integers(0, 255)] * count)
    halves = strategies.tuples(_rungs(count // 2), _rungs(count - count // 2))
    return halves.map(lambda pair: pair[0] + pair[1])
