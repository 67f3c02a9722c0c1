"""What a back end supplies: buffers, and a way to launch each kernel family."""

import functools
import importlib
import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from acl_ops.formula import Formula
from acl_ops.kernels import Constant, Contraction, Kernel
from acl_ops.tensor_info import DataType, Shape

BACKENDS = ("cpu", "cl", "gles")
MAX_INDEX = 2**31 - 2**20  # kernels index with 32 bits, and round sizes up to whole tiles and groups
WORK_PER_ELEMENT = 32  # what moving an element costs, in multiply-adds
NO_CONTEXT = nullcontext()

Launch = Callable[[], None]
T = TypeVar("T")


@contextmanager
def compiling(what: str) -> Iterator[None]:
    """Tells the logger `acl_ops.compile` when a compilation starts and ends, so it can be timed apart."""
    log = logging.getLogger("acl_ops.compile")
    log.info("compiling %s", what, extra={"finished": False})
    try:
        yield
    finally:
        log.info("compiled %s", what, extra={"finished": True})


class DeviceNotFoundError(RuntimeError):
    """The message is one line and says what to install."""


class Region(NamedTuple):
    """A place in a device's buffer. The buffer is freed when nothing refers to it."""

    buffer: Any
    offset: int = 0  # in bytes


@dataclass(frozen=True)
class Limits:
    buffer_bytes: int
    terms_per_launch: int = MAX_INDEX  # of one sum, in one invocation
    rounds: int = 2**62  # of a formula's loops, for one index
    work_per_launch: int = 2**62  # in multiply-adds
    cache_bytes: int = 2**62  # for intermediates, where working in batches keeps them in cache
    work_for_threads: int = 2**62  # multiply-adds that repay sharing a launch
    units_with_local_memory: int = 0  # compute units, if they have fast memory of their own
    group_size: int = 64  # invocations, unless a kernel allows fewer
    groups_per_launch: int = 65535


class Device(ABC):
    backend: ClassVar[str]
    shares_host_memory: ClassVar[bool] = False  # if so, any numpy array is a buffer, from its first element
    identity: dict[str, str]
    limits: Limits
    tile_rows: int  # of a contraction with an indirection buffer
    all_variants: tuple[str, ...]
    lanes: int = 4  # columns that take no longer than one
    has_half_arithmetic: bool = False
    dot_product_type: DataType | None = None  # the bytes that one instruction multiplies by four S8 and sums
    relaxed_math: bool = False  # exp, tanh and the like may be less accurate than OpenCL's full profile asks

    def active(self) -> AbstractContextManager[object]:
        """Hold this around any use of buffers or launches. It may be nested."""
        return NO_CONTEXT

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """A buffer of at least this many bytes, with undefined contents."""

    @abstractmethod
    def upload(self, region: Region, data: np.ndarray) -> None:
        """Copy a contiguous array to the device."""

    @abstractmethod
    def download(self, region: Region, data: np.ndarray) -> None:
        """Wait for earlier launches, and fill a contiguous array."""

    def flush(self) -> None:  # noqa: B027
        """Submit the launches so far, which a driver may otherwise run as one job with the next."""

    def sync(self) -> None:  # noqa: B027
        """Wait for the launches so far."""

    @abstractmethod
    def panel_width(self, columns: int, dtype: DataType) -> int:
        """How many columns of a contraction's second operand to pack side by side."""

    def shares(self, shape: Shape, terms: int, indirect: bool) -> int:
        """Into how many to split each sum of a contraction."""
        return 1

    @abstractmethod
    def variants(self, kernel: Kernel) -> set[str]:
        """The tuned code that it would run, among `all_variants`."""

    def bind_all(self, kernels: Iterable[Kernel], regions: Mapping[str, Region]) -> list[Launch]:
        return [self.bind(kernel, regions) for kernel in kernels]

    def bind(self, kernel: Kernel, regions: Mapping[str, Region]) -> Launch:
        """Compile the kernel if need be, and fix its arguments."""
        match kernel:
            case Formula():
                return self.bind_formula(kernel, regions)
            case Contraction():
                return self.bind_contraction(kernel, regions)
            case Constant(dst):
                return lambda: self.upload(regions[dst.slot], kernel.array())

    @abstractmethod
    def bind_formula(self, formula: Formula, regions: Mapping[str, Region]) -> Launch: ...

    @abstractmethod
    def bind_contraction(self, kernel: Contraction, regions: Mapping[str, Region]) -> Launch: ...


def find_devices(backend: str) -> dict[str, Callable[[], Device]]:
    """By name, a function that opens each device of the back end. Raises `DeviceNotFoundError` for none."""
    if backend not in BACKENDS:
        raise DeviceNotFoundError(f"no back end {backend!r}: choose from {', '.join(BACKENDS)}")
    return importlib.import_module(f"acl_ops.{backend}.device").find_devices()


def open_device(backend: str, name: str | None = None) -> Device:
    """The named device, or the back end's first. A process opens each one once."""
    openers = _openers(backend)
    if name is not None and name not in openers:
        raise DeviceNotFoundError(f"no {backend} device {name!r}: choose from {', '.join(openers)}")
    return openers[name or next(iter(openers))]()


@functools.cache
def _openers(backend: str) -> dict[str, Callable[[], Device]]:
    return {name: functools.cache(opener) for name, opener in find_devices(backend).items()}


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", re.sub(r"\((r|tm)\)", "", text.lower())).strip("-")


def numbered(named: Iterable[tuple[str, T]]) -> dict[str, T]:
    """Make names unique: the second of a name gets -2."""
    seen: Counter[str] = Counter()
    unique = {}
    for name, item in named:
        seen[name] += 1
        unique[name if seen[name] == 1 else f"{name}-{seen[name]}"] = item
    return unique
