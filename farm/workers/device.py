"""How to reach one device on one host."""

import socket
from dataclasses import dataclass, field
from typing import Any

LIBRARY_BACKENDS = ("cpu", "cl", "gles")
LIBRARY_FACTORY = "farm.workers.library:LibraryTarget"


def this_host() -> str:
    return socket.gethostname().partition(".")[0]


@dataclass(frozen=True)
class Launch:
    """How a sandbox process is started."""

    launcher: tuple[str, ...] = ()  # a prefix of the command, such as oclgrind or ssh
    python: str | None = None  # the default is that of the host
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    paths: tuple[str, ...] = ()  # searched after our own packages, where a PYTHONPATH in `env` comes before


@dataclass(frozen=True)
class Device:
    host: str
    backend: str
    name: str
    factory: str  # MODULE:CALLABLE, which returns the target
    options: dict[str, Any] = field(default_factory=dict)  # its keyword arguments
    launch: Launch = Launch()
    emulated: bool = False
    complaint: str | None = None  # a pattern in the sandbox's output that fails a case, for checking drivers
    origin: tuple[str, ...] = ()  # the options that add it, for a `farm repro` line

    @property
    def id(self) -> str:
        return f"{self.host}/{self.backend}/{self.name}"
