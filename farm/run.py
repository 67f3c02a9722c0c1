"""A run from start to report, or from where it was stopped."""

import fcntl
import os
import signal
import sqlite3
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.console import Console

from farm import cluster
from farm.config import Config
from farm.discovery import local_devices, select
from farm.errors import UsageError
from farm.plan import Plan
from farm.progress import Display
from farm.scheduler import Scheduler
from farm.transport import DirectTransport, Transport
from farm.triage.recheck import Recheck
from farm.triage.rounds import triage
from reports import coverage, directory
from reports.assemble import assemble
from reports.model import Report
from reports.render import terminal
from reports.store import FILE_NAME, CaseBatch, Store
from reports.trends import night_of

NO_ROOM = (sqlite3.OperationalError, OSError)


def open_transport(plan: Plan, config: Config, console: Console) -> Transport:
    def warn(message: str) -> None:
        console.print(message, markup=False, highlight=False, soft_wrap=True)

    if plan.address:
        own = local_devices(config.model_copy(update={"discover": False}), plan.targets, warn)
        transport = cluster.connect(plan.address, own)
        try:
            select(transport.devices(), plan.devices)
        except UsageError:
            transport.close()
            raise
        return transport
    devices = select(local_devices(config, plan.targets, warn, plan.devices), plan.devices)
    return DirectTransport(devices) if plan.no_ray else cluster.embedded(devices)


@contextmanager
def claim(folder: Path, *, new: bool) -> Iterator[Store]:
    """The store of a run directory, which no other run may use meanwhile."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"{folder}: another run is using this directory") from None
        except OSError as error:
            raise UsageError(f"{folder}: {error.strerror}") from None
        if new:
            refuse_if_used(folder)
        yield stack.enter_context(Store(folder, writable=True))


def refuse_if_used(folder: Path) -> None:
    if (folder / FILE_NAME).exists():
        raise UsageError(f"{folder}: holds a run already; choose another --out, or continue it with --resume")


def begin(store: Store, plan: Plan, notes: Mapping[str, Any], given: Sequence[CaseBatch]) -> None:
    for number, batch in enumerate(given):
        store.add_batch(number, batch)
    for name, value in {**notes, "legend": coverage.legend(plan.ops)}.items():
        store.set_note(name, value)
    plan.save(store)  # last: a store with a plan can be resumed


def carry_out(plan: Plan, store: Store, transport: Transport, console: Console) -> list[str]:
    """Sweep and triage. Returns the problems that the store may be too full to record."""
    began, spent = time.monotonic(), store.note("seconds", 0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stopped = "the run ended with an internal error"
    try:
        store.set_note("findings", None)
        store.set_note("stopped", "the run was killed, or is still going on")
        recheck = Recheck(store, plan.timeout)
        with (
            Display(console, plan.cases) as display,
            closing(Scheduler(plan, store, transport, display.swept, recheck)) as scheduler,
        ):
            benches = scheduler.run(plan.duration and plan.duration - spent)
            findings = triage(plan, store, benches, recheck.findings(), display.triaged)
        store.set_note("findings", [finding.to_dict() for finding in findings])
        stopped = ""
    except KeyboardInterrupt:
        stopped = "the run was interrupted"
    except NO_ROOM as error:
        stopped = f"the run was stopped by the system: {error}"
    except Exception:  # the results so far still deserve their report
        traceback.print_exc()
    finally:
        with suppress(*NO_ROOM):
            store.set_note("seconds", spent + time.monotonic() - began)
            store.set_note("stopped", stopped)
    return [stopped] if stopped else []


def conclude(store: Store, problems: Sequence[str], console: Console) -> int:
    report = assemble([store])
    report.problems += [problem for problem in problems if problem not in report.problems]
    with suppress(*NO_ROOM):
        store.set_note("night", night_of(report))
    if problems:
        console.print(f"Continue with: farm run --resume {store.folder}", markup=False, soft_wrap=True)
    return publish(report, store.folder)


def publish(report: Report, folder: Path) -> int:
    """Write the files and the closing table. Returns the exit status."""
    try:
        directory.write(report, folder)
    except OSError as error:
        report.problems.append(f"the report could not be written to {folder}: {error.strerror}")
    terminal.show(report, folder, Console())
    return report.exit_status
