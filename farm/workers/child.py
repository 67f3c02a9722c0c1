"""The sandbox process, which calls the functions that its parent sends."""

import faulthandler
import logging
import os
import resource
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

_replies: list[Connection] = []


def tell(tag: str, value: Any = None) -> None:
    _replies[0].send((tag, value))


class _CompileNotice(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell("compiled" if getattr(record, "finished", False) else "compiling")


def serve() -> None:
    requests = Connection(os.dup(0), writable=False)
    _replies.append(Connection(os.dup(1), readable=False))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a target prints must not reach the pipe
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path.append(str(Path.cwd()))  # for the modules of --target
    compile_log = logging.getLogger("acl_ops.compile")
    compile_log.addHandler(_CompileNotice())
    compile_log.setLevel(logging.INFO)
    while True:
        try:
            function, arguments = requests.recv()
        except EOFError:
            return
        try:
            reply = ("result", function(*arguments))
        except Exception as error:
            logging.exception("%s failed", function.__name__)
            reply = ("error", f"{type(error).__name__}: {error}")
        tell(*reply)


if __name__ == "__main__":
    from farm.workers import child  # the same module that the called functions import

    child.serve()
