"""`farm run`, on cases that are drawn and worked out once for all the faults."""

import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console

from farm import run
from farm.feed import draw_batch, pack_trial, pack_trials
from farm.plan import Plan
from farm.transport import DirectTransport
from farm.workers.bench import Bench
from farm.workers.device import Device
from property_tests.case import Case
from property_tests.operators import SUITES
from property_tests.outcome import Outcome
from reports.assemble import assemble
from reports.model import Report
from reports.store import BATCH, CaseBatch, Store, unpack

TIMEOUT = 5.0  # seconds a case; a healthy one takes milliseconds

_pack_trials, _unpack = functools.cache(pack_trials), functools.cache(unpack)
_trials: dict[int, bytes] = {}  # by the id of a case, which `_unpack` keeps alive


def outcome_of(case: Case, bench: Bench) -> Outcome:
    """For a case from `Cases.each`. Its references are worked out when a device first needs them."""
    if id(case) not in _trials:
        _trials[id(case)] = pack_trial(case)
    return bench.run([_trials[id(case)]], TIMEOUT)[0].outcome


class Cases(NamedTuple):
    """Those of `farm run --suite SUITE --seed SEED --cases COUNT`."""

    suite: str
    seed: int
    count: int  # a multiple of BATCH

    def batches(self) -> Iterator[CaseBatch]:
        return (_batch(self.suite, self.seed, number) for number in range(self.count // BATCH))

    def each(self) -> Iterator[Case]:
        for batch in self.batches():
            yield from _unpack(batch.packed)

    @contextmanager
    def store(self) -> Iterator[tuple[Plan, Store]]:
        started = datetime.now(UTC).isoformat()
        plan = Plan(self.suite, list(SUITES[self.suite]), self.seed, started, self.count, None, TIMEOUT)
        with tempfile.TemporaryDirectory() as folder, Store(Path(folder), writable=True) as store:
            run.begin(store, plan, {}, list(self.batches()))
            yield plan, store


@functools.cache
def _batch(suite: str, seed: int, number: int) -> CaseBatch:
    return draw_batch(list(SUITES[suite]), seed, number)


def report_of(
    cases: Cases,
    outcomes: Mapping[str, Sequence[Outcome]],
    probes: Mapping[str, Any],
    earlier: Report | None = None,
) -> Report:
    """With drift, and without triage. Both mappings are by device id."""
    with cases.store() as (_, store):
        store.set_note("past statistics", [asdict(row) for row in earlier.statistics] if earlier else [])
        for device, results in outcomes.items():
            store.update_device(device, probes=probes[device])
            store.add_results(device, 0, {}, [(outcome, age) for age, outcome in enumerate(results)])
        return assemble([store])


class _Prepared(DirectTransport):
    def share(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return _pack_trials(*arguments) if function is pack_trials else super().share(function, *arguments)


def full_run(cases: Cases, device: Device) -> Report:
    """The farm's own sweep and triage."""
    with cases.store() as (plan, store), closing(_Prepared([device])) as transport:
        if problems := run.carry_out(plan, store, transport, Console(quiet=True)):
            raise SystemExit(problems[0])
        return assemble([store])
