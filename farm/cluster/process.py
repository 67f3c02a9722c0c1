"""The child process that holds a Ray node. Whichever of parent and child outlives the other clears up."""

import contextlib
import os
import pickle
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NoReturn

import psutil

from farm.cluster.line import Line
from farm.cluster.settings import Settings, prepare_home
from farm.errors import ConnectionLost, UsageError

LEAVE_SECONDS = 3.0  # for telling the head, which would otherwise hold this node's devices for a while
REJOIN_SECONDS = 2.0


class NodeProcess:
    def __init__(self, settings: Settings) -> None:
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # there is a line for each device
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 2**16), most_files))
        self._folder = Path(tempfile.mkdtemp(prefix="farm-"))
        ours, theirs = socket.socketpair()
        self.line = Line(ours)
        try:
            (self._folder / "settings").write_bytes(pickle.dumps(settings))
            with theirs, (self._folder / "log").open("wb") as log:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=theirs.fileno(),
                    stdout=log,
                    stderr=log,
                    env=prepare_home(self._folder, settings.role),
                    cwd=self._folder,
                    start_new_session=True,
                )
        except BaseException as error:
            shutil.rmtree(self._folder)
            if isinstance(error, OSError):
                raise UsageError(f"Ray did not start in {self._folder.parent}: {error.strerror}") from None
            raise

    def await_start(self) -> None:
        """Raises `UsageError` with the reason if the node does not come up."""
        try:
            self.line.receive()
        except BaseException as error:
            log = self._folder / "log"
            last_words = log.read_text(errors="replace").strip()[-500:] if log.exists() else ""
            self.stop()
            if isinstance(error, ConnectionLost):
                raise UsageError(f"Ray did not start: {last_words}") from None
            raise

    def stop(self) -> None:
        self.line.hang_up()
        if self._process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(LEAVE_SECONDS + 2)
            _clear_up(self._process.pid, self._folder)
            self._process.wait()


def _clear_up(session: int, folder: Path) -> None:
    """Ray's workers leave the node's process group, but not its session. Sandboxes die with them."""
    deadline = time.monotonic() + 5
    while sum(_kill_if_in(session, pid) for pid in psutil.pids()) and time.monotonic() < deadline:
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


def _kill_if_in(session: int, pid: int) -> bool:
    with contextlib.suppress(OSError, psutil.Error):
        if os.getsid(pid) == session and pid != os.getpid():
            os.kill(pid, signal.SIGKILL)
            return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False


def _live() -> NoReturn:
    """The child's life. Its threads run Ray, so that nothing keeps it from seeing its parent go."""
    parent, folder = Line(socket.socket(fileno=os.dup(0))), Path.cwd()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    settings, leaving = pickle.loads((folder / "settings").read_bytes()), threading.Event()

    def run_node() -> None:
        try:
            from farm.cluster import node

            node.run(settings, folder, parent, leaving)
        except Exception as error:
            parent.send(error if isinstance(error, UsageError) else UsageError(f"Ray failed: {error}"))
        finally:
            parent.hang_up()

    signal.signal(signal.SIGTERM, lambda *_: parent.hang_up())  # systemd signals every process of a unit
    thread = threading.Thread(target=run_node, daemon=True)
    thread.start()
    parent.hung_up(within=None)
    leaving.set()
    thread.join(LEAVE_SECONDS if settings.role.joins else 0)
    _clear_up(os.getpid(), folder)
    os._exit(0)


if __name__ == "__main__":
    _live()
