"""The calls that run inside a device's sandbox, on the one target that it holds."""

import fnmatch
import os
import pickle
import pkgutil
import platform
import re
from functools import partial
from typing import Any

import numpy as np

from farm.workers.child import tell
from farm.workers.device import Device
from farm.workers.sources import code_hash
from property_tests import Target, probes, properties, reproducer
from property_tests.outcome import Kind, Outcome
from property_tests.trial import Trial

_device: Device
_target: Target


def create_target(device: Device) -> Target:
    target = pkgutil.resolve_name(device.factory)(**device.options)
    for method in ("validate", "configure"):
        if not callable(getattr(target, method, None)):
            raise TypeError(f"{device.factory} returned {target!r:.60}, which has no {method}()")
    return target


def look_up(factory: str) -> None:
    pkgutil.resolve_name(factory)


def find_devices(backend: str) -> list[dict[str, str]]:
    from farm.workers import library

    return library.find_devices(backend)


def library_target(backend: str, pattern: str) -> Target:
    """The first device of the back end whose name matches."""
    from farm.workers import library

    names = [identity["name"] for identity in library.find_devices(backend)]
    if not (matching := fnmatch.filter(names, pattern)):
        raise LookupError(f"no {backend} device matches {pattern!r}; there are: {', '.join(names)}")
    return library.LibraryTarget(backend, matching[0])


def open_target(device: Device) -> dict[str, str]:
    """Returns what the results are recorded with: the driver, the libraries and the code under test."""
    global _device, _target
    _device, _target = device, create_target(device)
    host = {"machine": platform.machine(), "python": platform.python_version(), "numpy": np.__version__}
    stated: dict[object, object] = getattr(_target, "identity", dict)()
    return {"driver": "unknown", **host, **{str(k): str(v) for k, v in stated.items()}, "code": code_hash()}


def check(packed_trial: bytes) -> Outcome:
    logged = os.fstat(2).st_size if _device.complaint else 0
    outcome = properties.check(_target, pickle.loads(packed_trial), partial(tell, "running"))
    if _device.complaint:
        output = os.pread(2, 2**16, logged).decode(errors="replace")
        if complaint := re.search(_device.complaint, output):
            return Outcome.failure(Kind.MEMORY, "the driver complains", output[complaint.start() :][:500])
    return outcome


def probe() -> dict[str, Any]:
    return probes.run_all(_target)


def export(trial: Trial, symptom: str) -> dict[str, bytes]:
    return reproducer.export(_target, trial, symptom)
