"""The operators by name. A file of `operators/` is imported when one of its classes is first asked for."""

import importlib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acl_ops.definition import Definition


@cache
def _sources() -> dict[str, str]:
    files = sorted(Path(__file__).with_name("operators").glob("[!_.]*.py"))
    return {f"acl_ops.operators.{file.stem}": file.read_text("utf-8") for file in files}


def _import_files_with(text: str) -> None:
    for module, source in _sources().items():
        if text in source:
            importlib.import_module(module)


class Registry(Mapping[str, type["Definition"]]):
    def __init__(self) -> None:
        self._defined: dict[str, type[Definition]] = {}

    def __setitem__(self, name: str, definition: type["Definition"]) -> None:
        """A user's definition replaces ours, whichever was imported first."""
        if name not in self._defined or definition.__module__ not in _sources():
            self._defined[name] = definition

    def __getitem__(self, name: str) -> type["Definition"]:
        if name not in self._defined:
            _import_files_with(f"\nclass {name}(")
        return self._defined[name]

    def __iter__(self) -> Iterator[str]:
        _import_files_with("\nclass ")
        return iter(sorted(self._defined))

    def __len__(self) -> int:
        return sum(1 for _ in self)
