"""Runs kernels on the calling thread, many to one call, since a call from Python outlasts a small kernel."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from llvmlite import ir

from acl_ops.cpu import compiler
from acl_ops.cpu.access import WORD, counted, on_stack
from acl_ops.cpu.isa import host
from acl_ops.device import Launch


@dataclass(frozen=True)
class Alone:
    function: int
    arguments: int
    held: object  # what the arguments point to

    def __call__(self) -> None:
        _in_turn([self])()


def joined(launches: Iterable[Launch]) -> list[Launch]:
    runs = itertools.groupby(launches, lambda launch: isinstance(launch, Alone))
    return [each for is_alone, run in runs for each in ([_in_turn(list(run))] if is_alone else run)]  # type: ignore[arg-type]


def _in_turn(calls: list[Alone]) -> Launch:
    words = [len(calls), *[word for call in calls for word in (call.function, call.arguments)]]
    launch = functools.partial(_caller(), (ctypes.c_int64 * len(words))(*words))
    vars(launch)["held"] = calls
    return launch


@functools.cache
def _caller() -> Callable[..., None]:
    """Takes a count, and as many pairs of a function and its arguments. Each gets a new counter of jobs."""
    builder = compiler.new_function()
    table, counter = builder.function.args[0], on_stack(builder, WORD)
    with counted(builder, builder.load(table, typ=WORD)) as n:
        places = (builder.add(builder.mul(n, WORD(2)), WORD(k)) for k in (1, 2))
        function, arguments = (
            builder.load(builder.gep(table, [at], source_etype=WORD), typ=WORD) for at in places
        )
        builder.store(WORD(0), counter)
        callee = builder.inttoptr(function, ir.PointerType(builder.function.ftype))
        builder.call(callee, [counter, builder.inttoptr(arguments, compiler.POINTER)])
    builder.ret_void()
    # With no types of arguments to check, ctypes calls it sooner.
    return ctypes.CFUNCTYPE(None)(compiler.load("calls", host(), str(builder.module)))
