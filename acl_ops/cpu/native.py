"""The numba kernels as native functions, and the team of threads that runs them."""

import ctypes
import functools
import hashlib
import importlib
import os
import threading
from importlib.metadata import version
from pathlib import Path

from acl_ops.cpu import compiler
from acl_ops.cpu.isa import host
from acl_ops.cpu.job import Board

PACKAGE = Path(__file__).parents[1]
SOURCES = ("cpu/kernels/*.py", "cpu/job.py")


@functools.cache
def digest(*patterns: str) -> str:
    """Of some of the package's files."""
    texts = [path.read_bytes() for pattern in patterns for path in sorted(PACKAGE.glob(pattern))]
    return hashlib.sha256(b"".join(texts)).hexdigest()


@functools.cache
def numba_version() -> str:
    return version("numba")


@functools.cache
def numba_kernel(module: str, name: str) -> int:
    """Its address. Numba's own cache goes by path and time, so it is cold wherever the source was copied."""

    def to_ir() -> str:
        from acl_ops.cpu.kernels.lowlevel import ir_of

        return ir_of(getattr(importlib.import_module(f"acl_ops.cpu.kernels.{module}"), name))

    return compiler.load(name, host(), repr((name, numba_version(), digest(*SOURCES))), to_ir)


class Team:
    """Helper threads for one process. They take jobs from the same counter as the calling thread."""

    def __init__(self, helpers: int) -> None:
        self.process = os.getpid()
        self._lead, self._follow = (
            compiler.SIGNATURE(numba_kernel("team", name)) for name in ("lead", "follow")
        )
        self._board = (ctypes.c_int64 * Board.WORDS)()
        self._board[Board.YIELD] = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
        self._leading = threading.Lock()
        self._asleep: list[threading.Event] = []
        for _ in range(helpers):
            threading.Thread(target=self._help, name="acl_ops", daemon=True).start()

    def _help(self) -> None:
        alarm = threading.Event()
        while True:
            self._follow(self._board, None)
            alarm.clear()
            self._asleep.append(alarm)
            alarm.wait()

    def run(self, launch: ctypes.Array[ctypes.c_int64]) -> bool:
        """Takes the addresses of a function and its arguments. False if another thread has the team."""
        if not self._leading.acquire(blocking=False):
            return False
        try:
            while self._asleep:
                self._asleep.pop().set()
            self._lead(self._board, launch)
        finally:
            self._leading.release()
        return True
