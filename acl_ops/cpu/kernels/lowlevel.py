# mypy: allow-untyped-calls
"""Pointers, stack memory, atomics and calls for numba, and the IR of what it compiles."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

from acl_ops.cpu.compiler import ENTRY

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
WORD = ir.IntType(64)
ENTRY_IR = """
define void @{entry}(i64 %first, i64 %second) {{
  %unused = alloca i64
  call i32 @"{name}"(ptr %unused, ptr %unused, i64 %first, i64 %second)
  ret void
}}
"""


def ir_of(kernel: Callable[[int, int], None]) -> str:
    signature = types.int64, types.int64
    result: Any = numba.njit(signature, **OPTIONS)(kernel).overloads[signature]
    return result.library.get_llvm_str() + ENTRY_IR.format(entry=ENTRY, name=result.fndesc.llvm_func_name)


def inlined(function: F) -> F:
    return cast(F, numba.njit(inline="always", **OPTIONS)(function))


def intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    return numba_intrinsic(prefer_literal=True)(typer)


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, dtype), emit


def reader(example: tuple[Any, ...]) -> Callable[[int], Any]:
    """Makes a function that reads a tuple like this one from an address."""
    kind = numba.typeof(example)

    @intrinsic
    def read(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return builder.load(builder.inttoptr(args[0], context.get_value_type(kind).as_pointer()))

        return kind(types.int64), emit

    return read


@intrinsic
def write(_: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()))
        return context.get_dummy_value()

    return types.none(types.int64, value), emit


@intrinsic
def stack(_: Any, size: Any) -> Any:
    """The address of a constant number of bytes, which last until the calling function returns."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.IntType(8), size=size.literal_value)
        memory.align = 64
        return builder.ptrtoint(memory, WORD)

    return types.int64(size), emit


@intrinsic
def fetch_and_add(_: Any, address: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(args[0], WORD.as_pointer()), args[1], "seq_cst")

    return types.int64(types.int64, types.int64), emit


@intrinsic
def fetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], WORD.as_pointer()), "seq_cst", 8)

    return types.int64(types.int64), emit


@intrinsic
def call(_: Any, function: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        signature = ir.FunctionType(ir.VoidType(), [WORD, WORD])
        builder.call(builder.inttoptr(args[0], signature.as_pointer()), args[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), emit
