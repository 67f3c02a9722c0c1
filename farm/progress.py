"""Live progress on the terminal, or a line now and then in a log."""

import time
from collections import Counter
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

LOG_SECONDS = 30
MAX_BARS = 24


class Display:
    def __init__(self, console: Console, cases: int | None) -> None:
        self._console, self._cases = console, cases
        columns = [TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()]
        self._bars = Progress(
            *columns,
            TextColumn("{task.fields[note]}", style="red"),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not console.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._positions: dict[str, int] = {}
        self._failures: Counter[str] = Counter()
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def swept(self, device: str, position: int, failures: int) -> None:
        self._positions[device] = position
        self._failures[device] += failures
        if device in self._tasks or len(self._tasks) < MAX_BARS:
            self._show(
                device,
                position,
                self._cases,
                f"{self._failures[device]} failed" * bool(self._failures[device]),
            )
        if self._log_is_due():
            positions = list(self._positions.values())
            self._console.print(
                f"{sum(positions):,} results from {len(positions)} devices, {self._failures.total():,} failed"
            )

    def triaged(self, unexplained: int) -> None:
        self._show("shrinking and mapping failures", 0, None, f"{unexplained} unexplained")
        if self._log_is_due():
            self._console.print(f"shrinking and mapping failures: {unexplained:,} unexplained")

    def _show(self, name: str, completed: int, total: int | None, note: str) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(name, total=total, note="")
        self._bars.update(self._tasks[name], completed=completed, note=note)

    def _log_is_due(self) -> bool:
        if due := not self._console.is_terminal and time.monotonic() - self._logged > LOG_SECONDS:
            self._logged = time.monotonic()
        return due
