# mypy: allow-untyped-calls
"""The register tile: the innermost loop of every contraction, written over LLVM's vector types."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from acl_ops.cpu.kernels.lowlevel import intrinsic


class Tile(NamedTuple):
    """`rows` · `vectors` sums stay in registers, beside `vectors` of weights and one input."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


AVX512 = Tile(6, 4, 16)  # 32 registers
AVX2 = Tile(6, 2, 8)  # 16 registers
SSE = Tile(4, 2, 4)  # 16 registers, and no fused multiply-add
NEON = Tile(6, 4, 4)  # 32 registers


def tile_for(triple: str, features: str) -> Tile:
    if triple.startswith(("aarch64", "arm64")):
        return NEON
    enabled = features.split(",")
    return AVX512 if "+avx512f" in enabled else AVX2 if "+fma" in enabled else SSE


def accumulator(tile: Tile) -> Callable[..., None]:
    """Make `accumulate(runs, run_count, channels, sums, resume)`.

    A run is `tile.rows` + 1 addresses: of packed weights, then of each row's channels. The products of all
    runs go to the rows of `tile.width` floats at `sums`, on top of what is there if `resume` is set.
    """
    word, scalar = ir.IntType(64), ir.FloatType()
    vector = ir.VectorType(scalar, tile.lanes)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), tile.lanes), None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        runs, run_count, channels, sums, resume = args
        fmuladd = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{tile.lanes}f32"
        )

        def element(address: Any, kind: Any, index: Any) -> Any:
            return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index])

        registers = [
            cgutils.alloca_once_value(builder, vector(None)) for _ in range(tile.rows * tile.vectors)
        ]
        with builder.if_then(resume):
            for n, register in enumerate(registers):
                builder.store(builder.load(element(sums, vector, word(n)), align=4), register)

        with cgutils.for_range(builder, run_count) as run:
            start = builder.mul(run.index, word(tile.rows + 1))
            weights, *rows = (
                builder.load(element(runs, word, builder.add(start, word(n)))) for n in range(tile.rows + 1)
            )
            with cgutils.for_range(builder, channels) as channel:
                first = builder.mul(channel.index, word(tile.vectors))
                columns = [
                    builder.load(element(weights, vector, builder.add(first, word(v))), align=4)
                    for v in range(tile.vectors)
                ]
                for r, row in enumerate(rows):
                    value = builder.load(element(row, scalar, channel.index))
                    value = builder.insert_element(vector(ir.Undefined), value, ir.IntType(32)(0))
                    value = builder.shuffle_vector(value, value, first_lane)
                    for column, register in zip(columns, registers[r * tile.vectors :], strict=False):
                        builder.store(
                            builder.call(fmuladd, [value, column, builder.load(register)]), register
                        )

        for n, register in enumerate(registers):
            builder.store(builder.load(register), element(sums, vector, word(n)), align=4)
        return context.get_dummy_value()

    @intrinsic
    def accumulate(_: Any, runs: Any, run_count: Any, channels: Any, sums: Any, resume: Any) -> Any:
        return types.none(types.int64, types.int64, types.int64, types.int64, types.boolean), emit

    return accumulate
