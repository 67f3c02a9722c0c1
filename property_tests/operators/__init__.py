"""One module for each family of operators. Each defines a `Spec`, and is found by being here."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Generic, TypeVar

from property_tests.case import Case
from property_tests.knobs import Settings
from property_tests.spec import Spec

T = TypeVar("T")

CONV_MODULES = (
    "conv3d",
    "convolution",
    "deconvolution",
    "depthwise",
    "fft",
    "fft_convolution",
    "weights_reshape",
)


def _load(modules: Iterable[str]) -> list[Spec]:
    for module in modules:
        importlib.import_module(f"{__name__}.{module}")
    return [spec for _, spec in sorted(Spec.families.items())]


class Index(Mapping[str, T], Generic[T]):
    """Answers for the suite `conv` from its modules alone, and imports the rest when asked for more."""

    def __init__(self, entries: Callable[[list[Spec]], dict[str, T]]) -> None:
        self._entries = entries

    @cached_property
    def _of_conv(self) -> dict[str, T]:
        entries = self._entries([spec for spec in _load(CONV_MODULES) if spec.suite == "conv"])
        return {key: entry for key, entry in entries.items() if key != "all"}

    @cached_property
    def _of_all(self) -> dict[str, T]:
        return self._entries(_load(module.name for module in pkgutil.iter_modules(__path__)))

    def __getitem__(self, key: str) -> T:
        return (self._of_conv if key in self._of_conv else self._of_all)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._of_all)

    def __len__(self) -> int:
        return len(self._of_all)


def _suites(specs: list[Spec]) -> dict[str, tuple[str, ...]]:
    return {
        suite: tuple(op for spec in specs if suite in (spec.suite, "all") for op in spec.ops)
        for suite in sorted({"all"} | {spec.suite for spec in specs})
    }


FAMILIES = Index(lambda specs: {spec.name: spec for spec in specs})
SPECS = Index(lambda specs: {op: spec for spec in specs for op in spec.ops})
SUITES = Index(_suites)


def features_of(case: Case, method: str | None = None) -> Settings:
    """What regions speak of. The method is known only once a device has seen the case."""
    return SPECS[case.op].features(case) | ({} if method is None else {"method": method or "unknown"})
