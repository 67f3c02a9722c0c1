"""The index-map and element-wise kernels. Both walk their tensors in segments of the last axis."""

from typing import Any

from numpy import float32, int64

from acl_ops.cpu.kernels.lowlevel import Operand, inlined, next_job, pointer, stack
from acl_ops.cpu.kernels.rows import activate, load, move, store
from acl_ops.kernels import Bound, Operation
from acl_ops.tensor_info import MAX_RANK, Shape

SEGMENT = 1024  # elements
SEGMENT_BYTES = 4 * SEGMENT
INDEX_BYTES = 8 * MAX_RANK
LAST = MAX_RANK - 1


@inlined
def seek(index: Any, shape: Shape, segment: int) -> None:
    segments = (shape[LAST] + SEGMENT - 1) // SEGMENT
    index[LAST] = segment % segments * SEGMENT
    segment //= segments
    for axis in range(LAST - 1, -1, -1):
        index[axis] = segment % shape[axis]
        segment //= shape[axis]


@inlined
def advance(index: Any, shape: Shape) -> None:
    axis = LAST
    index[LAST] += SEGMENT
    while axis > 0 and index[axis] >= shape[axis]:
        index[axis] = 0
        axis -= 1
        index[axis] += 1


@inlined
def dot(index: Any, steps: Shape) -> int:
    total = 0
    for axis in range(MAX_RANK):
        total += index[axis] * steps[axis]
    return total


@inlined
def locate(operand: Operand, index: Any) -> int:
    return operand.address + dot(index, operand.strides) * operand.size


@inlined
def within(bound: Bound, index: Any, begin: int, end: int) -> tuple[int, int]:
    """The part of [begin, end) of this segment in which the bound holds."""
    position, step = bound.start + dot(index, bound.steps), bound.steps[LAST]
    if step == 0:
        return (begin, end) if 0 <= position < bound.limit else (begin, begin)
    begin = min(max(begin, (step - 1 - position) // step), end)
    return begin, max(begin, min(end, (step - 1 + bound.limit - position) // step))


def gather(
    counter: int, segments: int, per_job: int, shape: Shape, src: Operand, dst: Operand, y: Bound, x: Bound
) -> None:
    index, zero = pointer(stack(INDEX_BYTES), int64), stack(8)
    pointer(zero, int64)[0] = 0
    src_step, dst_step = src.strides[LAST], dst.strides[LAST]
    while True:
        first = next_job(counter) * per_job
        if first >= segments:
            return
        seek(index, shape, first)
        for _ in range(min(per_job, segments - first)):
            count = min(SEGMENT, shape[LAST] - index[LAST])
            begin, end = within(y, index, 0, count)
            begin, end = within(x, index, begin, end)
            out, out_step = locate(dst, index), dst_step * dst.size
            if end - begin < count:
                move(zero, dst.size, 0, out, dst.size, dst_step, begin)
                move(zero, dst.size, 0, out + end * out_step, dst.size, dst_step, count - end)
            inside = locate(src, index) + begin * src_step * src.size
            move(inside, src.size, src_step, out + begin * out_step, dst.size, dst_step, end - begin)
            advance(index, shape)


def elementwise(
    counter: int,
    segments: int,
    per_job: int,
    shape: Shape,
    a: Operand,
    b: Operand,
    dst: Operand,
    operation: int,
    activation: tuple[int, float, float],
) -> None:
    index = pointer(stack(INDEX_BYTES), int64)
    left, right = stack(SEGMENT_BYTES), stack(SEGMENT_BYTES)
    while True:
        first = next_job(counter) * per_job
        if first >= segments:
            return
        seek(index, shape, first)
        for _ in range(min(per_job, segments - first)):
            count = min(SEGMENT, shape[LAST] - index[LAST])
            load(locate(a, index), a.size, a.strides[LAST], left, count)
            if operation == Operation.ADD:
                load(locate(b, index), b.size, b.strides[LAST], right, count)
                for i in range(count):
                    pointer(left, float32)[i] += pointer(right, float32)[i]
            activate(left, count, activation[0], float32(activation[1]), float32(activation[2]))
            store(left, locate(dst, index), dst.size, dst.strides[LAST], count)
            advance(index, shape)
