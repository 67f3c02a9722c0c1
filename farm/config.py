"""farm.toml: the devices that a host adds, and those that a run expects."""

import re
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from farm.files import read_toml
from property_tests.schema import Model

NAME = r"^[A-Za-z0-9][A-Za-z0-9._+-]*$"


class DeviceEntry(Model):
    name: str = Field(pattern=NAME)
    backend: str = "target"  # cpu, cl, gles, or the name of an installed target
    base: str = "*"  # for cpu, cl and gles: which of the back end's devices, as a pattern
    target: str | None = None  # MODULE:FACTORY
    options: dict[str, Any] = {}
    env: dict[str, str | int] = {}
    launcher: tuple[str, ...] = ()
    python: str | None = None
    emulated: bool = False
    complaint: re.Pattern[str] | None = None

    @model_validator(mode="after")
    def _has_a_target(self) -> Self:
        self.backend = self.backend.strip().lower()
        if (self.backend == "target") != (self.target is not None):
            raise ValueError("give either a backend or a target")
        return self


class Config(Model):
    host: str | None = Field(
        default=None, pattern=NAME
    )  # the first part of device ids; the default is the host name
    discover: bool = True
    expect: tuple[str, ...] = ()  # patterns; the run is incomplete if one matches no device
    device: tuple[DeviceEntry, ...] = ()
    _path: Path = PrivateAttr(Path("farm.toml"))

    @property
    def path(self) -> Path:
        return self._path


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    config = read_toml(path, Config, [*Config.model_fields, *DeviceEntry.model_fields])
    config._path = path
    return config
