"""The register tile: the innermost loop of every contraction, written over LLVM's vector types."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from acl_ops.cpu.access import INT, WORD, on_stack, splat
from acl_ops.cpu.compiler import POINTER, call_intrinsic, new_function
from acl_ops.cpu.isa import InstructionSet
from acl_ops.tensor_info import DataType, ceil_div

MAX_ROWS = 8
# For each count of vector registers: the rows that fit beside so many vectors, and what a column then costs.
ROWS = {32: {4: 6, 3: 8, 2: 8, 1: 8}, 16: {2: 6, 1: 8}}
COST = {4: 1.0, 3: 1.0, 2: 1.05, 1: 1.5}


class Block:
    """The 64-bit fields through which the driver hands the sums of a tile to a contraction's `finish`."""

    SUMS, WIDTH, PIXELS, ROWS, GROUP, COLUMN, COLUMNS, FIELDS = range(8)
    PIXEL_FIELDS = 6  # of which n, y and x come first


class Tile(NamedTuple):
    """`rows` · `vectors` sums stay in registers, beside `vectors` of weights and one input."""

    dtype: DataType  # of the image. Bytes go four to a word, and their sums are S32.
    rows: int
    vectors: int

    @property
    def name(self) -> str:
        return f"{self.dtype} tile of {self.rows} rows by {self.vectors} vectors"

    @property
    def sums(self) -> DataType:
        return DataType.S32 if self.dtype.size == 1 else self.dtype


def lanes_of(isa: InstructionSet, sums: DataType) -> int:
    return isa.lanes * 4 // sums.size


def vectors_for(isa: InstructionSet, columns: int, sums: DataType) -> int:
    needed = ceil_div(columns, lanes_of(isa, sums))
    return min(ROWS[isa.registers], key=lambda vectors: ceil_div(needed, vectors) * vectors * COST[vectors])


def tile_ir(isa: InstructionSet, tile: Tile) -> str:
    """Makes `accumulate(runs, sums)`.

    `runs` holds 64-bit words: their count and whether to add to what `sums` holds; then for each run its
    depth, the address of its packed weights, and that of each row's channels.
    """
    builder = new_function()
    runs, sums = builder.function.args
    lanes = lanes_of(isa, tile.sums)
    scalar = {DataType.F32: ir.FloatType(), DataType.F16: ir.HalfType()}.get(tile.sums, INT)
    vector = ir.VectorType(scalar, lanes)

    def at(address: ir.Value, kind: ir.Type, *parts: ir.Value | int) -> ir.Value:
        for part in parts:
            address = builder.gep(address, [WORD(part) if isinstance(part, int) else part], source_etype=kind)
        return address

    def load(address: ir.Value, kind: ir.Type, *parts: ir.Value | int) -> ir.Value:
        return builder.load(at(address, kind, *parts), typ=kind, align=1)

    registers = [on_stack(builder, vector) for _ in range(tile.rows * tile.vectors)]
    for register in registers:
        builder.store(vector(None), register)
    with builder.if_then(builder.icmp_signed("!=", load(runs, WORD, 1), WORD(0))):
        for n, register in enumerate(registers):
            builder.store(load(sums, vector, n), register)

    with _counted(builder, load(runs, WORD)) as number:
        run = at(runs, WORD, 2, builder.mul(number, WORD(tile.rows + 2)))
        weights, *rows = (load(run, POINTER, n) for n in range(1, tile.rows + 2))
        with _counted(builder, load(run, WORD)) as k:
            first = builder.mul(k, WORD(tile.vectors))
            columns = [load(weights, vector, first, v) for v in range(tile.vectors)]
            for r, row in enumerate(rows):
                value = splat(builder, load(row, scalar, k), lanes)
                for column, register in zip(columns, registers[r * tile.vectors :], strict=False):
                    total = builder.load(register, typ=vector)
                    builder.store(_multiply_add(builder, isa, tile, value, column, total), register)

    for n, register in enumerate(registers):
        builder.store(builder.load(register, typ=vector), at(sums, vector, n), align=1)
    builder.ret_void()
    return str(builder.module)


def _multiply_add(
    builder: ir.IRBuilder, isa: InstructionSet, tile: Tile, a: ir.Value, b: ir.Value, total: ir.Value
) -> ir.Value:
    if tile.dtype == DataType.S32:
        return builder.add(total, builder.mul(a, b))
    if tile.dtype.size > 1:
        return builder.fadd(total, builder.fmul(a, b, flags=("contract",)), flags=("contract",))
    name = (
        "llvm.aarch64.neon.sdot.v4i32.v16i8" if isa.is_arm else f"llvm.x86.avx512.vpdpbusd.{32 * isa.lanes}"
    )
    as_bytes = ir.VectorType(ir.IntType(8), 4 * isa.lanes)
    return call_intrinsic(
        builder, name, total.type, total, builder.bitcast(a, as_bytes), builder.bitcast(b, as_bytes)
    )


@contextmanager
def _counted(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
    before = builder.block
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed(">", count, WORD(0)), body, after)
    builder.position_at_end(body)
    counter = builder.phi(WORD)
    yield counter
    following = builder.add(counter, WORD(1), flags=("nsw",))
    counter.add_incoming(WORD(0), before)
    counter.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, count), body, after)
    builder.position_at_end(after)
