"""The loops around a formula on the CPU: over a whole index space, or over the sums of one tile."""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from acl_ops.cpu import compiler
from acl_ops.cpu.emitter import MAX_ARRAYS, VectorEmitter
from acl_ops.cpu.isa import InstructionSet
from acl_ops.formula import Array, Formula, Kind, Operand, Variable, loop, minimum, select, sweep, unravel
from acl_ops.formula.tracing import TUNED, Parameters, Total, body_of, tracing
from acl_ops.formula.value import as_kind
from acl_ops.tensor_info import DataType, ceil_div
from acl_ops.view import View

VECTORS = 2  # at a time, unless a formula asks otherwise
SEGMENT = 4096  # of the last axis, at most, in one item
WORK_PER_JOB = 2**14  # indices times rounds


class Walk(NamedTuple):
    """An item is a segment of the last axis, and a job some items in a row."""

    formula: Formula
    segments: int
    items: int
    per_job: int
    jobs: int

    @staticmethod
    def over(formula: Formula) -> "Walk":
        *outer, row = formula.shape
        segments = ceil_div(row, SEGMENT)
        items, per_job = (
            math.prod(outer) * segments,
            max(1, WORK_PER_JOB // (min(row, SEGMENT) * formula.rounds)),
        )
        return Walk(formula, segments, items, per_job, ceil_div(items, per_job))


class Compiled(NamedTuple):
    address: int
    parameters: Parameters

    def arguments(self, root: Any, locate: Callable[[View], int]) -> bytes:
        addresses = [locate(view) for view in self.parameters.views(root)]
        addresses += [0] * (MAX_ARRAYS - len(addresses))
        return struct.pack(f"{MAX_ARRAYS}q", *addresses) + self.parameters.words(root)


def compile_walk(isa: InstructionSet, walk: Walk) -> Compiled:
    """Lanes go along the last axis. If that is 1 long, they are left to the formula's own sweeps."""
    formula = walk.formula
    is_tuned = (formula.function, formula.constants) in TUNED
    emitter = VectorEmitter(isa, formula.vectors or VECTORS, streams=not is_tuned)
    with tracing(emitter) as parameters:
        body = body_of(formula, parameters, lambda root: root.formula)
        *outer, row = parameters.symbols(formula.shape, lambda root: root.formula.shape)
        segments, items, per_job, jobs = parameters.symbols(walk[1:], lambda root: root[1:])
        with emitter.jobs(jobs) as job:
            index = [Variable(part) for part in unravel(job * per_job, (*outer, segments))]
            for _ in loop(minimum(per_job, items - job * per_job)):
                *at, segment = (part.now() for part in index)
                if formula.shape[-1] == 1:
                    body((*at, as_kind(Kind.INT, 0)))
                else:
                    for x in sweep(segment * SEGMENT, minimum(row, (segment + 1) * SEGMENT)):
                        body((*at, x))
                carry: Any = 1
                for part, extent in zip(index[::-1], (*outer, segments)[::-1], strict=True):
                    advanced = part + carry
                    carry = advanced == extent
                    part.set(select(carry, 0, advanced))
    return Compiled(compiler.load(formula.function.__name__, isa, emitter.finish()), parameters)


def compile_finish(isa: InstructionSet, formula: Formula, sums_type: DataType, vectors: int) -> Compiled:
    """Its first address is that of a `Line`."""
    emitter = VectorEmitter(isa, vectors)

    def array(address: Any, dtype: DataType, *strides: Operand) -> Array:
        return Array((address, dtype), dtype, (), [as_kind(Kind.INT, step) for step in strides], None)  # type: ignore[arg-type]

    with tracing(emitter) as parameters:
        body = body_of(formula, parameters, lambda root: root, fused=True)
        words = array(emitter.first, DataType.S32, 2)  # the low halves
        width, pixels, group, first, columns, *line = (words[n] for n in range(1, 12))
        sums = array(emitter.builder.load(emitter.first, typ=compiler.POINTER), sums_type, width, 1)
        for column in sweep(columns):
            for row in loop(pixels):
                pixel = [
                    emitter.advanced(start, row, step) for start, step in zip(line[:3], line[3:], strict=True)
                ]
                body((group, *pixel, first + column), Total(sums[row, column]))
    return Compiled(
        compiler.load(formula.function.__name__, isa, emitter.finish(reads_own_stores=False)), parameters
    )
