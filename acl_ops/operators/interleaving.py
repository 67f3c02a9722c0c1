"""Matrices and weights in the blocked orders that ACL's GEMM kernels read."""

from dataclasses import dataclass

from acl_ops.movement import Movement, shaped
from acl_ops.moves import copy, fill
from acl_ops.plan import Plan
from acl_ops.rules import require
from acl_ops.tensor_info import Shape, TensorInfo, ceil_div, with_rank
from acl_ops.view import View

BLOCKS = {"ohwio4": 4, "ohwio8": 8}
VECTOR_BYTES = 16


def _interleave(plan: Plan, src: View, axis: int, dst: View) -> None:
    """`dst` counts blocks along `axis`, and has one more axis for the places in a block."""
    last, block = len(src.shape), dst.shape[-1]
    whole, rest = divmod(src.shape[axis], block)
    dst = dst.permuted(*range(axis + 1), last, *range(axis + 1, last))
    if whole:
        copy(plan, src.split(axis, whole, block), dst.sliced(axis, 0, whole))
    if rest:
        tail = dst.at(axis, whole)
        copy(plan, src.sliced(axis, whole * block, rest), tail.sliced(axis, 0, rest))
        fill(plan, tail.sliced(axis, rest, block - rest), 0)


def _matrices(shape: Shape) -> Shape:
    return with_rank(shape, max(2, len(shape)))


@dataclass(frozen=True)
class GEMMInterleave4x4(Movement):
    """Each four rows become one, column by column."""

    def infer(self, src: TensorInfo) -> TensorInfo:
        *batch, rows, columns = _matrices(src.shape)
        return shaped(src, *batch, ceil_div(rows, 4), columns * 4)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        src = src.with_rank(rank := len(_matrices(src.shape)))
        _interleave(plan, src, rank - 2, dst.with_rank(rank).split(rank - 1, src.shape[-1], 4))


@dataclass(frozen=True)
class GEMMTranspose1xW(Movement):
    """Transposes a matrix whose elements are 16 bytes of a row."""

    def infer(self, src: TensorInfo) -> TensorInfo:
        (*batch, rows, columns), block = _matrices(src.shape), VECTOR_BYTES // src.dtype.size
        return shaped(src, *batch, ceil_div(columns, block), rows * block)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        rank, block = len(_matrices(src.shape)), VECTOR_BYTES // src.dtype.size
        src = src.with_rank(rank).permuted(*range(rank - 2), -1, -2)
        _interleave(plan, src, rank - 2, dst.with_rank(rank).split(rank - 1, src.shape[-1], block))


@dataclass(frozen=True)
class ReorderLayer(Movement):
    """Weights (O, H, W, I) as (O / 4, H, W, I, 4), or in blocks of 8."""

    weight_format: str = "ohwio4"

    def infer(self, src: TensorInfo) -> TensorInfo:
        require(
            self.weight_format in tuple(BLOCKS),
            f"weight_format: {self.weight_format!r} is not {' or '.join(BLOCKS)}",
        )
        (filters, *volume), block = _matrices(src.shape), BLOCKS[self.weight_format]
        return shaped(src, ceil_div(filters, block), *volume, block)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        rank = len(_matrices(src.shape))
        _interleave(plan, src.with_rank(rank), 0, dst.with_rank(rank + 1))
