"""What Ray's workers run. Arguments and answers stay pickled on the way, so only the two ends load them."""

import json
import os
import pickle
from collections.abc import Sequence
from pathlib import Path

from farm.errors import DeviceError
from farm.workers.device import Device
from farm.workers.sandbox import SandboxError

SURROUNDINGS = "FARM_SURROUNDINGS"  # names a file with the folder and environment of the user's command


class BenchActor:
    def __init__(self, device: Device) -> None:
        _restore_surroundings()
        from farm.workers.bench import Bench  # brings numpy, which the gateway does without

        self._bench = Bench(device)
        self._batch: Sequence[bytes] = ()

    def call(self, request: bytes, on_batch: bool, new_batch: Sequence[bytes] | None) -> bytes:
        """A batch is sent with the first call on it only: a slow device needs many calls for one."""
        if new_batch is not None:
            self._batch = new_batch
        method, arguments = pickle.loads(request)
        shared = [self._batch] if on_batch else []
        try:
            return pickle.dumps(getattr(self._bench, method)(*shared, *arguments))
        except (DeviceError, SandboxError) as error:
            return pickle.dumps(error)

    def ping(self) -> None:
        """Answered on a second thread, even while a case hangs."""


def compute(request: bytes) -> bytes:
    return pickle.dumps(_evaluate(request))


def share(request: bytes) -> tuple[bytes, object]:
    """An answer for the caller, and the value, which stays in the object store."""
    value = _evaluate(request)
    return pickle.dumps(value if isinstance(value, Exception) else None), value


def _evaluate(request: bytes) -> object:
    try:
        function, arguments = pickle.loads(request)
        return function(*arguments)
    except Exception as error:
        return SandboxError(f"{type(error).__name__}: {error}")


def _restore_surroundings() -> None:
    """Sandboxes inherit from this process, and must not see the HOME and thread limits that Ray has."""
    folder, environment = json.loads(Path(os.environ[SURROUNDINGS]).read_bytes())
    os.chdir(folder)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
