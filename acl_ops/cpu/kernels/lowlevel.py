# mypy: allow-untyped-calls
"""Pointers, stack memory and atomics for numba."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic as numba_intrinsic

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class Operand(NamedTuple):
    address: int
    size: int  # of an element, in bytes. In arithmetic, 2 is F16 and 4 is F32.
    strides: tuple[int, ...]  # in elements


class _Helper(CPUDispatcher):
    """Numba would compile a function anew for each constant that it is called with."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


def helper(function: F, inline: bool = False) -> F:
    """A function that only kernels call."""
    options = OPTIONS | {"nopython": True, "no_cpython_wrapper": True, "forceinline": inline}
    return cast(F, _Helper(function, targetoptions=options))


def inlined(function: F) -> F:
    return helper(function, inline=True)


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    return numba_intrinsic(prefer_literal=True)(typer)


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), emit


@intrinsic
def stack(_: Any, size: Any) -> Any:
    """The address of a constant number of bytes, which last until the calling function returns."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.IntType(8), size=size.literal_value)
        memory.align = 64
        return builder.ptrtoint(memory, ir.IntType(64))

    return types.int64(size), emit


@intrinsic
def next_job(_: Any, counter: Any) -> Any:
    """Take a number from the counter at this address, which all threads share."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        word = ir.IntType(64)
        return builder.atomic_rmw("add", builder.inttoptr(args[0], word.as_pointer()), word(1), "monotonic")

    return types.int64(types.int64), emit


@intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(dtype.instance_type))

    return dtype.instance_type(value, dtype), emit
