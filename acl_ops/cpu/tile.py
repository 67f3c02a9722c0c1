"""The register tile: the innermost loop of every contraction, written over LLVM's vector types."""

import itertools
from typing import Any, NamedTuple

from llvmlite import ir

from acl_ops.cpu.access import INT, WORD, counted, load_vector, on_stack, ramp, splat, store_vector
from acl_ops.cpu.compiler import POINTER, call_intrinsic, new_function
from acl_ops.cpu.isa import InstructionSet
from acl_ops.cpu.job import Tiles
from acl_ops.tensor_info import DataType, ceil_div

# For each count of vector registers: the rows that fit beside so many vectors, and what a column then costs.
ROWS = {32: {4: 6, 3: 8, 2: 8, 1: 8}, 16: {2: 6, 1: 8}}
COST = {4: 1.0, 3: 1.0, 2: 1.05, 1: 1.5}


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
    """A function that works through a `Tiles`. Where there are no masks, it moves all the panel's columns."""
    builder, lanes = new_function(), lanes_of(isa, tile.sums)
    scalar = {DataType.F32: ir.FloatType(), DataType.F16: ir.HalfType()}.get(tile.sums, INT)
    vector, numbers = ir.VectorType(scalar, lanes), itertools.count()

    def moved(address: ir.Value, *products: tuple[ir.Value, ir.Value | int]) -> ir.Value:
        for count, step in products:
            offset = builder.mul(count, WORD(step) if isinstance(step, int) else step)
            address = builder.gep(address, [offset], source_etype=ir.IntType(8))
        return address

    def field(name: str) -> Any:
        kind = POINTER if name in ("image", "weights", "start", "sums") else WORD
        if name.endswith("tap_steps"):
            return field(""), field("")
        return builder.load(moved(builder.function.args[0], (WORD(next(numbers)), 8)), typ=kind)

    job: Any = Tiles(*map(field, Tiles._fields))
    columns, size = splat(builder, builder.trunc(job.columns, INT), lanes), lanes * tile.sums.size
    firsts = [splat(builder, INT(v * lanes), lanes) for v in range(tile.vectors)]
    masks = [builder.icmp_signed("<", builder.add(first, ramp(lanes)), columns) for first in firsts]
    places = list(itertools.product(range(tile.rows), range(tile.vectors)))
    registers = {place: on_stack(builder, vector) for place in places}

    with counted(builder, job.count) as number:
        rows = [builder.add(builder.mul(number, WORD(tile.rows)), WORD(r)) for r in range(tile.rows)]
        for r, v in places:
            address = moved(job.start, (rows[r], job.start_step), (WORD(v), size))
            builder.store(
                load_vector(builder, address, vector, masks[v] if isa.has_masks else None), registers[r, v]
            )
        with counted(builder, job.window_rows) as ky, counted(builder, job.window_columns) as kx:
            image = moved(
                job.image, *zip((ky, kx), job.image_tap_steps, strict=True), (rows[0], job.image_step)
            )
            weights = moved(job.weights, *zip((ky, kx), job.weights_tap_steps, strict=True))
            with counted(builder, job.depth) as k:
                addresses = [
                    moved(weights, (k, size * tile.vectors), (WORD(v), size)) for v in range(tile.vectors)
                ]
                panel = [load_vector(builder, address, vector, None) for address in addresses]
                for r in range(tile.rows):
                    address = moved(image, (WORD(r), job.image_step), (k, tile.sums.size))
                    value = splat(builder, builder.load(address, typ=scalar, align=1), lanes)
                    for v, column in enumerate(panel):
                        total = builder.load(registers[r, v], typ=vector)
                        builder.store(
                            _multiply_add(builder, isa, tile, value, column, total), registers[r, v]
                        )
        for r, v in places:
            total = builder.load(registers[r, v], typ=vector)
            total = _clamped(builder, total, job.limits) if tile.sums == DataType.F32 else total
            address = moved(job.sums, (rows[r], job.sums_step), (WORD(v), size))
            store_vector(builder, address, total, masks[v] if isa.has_masks else None)
    builder.ret_void()
    return str(builder.module)


def _clamped(builder: ir.IRBuilder, vector: ir.Value, limits: ir.Value) -> ir.Value:
    """NaN passes through."""
    for position, beyond in enumerate("<>"):
        limit = builder.extract_element(
            builder.bitcast(limits, ir.VectorType(ir.FloatType(), 2)), INT(position)
        )
        limit = splat(builder, limit, vector.type.count)
        vector = builder.select(builder.fcmp_ordered(beyond, vector, limit), limit, vector)
    return vector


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
