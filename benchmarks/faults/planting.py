"""The corpus, and devices that run a copy of `acl_ops` with some of its faults planted."""

import json
import os
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from farm.config import load_config
from farm.discovery import local_devices
from farm.workers.device import Device
from farm.workers.sources import package_folder

CORPUS = Path(__file__).with_name("corpus")
ROOT = Path(__file__).parents[2]
BASES = {"cpu": "*", "cl": "pocl", "gles": "llvmpipe"}
# The other methods know only float 2-D convolution and RNN, so they are held to the faults in those.
COMPARED_KINDS = ("launch", "memory", "numeric", "parameters", "range", "state", "tails", "validate")


@dataclass(frozen=True)
class Fault:
    name: str
    kind: str
    trigger: str
    device: str  # a back end, or "gles-desktop"
    file: str  # within acl_ops
    old: str
    new: str
    suite: str = "conv"
    ops: Sequence[str] = ("*",)  # globs; to save time, the cases of other operators are not run
    formula: bool = False  # it edits a kernel that is written in Python
    remembers: bool = False  # it depends on earlier cases, so each seed needs a new process

    @property
    def in_kernel(self) -> bool:
        return self.formula or "kernels/" in self.file or "prelude" in self.file

    def is_tried_on(self, op: str) -> bool:
        return any(fnmatchcase(op, pattern) for pattern in self.ops)

    def applied_to(self, source: str) -> str:
        if (count := source.count(self.old)) != 1:
            raise SystemExit(f"{self.name}: its text is in acl_ops/{self.file} {count} times, not once")
        return source.replace(self.old, self.new)


# No fault: it gives llvmpipe the kernels that a desktop GPU gets.
AS_DESKTOP = Fault("desktop", "", "", "gles", "gles/device.py", '"NVIDIA|', '"llvmpipe|NVIDIA|')


def backend_of(device: str) -> str:
    return device.removesuffix("-desktop")


def load_corpus() -> dict[str, Fault]:
    return {
        name: Fault(name, path.stem, **fields)
        for path in sorted(CORPUS.glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text()).items()
    }


def check_applies(fault: Fault) -> None:
    edited = fault.applied_to((package_folder("acl_ops") / fault.file).read_text())
    if fault.file.endswith(".py"):
        compile(edited, fault.name, "exec")


def plant(work: Path, device: str, faults: Sequence[Fault] = ()) -> Device:
    """Leaves a farm.toml beside the copy, so that `farm run --config` reaches the same device."""
    name = "+".join(fault.name for fault in faults) or "unplanted"
    folder, backend = work.resolve() / "devices" / device / name, backend_of(device)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(package_folder("acl_ops"), folder / "acl_ops")
    for fault in faults if device == backend else [AS_DESKTOP, *faults]:
        path = folder / "acl_ops" / fault.file
        path.write_text(fault.applied_to(path.read_text()))
    config = folder / "farm.toml"
    config.write_text(
        f'host = "bench"\ndiscover = false\n\n[[device]]\nname = "{name}"\nbackend = "{backend}"\n'
        f'base = "{BASES[backend]}"\nenv = {{ PYTHONPATH = {json.dumps(f"{folder}{os.pathsep}{ROOT}")} }}\n'
    )
    return local_devices(load_config(config), [], print)[0]
