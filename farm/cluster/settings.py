"""What a node is to be, and the environment that keeps Ray private and quiet."""

import json
import os
import secrets
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from farm.errors import UsageError
from farm.workers.actor import SURROUNDINGS
from farm.workers.device import Device
from farm.workers.sandbox import import_folder

TLS_FILES = ("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
RAY_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its address with a socket to a public resolver
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    "RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1",
    "RAY_RUNTIME_ENV_PY_MODULES_CACHE_SIZE_GB": "0.05",
    "RAY_BACKEND_LOG_LEVEL": "warning",
    "RAY_ROTATION_MAX_BYTES": "1000000",
    "RAY_ROTATION_BACKUP_COUNT": "1",
    "RAY_gcs_server_request_timeout_seconds": "10",
    "RAY_nums_py_gcs_reconnect_retry": "1",
    "RAY_py_gcs_connect_timeout_s": "5",
    "OPENBLAS_NUM_THREADS": "1",
}


class Role(Enum):
    HEAD = auto()
    WORKER = auto()
    CALLER = auto()  # `farm run --address`, which is a node for as long as it runs
    EMBEDDED = auto()  # head and caller in one

    @property
    def joins(self) -> bool:
        return self in (Role.WORKER, Role.CALLER)

    @property
    def calls(self) -> bool:
        return self in (Role.CALLER, Role.EMBEDDED)


@dataclass(frozen=True)
class Settings:
    role: Role
    host: str  # of the head
    port: int
    cores: int  # offered for drawing cases and computing references
    devices: tuple[Device, ...] = ()

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16) or set(host) & set(":/"):
        raise UsageError(f"--address {address}: expected HOST:PORT, as `farm head` prints it")
    return host, int(port)


def token_path() -> Path:
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token").absolute()


def token_source() -> str:
    return "$RAY_AUTH_TOKEN" if os.environ.get("RAY_AUTH_TOKEN") else str(token_path())


def _token(role: Role) -> str:
    if role is Role.EMBEDDED:
        return secrets.token_hex(32)
    path = token_path()
    try:
        token = os.environ.get("RAY_AUTH_TOKEN")
        if not token and role is Role.HEAD and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(32))
        token = (token or path.read_text(encoding="ascii", errors="replace")).strip()
    except OSError as error:
        raise UsageError(
            f"{path}: {error.strerror}; copy the token file that `farm head` names to here,"
            " or set RAY_AUTH_TOKEN"
        ) from None
    if not (token and token.isascii() and token.isprintable()):
        raise UsageError(f"{token_source()}: not a token; expected one line of ASCII text")
    return token


def _tls() -> dict[str, str]:
    if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
        return {}
    for name in TLS_FILES:
        if not os.access(os.environ.get(name, ""), os.R_OK):
            raise UsageError(f"RAY_USE_TLS is set, so {name} must name a file that can be read")
    return {"RAY_USE_TLS": "1"} | {name: str(Path(os.environ[name]).absolute()) for name in TLS_FILES}


def prepare_home(folder: Path, role: Role) -> dict[str, str]:
    """Furnish a private folder for Ray's processes, and return their environment."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # or a head asks cloud metadata addresses
    (folder / "token").write_text(_token(role))
    users = {name: value for name, value in os.environ.items() if name != "RAY_AUTH_TOKEN"}
    (folder / "surroundings").write_text(json.dumps([str(Path.cwd()), users]))
    return {
        **{name: value for name, value in users.items() if not name.startswith("RAY_")},
        **({} if role is Role.EMBEDDED else _tls()),
        **RAY_ENVIRONMENT,
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(import_folder()), users.get("PYTHONPATH")))),
        SURROUNDINGS: str(folder / "surroundings"),
    }
