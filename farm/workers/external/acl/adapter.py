"""The process that runs adapter.cpp, and the memory that it shares with this one."""

import mmap
import os
import resource
import signal
import subprocess
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

import numpy as np

from acl_ops.status import Status
from property_tests.case import MAX_ELEMENTS
from property_tests.target import StrayWriteError

CAPACITY = 8 * MAX_ELEMENTS  # bytes of address space; the file behind it is only as long as a case needs

Fields = Mapping[str, Iterable[object]]


class Adapter:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._file = os.memfd_create("acl-tensors")
        os.ftruncate(self._file, CAPACITY)
        self._memory = np.frombuffer(mmap.mmap(self._file, CAPACITY), np.uint8)
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        self._process = subprocess.Popen(
            [*command, str(self._file), str(CAPACITY)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[self._file],
            env=os.environ | env,
            text=True,
            errors="replace",
        )
        weakref.finalize(self, _close, self._process, self._file)

    def memory(self, size: int) -> np.ndarray:
        """The shared memory, cut to `size` bytes. An access past them faults."""
        os.ftruncate(self._file, size)
        return self._memory[:size]

    def ask(self, command: str, fields: Fields | None = None) -> str:
        """Raises `ConfigurationError` if ACL refuses, and dies as the adapter did if ACL crashes."""
        assert self._process.stdin and self._process.stdout
        parts = (" ".join([key, *map(str, words)]) for key, words in (fields or {}).items())
        try:
            print(command, *parts, sep=";", file=self._process.stdin, flush=True)
        except BrokenPipeError:
            self._die()
        verdict, _, text = (self._process.stdout.readline() or self._die()).rstrip("\n").partition(" ")
        if verdict == "refused":
            Status.unsupported(text).raise_if_error()  # ACL does not tell invalid from unsupported
        if verdict == "stray":
            raise StrayWriteError(text)
        if verdict == "threw":
            raise RuntimeError(text)
        return text

    def _die(self) -> NoReturn:
        status = self._process.wait()
        if status < 0:
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            signal.raise_signal(-status)
        os._exit(status or 1)


def _close(process: "subprocess.Popen[str]", file: int) -> None:
    with process:
        process.kill()
    os.close(file)
