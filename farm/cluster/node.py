# mypy: allow-untyped-calls, disable-error-code="attr-defined"
"""Starts and watches a Ray node, with none of the processes that the farm has no use for.

`ray start` cannot leave out the dashboard's head, which is what calls cloud metadata addresses, so this
module alone builds on Ray's `Node` class.
"""

import contextlib
import ipaddress
import json
import platform
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import services
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._raylet import GcsClient
from ray.exceptions import AuthenticationError, RayError

from farm.cluster.gateway import Gateway
from farm.cluster.line import Line
from farm.cluster.process import LEAVE_SECONDS
from farm.cluster.roster import Roster
from farm.cluster.settings import Role, Settings
from farm.errors import UsageError

GREETING_SECONDS = 5
DROPPED_SECONDS = 20  # without word from the head, which has by then given this node up
BOARD_STORE_BYTES = 128 * 2**20
FLEET_HEALTH = {  # a dead node is dropped in about 5 s, and a silent one in 20 s
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 3000,
    "health_check_failure_threshold": 5,
    "raylet_liveness_self_check_interval_ms": 2000,
}
SYSTEM_CONFIG = {  # the head hands this to every node
    "fetch_fail_timeout_milliseconds": 60_000,
    "memory_monitor_refresh_ms": 0,  # Ray would kill the actor, and hide the case that eats the memory
    "lineage_pinning_enabled": False,
    "worker_niceness": 0,
    "worker_maximum_startup_concurrency": 8,
    "enable_metrics_collection": False,
    "event_stats": False,
    "debug_dump_period_milliseconds": 0,
    "task_events_report_interval_ms": 0,
}


# A raylet insists on two agents, each a Python that costs 50 MB and half a second. One that we do not
# need is given no port, as Ray itself marks it, and a stand-in that lasts until the raylet's pipe closes.
STAND_IN = 'sh -c "exec cat"'
NO_METRICS_AGENT = [
    f"--dashboard_agent_command={STAND_IN}",
    *(f"--{name}_port=-1" for name in ("metrics_agent", "metrics_export", "dashboard_agent_listen")),
]
NO_SHIPPING_AGENT = [f"--runtime_env_agent_command={STAND_IN}", "--runtime_env_agent_port=1"]


class LeanNode(Node):
    def __init__(self, settings: Settings, folder: Path) -> None:
        self._flags = NO_METRICS_AGENT + (NO_SHIPPING_AGENT if settings.role is Role.EMBEDDED else [])
        super().__init__(_parameters(settings, folder), head=not settings.role.joins, shutdown_at_exit=False)

    def start_api_server(self, **_: Any) -> None:
        pass

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        start = services.start_ray_process
        services.start_ray_process = lambda command, *a, **o: start(command + self._flags, *a, **o)
        super().start_raylet(*arguments, **options)


def run(settings: Settings, folder: Path, parent: Line, leaving: threading.Event) -> None:
    """Returns when the node is to leave or has died. Ray's processes die with the calling thread."""
    role = settings.role
    node = LeanNode(settings, folder)
    try:
        roster = Roster(node.get_gcs_client())
        if role is Role.WORKER:
            roster.advertise(node.node_id, node.node_ip_address, settings.devices)
        if role.calls:
            gateway = Gateway(settings, node.gcs_address, folder, roster)
            threading.Thread(target=gateway.serve, args=[parent], daemon=True).start()
        parent.send(None)
        last_listed = time.monotonic()
        while not leaving.wait(1) and not node.dead_processes():
            with contextlib.suppress(RayError):
                if not role.joins or roster.lists(node.node_id):
                    last_listed = time.monotonic()
            if time.monotonic() - last_listed > DROPPED_SECONDS:
                break
    finally:
        if role.joins:  # a raylet that is asked to stop tells the head
            for raylet in node.all_processes["raylet"]:
                raylet.process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    raylet.process.wait(LEAVE_SECONDS)


def _parameters(settings: Settings, folder: Path) -> RayParams:
    place: dict[str, Any]
    if settings.role.joins:
        head, own = _route_to_head(settings)
        place = {"gcs_address": head, "node_ip_address": own}
    else:
        place = {"gcs_server_port": settings.port, "node_ip_address": settings.host}
        place["_system_config"] = SYSTEM_CONFIG | (FLEET_HEALTH if settings.role is Role.HEAD else {})
    holds_batches = min(psutil.virtual_memory().total // 16, 2**31) if settings.cores else 0
    return RayParams(
        **place,
        num_cpus=settings.cores,
        num_gpus=0,
        resources={"TPU": 0},  # or a device node that looks like one leads to a metadata address
        object_store_memory=max(BOARD_STORE_BYTES, holds_batches),
        temp_dir=str(folder),
        plasma_store_socket_name=str(folder / "store"),  # the default names are too long for some folders
        raylet_socket_name=str(folder / "raylet"),
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
    )


def _route_to_head(settings: Settings) -> tuple[str, str]:
    """The head's IP:PORT and this machine's IP, once the head has proved to be one that we can join."""
    place = f"--address {settings.address}"
    try:
        with socket.socket() as probe:
            probe.settimeout(GREETING_SECONDS)
            probe.connect((settings.host, settings.port))
            head, own = f"{probe.getpeername()[0]}:{settings.port}", probe.getsockname()[0]
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"{place}: {error}; start `farm head` there, and use the address it prints"
        ) from None
    try:
        head_ip, versions = ThreadPoolExecutor().submit(_greet, head).result(GREETING_SECONDS)
    except AuthenticationError:
        raise UsageError(
            f"{place}: the head refuses this machine's token; copy the token file that `farm head` names"
            " to ~/.ray/auth_token, or set RAY_AUTH_TOKEN"
        ) from None
    except (RayError, TimeoutError):
        head_ip = None
    if not head_ip:
        raise UsageError(
            f"{place}: what listens there does not answer as `farm head` does; check the port, and that"
            " TLS is set up on both sides or on neither"
        )
    _check_versions(place, versions["ray_version"], versions["python_version"])
    return head, head_ip if ipaddress.ip_address(own).is_loopback else own


def _greet(head: str) -> tuple[str | None, dict[str, str]]:
    client = GcsClient(address=head)
    return Roster(client).head_ip(), json.loads(
        client.internal_kv_get(b"CLUSTER_METADATA", b"cluster") or "{}"
    )


def _check_versions(place: str, ray_version: str, python_version: str) -> None:
    python = python_version.rpartition(".")[0]
    if python != platform.python_version().rpartition(".")[0]:
        raise UsageError(
            f"{place}: the head runs Python {python_version} and this machine {platform.python_version()};"
            f" install the farm here under Python {python}"
        )
    if ray_version != ray.__version__:
        raise UsageError(
            f"{place}: the head runs Ray {ray_version} and this machine {ray.__version__};"
            f" run `pip install ray=={ray_version}` here"
        )
