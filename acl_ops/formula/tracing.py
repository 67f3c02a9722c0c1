"""From a formula's arguments to symbols, and to the words that a launch passes."""

import struct
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from acl_ops.formula.array import Array, Encoding
from acl_ops.formula.emitter import EMITTER, Emitter, Handle
from acl_ops.formula.value import Kind, Value, as_kind, kind_of
from acl_ops.tensor_info import FLOATS, QUANTIZED, DataType, Shape
from acl_ops.view import View

Index = tuple[Value, ...]
Getter = Callable[[Any], Any]  # finds one thing in the arguments of a launch
Constants = tuple[tuple[str, Hashable], ...]
F = TypeVar("F", bound=Callable[..., None])

_VECTORS: dict[Callable[..., None], int] = {}
TUNED: dict[tuple[Callable[..., None], Constants], str] = {}  # names for coverage reports
_CLASS = dict.fromkeys(DataType, "integer") | dict.fromkeys(FLOATS, "float") | {DataType.BF16: "bfloat"}
_CLASS |= dict.fromkeys(QUANTIZED, "quantized")


def specialised(vectors: int, variants: Iterable[dict[str, Hashable]] = ()) -> Callable[[F], F]:
    """For a hot formula: the CPU compiles it apart for adjacent last axes, `vectors` at a time.

    `variants` are the sets of constants that it is launched with, if tests should show that they reach each.
    """

    def register(function: F) -> F:
        _VECTORS[function] = vectors
        for constants in variants:
            name = ", ".join(
                [function.__name__.replace("_", " "), *(f"{k} {v}" for k, v in constants.items())]
            )
            TUNED[function, tuple(constants.items())] = name
        return function

    return register


class Formula(NamedTuple):
    """`function(index, *arguments, **constants)` for each index of `shape`, in any order.

    Views and numbers among the arguments, also within tuples, are passed at run time. Anything else there,
    and the constants, select a compiled variant.
    """

    function: Callable[..., None]
    shape: Shape
    arguments: tuple[Any, ...]
    constants: Constants = ()
    rounds: int = 1  # of its loops for one index, at most

    @property
    def vectors(self) -> int | None:
        """Set if it is specialised."""
        return _VECTORS.get(self.function)

    def variant(self, on_cpu: bool) -> Hashable:
        is_specialised = on_cpu and self.function in _VECTORS

        def describe(argument: Any) -> Any:
            if type(argument) is View:
                dtype = argument.dtype if on_cpu else _CLASS[argument.dtype]
                return dtype, len(argument.shape), is_specialised and _is_adjacent(argument)
            if isinstance(argument, tuple):
                return type(argument), *map(describe, argument)
            return type(argument) if isinstance(argument, int | float) else argument

        return self.function, len(self.shape), self.constants, *map(describe, self.arguments)


def _is_adjacent(view: View) -> bool:
    return view.strides[-1] == 1 or view.shape[-1] == 1


class Parameters:
    """What a compiled formula takes. Tracing finds out, so it is passed only the words that it uses."""

    def __init__(self) -> None:
        self._views: list[Getter] = []
        self._words: list[tuple[bool, Getter]] = []  # whether it is a float

    @property
    def word_count(self) -> int:
        return len(self._words)

    def views(self, root: Any) -> list[View]:
        return [get(root) for get in self._views]

    def words(self, root: Any) -> bytes:
        words = [
            float_bits(get(root)) if is_float else get(root) & 0xFFFFFFFF  # a step past this is never taken
            for is_float, get in self._words
        ]
        return struct.pack(f"{len(words)}I", *words)

    def symbols(self, example: Any, get: Getter, is_specialised: bool = False) -> Any:
        """Stands for `get(root)`, which is now `example`."""
        if type(example) is View:
            return self._array(example, get, is_specialised)
        if isinstance(example, tuple):
            parts = [self.symbols(part, _item(get, n), is_specialised) for n, part in enumerate(example)]
            return getattr(example, "_make", tuple)(parts)
        if isinstance(example, bool):
            return _Word(Kind.INT, self, get) != 0
        return _Word(kind_of(example), self, get) if isinstance(example, int | float) else example

    def _array(self, view: View, get: Getter, is_specialised: bool) -> Array:
        self._views.append(get)
        shape = self.symbols(view.shape, lambda root: get(root).shape)
        strides = self.symbols(view.strides, lambda root: get(root).strides)
        if is_specialised and _is_adjacent(view):
            strides = (*strides[:-1], as_kind(Kind.INT, 1))
        encoding = Encoding(
            _Word(Kind.FLOAT, self, lambda root: get(root).scale),
            _Word(Kind.FLOAT, self, lambda root: 1 / get(root).scale),
            _Word(Kind.INT, self, lambda root: get(root).zero_point),
            *self.symbols((0, 0), lambda root: get(root).dtype.limits),
        )
        return Array(
            EMITTER.get().array(len(self._views) - 1, view.dtype), view.dtype, shape, strides, encoding
        )

    def take_word(self, kind: Kind, get: Getter) -> Handle:
        self._words.append((kind is Kind.FLOAT, get))
        return EMITTER.get().argument(kind, len(self._words) - 1)


class _Word(Value):
    def __init__(self, kind: Kind, parameters: Parameters, get: Getter) -> None:
        self.kind, self._parameters, self._get = kind, parameters, get

    @cached_property
    def handle(self) -> Handle:
        return self._parameters.take_word(self.kind, self._get)


def _item(get: Getter, position: int) -> Getter:
    return lambda root: get(root)[position]


def float_bits(value: float) -> int:
    """Past the range of F32, that of infinity."""
    try:
        return int.from_bytes(struct.pack("<f", value), "little")
    except OverflowError:
        return float_bits(value * np.inf)


@contextmanager
def tracing(emitter: Emitter) -> Iterator[Parameters]:
    token = EMITTER.set(emitter)
    try:
        yield Parameters()
    finally:
        EMITTER.reset(token)


class Total:
    """Stands for the sums of a contraction, where they never reach memory."""

    def __init__(self, value: Value) -> None:
        self.value, self.kind = value, value.kind

    def __getitem__(self, index: Index) -> Value:
        return self.value


def body_of(
    formula: Formula, parameters: Parameters, get: Getter, fused: bool = False
) -> Callable[..., None]:
    """Takes the index, and if `fused` the `Total` that replaces the first argument."""
    arguments = parameters.symbols(
        formula.arguments[fused:],
        lambda root: get(root).arguments[fused:],
        bool(formula.vectors) and EMITTER.get().specialises,
    )
    return lambda *first: formula.function(*first, *arguments, **dict(formula.constants))
