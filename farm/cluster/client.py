"""The transport that reaches devices through Ray, by way of the gateway in a child process."""

import contextlib
import pickle
import threading
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from farm.cluster.line import Line, raised
from farm.cluster.process import REJOIN_SECONDS, NodeProcess
from farm.cluster.settings import Settings
from farm.errors import ConnectionLost, UsageError
from farm.workers.bench import Result
from farm.workers.device import Device

T = TypeVar("T")

SURVEY_SECONDS = 0.5


class SharedBatch(NamedTuple):
    key: str
    line: Line  # the gateway keeps the batch for as long as this lives


class ActorBench:
    def __init__(self, device: Device, line: Line) -> None:
        self._device, self._line = device, line

    def open(self, fresh: bool = False) -> dict[str, str]:
        return self._call("open", (fresh,))

    def run(self, trials: SharedBatch | list[bytes], timeout: float, start: int = 0) -> list[Result]:
        if isinstance(trials, SharedBatch):
            return self._call("run", (timeout, start), trials.key)
        return self._call("run", (trials[start:], timeout))

    def probe(self, timeout: float) -> dict[str, Any]:
        return self._call("probe", (timeout,))

    def close(self) -> None:
        self._line.hang_up()

    def _call(self, method: str, arguments: tuple[Any, ...], batch_key: str | None = None) -> Any:
        request = pickle.dumps((method, arguments))
        return raised(pickle.loads(self._line.ask("call", self._device.id, request, batch_key)))


class ClusterTransport:
    """If its node dies or is cut off, it lists no devices until a new one has joined."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._devices: list[Device] = []
        self.cores = settings.cores
        self._closed, self._replacing = threading.Event(), threading.Lock()
        self._node = NodeProcess(settings)
        self._node.await_start()
        self._survey()
        threading.Thread(target=self._watch, daemon=True).start()

    def devices(self) -> list[Device]:
        return self._devices

    def bench(self, device: Device) -> ActorBench:
        return ActorBench(device, self._node.line.branch())

    def compute(self, function: Callable[..., T], *arguments: Any) -> T:
        line = self._node.line.branch()
        return raised(pickle.loads(line.ask("compute", pickle.dumps((function, arguments)))))

    def share(self, function: Callable[..., list[bytes]], *arguments: Any) -> SharedBatch:
        batch = SharedBatch(uuid.uuid4().hex, self._node.line.branch())
        raised(pickle.loads(batch.line.ask("share", pickle.dumps((function, arguments)), batch.key)))
        return batch

    def close(self) -> None:
        with self._replacing:
            self._closed.set()
            self._node.stop()

    def _survey(self) -> None:
        try:
            self._devices, self.cores = self._node.line.branch().ask("survey")
        except ConnectionLost:
            self._devices = []

    def _watch(self) -> None:
        while not self._closed.is_set():
            while not self._node.line.hung_up(within=SURVEY_SECONDS):
                self._survey()
            self._devices = []
            self._closed.wait(REJOIN_SECONDS)
            with contextlib.suppress(UsageError, OSError):
                with self._replacing:
                    if self._closed.is_set():
                        return
                    self._node.stop()
                    self._node = NodeProcess(self._settings)
                self._node.await_start()
