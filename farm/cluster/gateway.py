"""The Ray driver. It serves each of its parent's lines on a thread."""

import contextlib
import threading
import time
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import ActorAlreadyExistsError, GetTimeoutError, ObjectLostError, RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from farm.cluster.line import Line
from farm.cluster.roster import Roster
from farm.cluster.settings import Role, Settings
from farm.errors import ConnectionLost
from farm.workers import actor
from farm.workers.device import Device
from farm.workers.sources import PACKAGES, package_folder

BUSY_SECONDS = 3.0  # for the last holder of a device to let go
START_SECONDS = 120.0  # for an actor to get the code and start, on a slow board
STARTS_AT_ONCE = 4  # on a node; or a crowded one starts all too slowly, gives up on all, and tries again
SILENCE_SECONDS = 30.0
COMPUTE_SECONDS = 900.0

# Nothing is retried or restarted here: the scheduler must see every loss.
BenchActor: Any = ray.remote(num_cpus=0, max_restarts=0, max_concurrency=2)(actor.BenchActor)  # type: ignore[call-overload]
compute: Any = ray.remote(max_retries=0)(actor.compute)
share: Any = ray.remote(max_retries=0, num_returns=2)(actor.share)


class Gateway:
    def __init__(self, settings: Settings, head: str, folder: Path, roster: Roster) -> None:
        code = {"py_modules": [str(package_folder(name).resolve()) for name in PACKAGES]}
        ray.init(
            head,
            namespace="farm",
            runtime_env=code | {"excludes": ["__pycache__"]} if settings.role is Role.CALLER else None,
            log_to_driver=False,
            _temp_dir=str(folder),
        )
        node_id = ray.get_runtime_context().get_node_id()
        self._own = {device.id: (device, node_id) for device in settings.devices}
        self._roster = roster
        self.places = self._own
        self.batches: dict[str, Any] = {}
        self.starts: dict[str, threading.Semaphore] = {}

    def survey(self) -> tuple[list[Device], int]:
        """The devices and the spare cores. Of two nodes that offer a device, the newer has it."""
        nodes = self._roster.nodes()
        offered = {d.id: (d, node.node_id.hex()) for node in nodes for d in self._roster.devices_of(node)}
        self.places = offered | self._own
        cores: dict[str, float] = {}  # two nodes on one machine have the same cores
        for node in nodes:
            machine = node.node_manager_address
            cores[machine] = max(cores.get(machine, 0), node.resources_total.get("CPU", 0))
        return [device for device, _ in self.places.values()], int(sum(cores.values()))

    def serve(self, parent: Line) -> None:
        while line := parent.accept():
            threading.Thread(target=Attendant(self, line).serve, daemon=True).start()


class Attendant:
    """Answers one line, and holds an actor or a batch until the line is closed."""

    def __init__(self, gateway: Gateway, line: Line) -> None:
        self._gateway, self._line = gateway, line
        self._held = contextlib.ExitStack()
        self._actor: Any = None
        self._sent = ""  # the key of the batch that the actor has

    def serve(self) -> None:
        with contextlib.suppress(ConnectionLost), self._held:
            while True:
                method, *arguments = self._line.receive()
                try:
                    answer = getattr(self, method)(*arguments)
                except ConnectionLost as error:
                    answer = error
                except Exception as error:
                    answer = ConnectionLost(_reason(error))
                self._line.send(answer)

    def survey(self) -> tuple[list[Device], int]:
        return self._gateway.survey()

    def compute(self, request: bytes) -> bytes:
        return self._await(compute.remote(request), COMPUTE_SECONDS)

    def share(self, request: bytes, key: str) -> bytes:
        answer, self._gateway.batches[key] = share.remote(request)
        self._held.callback(self._gateway.batches.pop, key)
        return self._await(answer, COMPUTE_SECONDS)

    def call(self, device_id: str, request: bytes, batch_key: str | None) -> bytes:
        if batch_key and batch_key not in self._gateway.batches:
            raise ConnectionLost("the batch was lost with an earlier connection to the fleet")
        if not self._actor:
            self._start_actor(device_id)
        new_batch = self._gateway.batches[batch_key] if batch_key and batch_key != self._sent else None
        answer = self._actor.call.remote(request, bool(batch_key), new_batch)
        while True:  # a call may take any time, so long as the actor is heard from
            with contextlib.suppress(GetTimeoutError):
                reply, self._sent = ray.get(answer, timeout=1), batch_key or self._sent
                return reply
            self._await(self._actor.ping.remote(), SILENCE_SECONDS)

    def _start_actor(self, device_id: str) -> None:
        if not (place := self._gateway.places.get(device_id)):
            raise ConnectionLost("its worker has left the fleet")
        device, node_id = place
        with self._gateway.starts.setdefault(node_id, threading.Semaphore(STARTS_AT_ONCE)):
            self._actor = self._reserve(device, node_id)
            self._held.callback(ray.kill, self._actor)
            self._await(self._actor.ping.remote(), START_SECONDS)

    def _reserve(self, device: Device, node_id: str) -> Any:
        """The head lets one living actor have a name, so the device's id as a name locks the device."""
        there = NodeAffinitySchedulingStrategy(node_id, soft=False)
        deadline = time.monotonic() + BUSY_SECONDS
        while time.monotonic() < deadline and not self._line.hung_up():
            with contextlib.suppress(ActorAlreadyExistsError):
                return BenchActor.options(name=device.id, scheduling_strategy=there).remote(device)
            time.sleep(0.1)
        raise ConnectionLost("it is busy with another run")

    def _await(self, answer: Any, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._line.hung_up():
            with contextlib.suppress(GetTimeoutError):
                return ray.get(answer, timeout=1)
        raise ConnectionLost(f"the worker has not answered for {seconds:g} s")


def _reason(error: Exception) -> str:
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, ObjectLostError):
        return "the batch was lost with the machine that held it"
    if isinstance(cause, RayActorError) and not cause.actor_init_failed:
        return "its worker died or cannot be reached"
    return f"{type(cause).__name__}: {str(cause).strip()[-300:]}"
