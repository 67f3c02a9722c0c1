"""The devices of this host: those that its drivers offer, those of farm.toml, and those of --target."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path

from farm.config import NAME, Config, DeviceEntry
from farm.errors import UsageError
from farm.workers import session
from farm.workers.device import LIBRARY_BACKENDS, LIBRARY_FACTORY, Device, Launch, this_host
from farm.workers.sandbox import Sandbox, SandboxError
from property_tests.schema import unknown
from reports.device_ids import matches

Warn = Callable[[str], None]
FACTORY = re.compile(r"[\w.]+:[\w.]+")


def select(devices: Sequence[Device], patterns: Sequence[str]) -> list[Device]:
    for pattern in patterns:
        if not any(matches(device.id, [pattern]) for device in devices):
            present = ", ".join(device.id for device in devices) or "none"
            raise UsageError(
                f"--device {pattern}: matches no device; leave it out, or choose from: {present}"
            )
    return [device for device in devices if not patterns or matches(device.id, patterns)]


def local_devices(
    config: Config, targets: Sequence[str], warn: Warn, patterns: Sequence[str] = ()
) -> list[Device]:
    """A back end with no driver gets one warning. Those that `patterns` rule out are not started."""
    host = config.host or this_host()
    devices = [_configured(host, entry, config.path) for entry in config.device] + target_devices(
        host, targets
    )
    backends = [b for b in LIBRARY_BACKENDS if config.discover and _may_match(host, b, patterns, devices)]

    def discover(backend: str) -> list[Device]:
        try:
            with Sandbox(Launch()) as sandbox:
                found = sandbox.call(session.find_devices, backend)
        except SandboxError as error:
            warn(f"no {backend} devices: {error}")
            return []
        options = [{"backend": backend, "name": identity["name"]} for identity in found]
        return [Device(host, backend, chosen["name"], LIBRARY_FACTORY, chosen) for chosen in options]

    with ThreadPoolExecutor() as pool:
        devices = [device for found in pool.map(discover, backends) for device in found] + devices
    for device_id, count in Counter(device.id for device in devices).items():
        if count > 1:
            raise UsageError(f"two devices are called {device_id}; rename one")
    return devices


def _may_match(host: str, backend: str, patterns: Sequence[str], named: Sequence[Device]) -> bool:
    def rules_out(pattern: str) -> bool:
        others = {*LIBRARY_BACKENDS, "target", *(device.backend for device in named)} - {backend}
        return bool(others & set(pattern.lower().split("/"))) and host not in others

    return not patterns or not all(map(rules_out, patterns))


def target_devices(host: str, targets: Sequence[str]) -> list[Device]:
    """Each is NAME=MODULE:FACTORY, or the name of an installed target."""
    devices = []
    for text in targets:
        name, has_factory, factory = text.partition("=")
        if not re.match(NAME, name) or (has_factory and not FACTORY.fullmatch(factory)):
            raise UsageError(
                f"--target {text}: expected NAME=MODULE:FACTORY, or the name of an installed target"
            )
        factory = factory or _installed(name, "--target")
        paths = [str(Path(p).resolve()) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
        launch = Launch(cwd=str(Path.cwd()), paths=tuple(paths))
        try:
            with Sandbox(launch) as sandbox:
                sandbox.call(session.look_up, factory)
        except SandboxError as error:
            raise UsageError(f"--target {text}: {error}") from None
        devices.append(Device(host, "target", name, factory, launch=launch, origin=("--target", text)))
    return devices


def _installed(name: str, place: str) -> str:
    installed = {entry.name: entry.value for entry in entry_points(group="farm.targets")}
    if name not in installed:
        raise UsageError(f"{place}: {unknown(name, [*installed, *LIBRARY_BACKENDS])}")
    return installed[name]


def _configured(host: str, entry: DeviceEntry, path: Path) -> Device:
    folder = str(path.resolve().parent)
    launch = Launch(entry.launcher, entry.python, {name: str(v) for name, v in entry.env.items()}, folder)
    complaint = entry.complaint.pattern if entry.complaint else None
    device = Device(host, entry.backend, entry.name, "", entry.options, launch, entry.emulated, complaint)
    device = replace(device, origin=("--config", os.path.relpath(path)))
    if entry.backend in LIBRARY_BACKENDS:
        options = {"backend": entry.backend, "pattern": entry.base}
        return replace(device, factory="farm.workers.session:library_target", options=options)
    return replace(device, factory=entry.target or _installed(entry.backend, f"{path}: backend"))
