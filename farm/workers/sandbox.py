"""A child process in which drivers may crash and hang."""

import contextlib
import fcntl
import hashlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self, TypeVar

from platformdirs import user_cache_path

from farm.workers.device import Launch
from farm.workers.sources import PACKAGES, package_folder

T = TypeVar("T")

START_SECONDS = 300.0  # for opening a device, and for each compilation, neither of which is a case's time
LAZY_COMPILE_FACTOR = 3  # drivers leave some of a compilation to the first launch
LOG_TAIL = 2000


class SandboxError(Exception):
    """The call raised an exception. The sandbox lives on."""


class SandboxDied(SandboxError):
    """The process is gone. `cause` is a signal's name, an exit status or "timeout"."""

    def __init__(self, cause: str, log: str = "") -> None:
        super().__init__(cause, log)
        self.cause, self.log = cause, log

    def __str__(self) -> str:
        return f"{self.cause}: {self.log.splitlines()[-1]}" if self.log else self.cause


class Sandbox:
    def __init__(self, launch: Launch) -> None:
        self.notes: dict[str, Any] = {}  # what the child has told during the current call
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        paths = (
            launch.env.get("PYTHONPATH"),
            str(import_folder()),
            *launch.paths,
            os.environ.get("PYTHONPATH"),
        )
        env = os.environ | launch.env | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        command = [*launch.launcher, launch.python or sys.executable, "-P", "-m", "farm.workers.child"]
        (their_in, our_out), (our_in, their_out), (lifeline, held) = os.pipe(), os.pipe(), os.pipe()
        self._requests, self._replies = (
            Connection(our_out, readable=False),
            Connection(our_in, writable=False),
        )
        self._held = Connection(held, readable=False)
        try:
            self._process = subprocess.Popen(
                command,
                stdin=their_in,
                stdout=their_out,
                stderr=self._log,
                pass_fds=[lifeline],
                env=env,
                cwd=launch.cwd,
                start_new_session=True,
            )
            _kill_group_on_hangup(lifeline, self._process.pid)
        except OSError as error:
            raise SandboxDied(f"cannot start {command[0]}", str(error)) from None
        finally:
            for descriptor in (their_in, their_out, lifeline):
                os.close(descriptor)
        self._readable = select.poll()
        self._readable.register(our_in, select.POLLIN)

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float = START_SECONDS) -> T:
        self.notes.clear()
        logged = os.fstat(self._log.fileno()).st_size
        try:
            self._requests.send((function, arguments))
            deadline, compile_began, grace = time.monotonic() + timeout, time.monotonic(), 0.0
            while self._readable.poll(min(max(0, deadline - time.monotonic()) * 1000, 2**31 - 1)):
                tag, value = self._replies.recv()
                if tag == "result":
                    return value
                if tag == "error":
                    raise SandboxError(value)
                self.notes[tag] = value
                if tag == "compiling":
                    compile_began = time.monotonic()
                    deadline = compile_began + timeout + START_SECONDS
                elif tag == "compiled":
                    grace += LAZY_COMPILE_FACTOR * (time.monotonic() - compile_began)
                    deadline = time.monotonic() + timeout + grace
            cause = "timeout"
        except (EOFError, OSError):
            cause = self._cause_of_death()
        log = os.pread(self._log.fileno(), LOG_TAIL, logged).decode(errors="replace").strip()
        self.close()
        raise SandboxDied(cause, log)

    def _cause_of_death(self) -> str:
        try:
            status = self._process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            return "closed pipe"
        return signal.Signals(-status).name if -status in list(signal.Signals) else f"exit status {status}"

    def kill(self) -> None:
        """Safe from another thread: a call in progress then fails."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    @property
    def closed(self) -> bool:
        return self._log.closed

    def close(self) -> None:
        if self.closed:
            return
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver, where no signal reaches
            self._process.wait(timeout=10)
        for end in (self._requests, self._replies, self._held, self._log):
            end.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _kill_group_on_hangup(pipe: int, group: int) -> None:
    """However this process ends, its end of the pipe closes, and the kernel then kills the group."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def import_folder() -> Path:
    """Links to our packages alone: their own folder may hold a numpy that an emulated Python cannot load."""
    targets = [package_folder(name) for name in PACKAGES]
    folder = user_cache_path("farm") / "imports" / hashlib.sha256(repr(targets).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        with contextlib.suppress(FileExistsError):
            (folder / target.name).symlink_to(target)
    return folder
