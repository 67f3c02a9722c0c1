"""Loads and stores of vectors: whole where the elements are adjacent, and otherwise lane by lane."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from acl_ops.cpu.compiler import POINTER, call_intrinsic

BIT, INT, WORD = ir.IntType(1), ir.IntType(32), ir.IntType(64)


def splat(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    vector = ir.VectorType(scalar.type, width)
    if isinstance(scalar, ir.Constant):
        return vector([scalar] * width)
    first = builder.insert_element(vector(ir.Undefined), scalar, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, width)(None))


def ramp(width: int) -> ir.Constant:
    return ir.VectorType(INT, width)(list(range(width)))


def on_stack(builder: ir.IRBuilder, kind: ir.Type) -> ir.Value:
    with builder.goto_entry_block():
        slot = builder.alloca(kind)
    slot.type = POINTER
    return slot


@contextmanager
def counted(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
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


def load_vector(
    builder: ir.IRBuilder, address: ir.Value, kind: ir.VectorType, mask: ir.Value | None
) -> ir.Value:
    if mask is None:
        return builder.load(address, typ=kind, align=1)
    name = f"llvm.masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
    return call_intrinsic(builder, name, kind, address, INT(1), mask, kind(None))


def store_vector(builder: ir.IRBuilder, address: ir.Value, vector: ir.Value, mask: ir.Value | None) -> None:
    if mask is None:
        builder.store(vector, address, align=1)
    else:
        name = f"llvm.masked.store.v{vector.type.count}{vector.type.element.intrinsic_name}.p0"
        call_intrinsic(builder, name, ir.VoidType(), vector, address, INT(1), mask)


class Place(NamedTuple):
    """Lane i is at `base` + i · `step`, or if that is None at `base` + `offsets`[i], counted in elements."""

    base: ir.Value
    element: ir.IntType
    step: int | ir.Value | None
    offsets: Callable[[], ir.Value]


class Memory:
    def __init__(self, builder: ir.IRBuilder, width: int, has_masks: bool, streams: bool) -> None:
        self._builder, self._width, self._has_masks, self._streams = builder, width, has_masks, streams

    def load(self, place: Place, mask: ir.Value) -> ir.Value:
        builder, vector = self._builder, ir.VectorType(place.element, self._width)
        result = on_stack(builder, vector)

        def whole(live: ir.Value | None) -> None:
            builder.store(load_vector(builder, place.base, vector, live), result)

        def by_lane() -> None:
            lanes = on_stack(builder, vector)
            builder.store(vector(None), lanes)
            self._move_lanes("gather", place, mask, lanes)
            builder.store(builder.load(lanes, typ=vector), result)

        def by_lane_or_broadcast() -> None:
            with builder.if_else(builder.icmp_signed("==", place.step, INT(0))) as (same, different):
                with same:
                    scalar = builder.load(place.base, typ=place.element, align=1)
                    builder.store(splat(builder, scalar, self._width), result)
                with different:
                    by_lane()

        self._choose(
            place, mask, whole, by_lane_or_broadcast if isinstance(place.step, ir.Value) else by_lane
        )
        return builder.load(result, typ=vector)

    def store(self, place: Place, mask: ir.Value, vector: ir.Value) -> None:
        builder = self._builder

        def whole(live: ir.Value | None) -> None:
            store_vector(builder, place.base, vector, live)

        def by_lane() -> None:
            lanes = on_stack(builder, vector.type)
            builder.store(vector, lanes)
            self._move_lanes("scatter", place, mask, lanes)

        self._choose(place, mask, whole, by_lane)

    def bits(self, mask: ir.Value) -> ir.Value:
        return self._builder.bitcast(mask, ir.IntType(self._width))

    def _choose(
        self,
        place: Place,
        mask: ir.Value,
        whole: Callable[[ir.Value | None], None],
        by_lane: Callable[[], None],
    ) -> None:
        builder = self._builder
        if not isinstance(place.step, ir.Value) and place.step != 1:
            return by_lane()
        is_adjacent = builder.icmp_signed("==", place.step, INT(1)) if place.step != 1 else BIT(1)
        is_full = builder.icmp_signed("==", self.bits(mask), ir.IntType(self._width)(-1))
        masked = partial(self._either, is_adjacent, partial(whole, mask), by_lane)
        if self._has_masks and not self._streams:
            return masked()
        # A full vector goes unmasked: on AMD's cores, masked ones stream from memory at half the speed.
        rest = masked if self._has_masks else by_lane
        self._either(builder.and_(is_adjacent, is_full), partial(whole, None), rest)

    def _either(self, condition: ir.Value, likely: Callable[[], None], unlikely: Callable[[], None]) -> None:
        with self._builder.if_else(condition, likely=True) as (first, second):
            with first:
                likely()
            with second:
                unlikely()

    def _move_lanes(self, direction: str, place: Place, mask: ir.Value, lanes: ir.Value) -> None:
        builder = self._builder
        offsets = on_stack(builder, ir.VectorType(INT, self._width))
        builder.store(place.offsets(), offsets)
        name = f"{direction}_{place.element}"
        mover = builder.module.globals.get(name) or _define_mover(builder.module, name, place.element)
        builder.call(mover, [place.base, offsets, builder.zext(self.bits(mask), WORD), lanes])


def _define_mover(module: ir.Module, name: str, element: ir.IntType) -> ir.Function:
    """Moves the lanes whose bits are set, of which there is at least one. As a call, it compiles fast."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, POINTER, WORD, POINTER]), name)
    function.attributes.add("noinline")
    base, offsets, all_bits, lanes = function.args
    entry, body, done = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(body)
    ir.IRBuilder(done).ret_void()
    builder = ir.IRBuilder(body)
    bits = builder.phi(WORD)
    lane = builder.cttz(bits, BIT(1))
    offset = builder.load(builder.gep(offsets, [lane], source_etype=INT), typ=INT)
    ends = builder.gep(base, [offset], source_etype=element), builder.gep(lanes, [lane], source_etype=element)
    source, target = ends if name.startswith("gather") else ends[::-1]
    builder.store(builder.load(source, typ=element, align=1), target, align=1)
    rest = builder.and_(bits, builder.sub(bits, WORD(1)))
    bits.add_incoming(all_bits, entry)
    bits.add_incoming(rest, body)
    builder.cbranch(builder.icmp_unsigned("==", rest, WORD(0)), done, body)
    return function


def mark_stores_apart(function: ir.Function) -> None:
    """Promises that it never reads what it has stored in arrays, so that loads can be moved out of loops."""
    module = function.module
    domain = module.add_metadata([ir.MetaDataString(module, "arrays")])
    scope = module.add_metadata([module.add_metadata([ir.MetaDataString(module, "stores"), domain])])
    for instruction in (instruction for block in function.blocks for instruction in block.instructions):
        name = instruction.callee.name if isinstance(instruction, ir.CallInstr) else instruction.opname
        if name.endswith(("load", "store")) and isinstance(instruction.operands[-1], ir.AllocaInstr):
            continue
        if "store" in name or "load" in name:
            instruction.set_metadata("alias.scope" if "store" in name else "noalias", scope)
