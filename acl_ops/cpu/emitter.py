"""Formulas as LLVM vector code. A lane is one round of the outermost sweep; a mask says which are live."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from acl_ops.cpu import maths
from acl_ops.cpu.access import BIT, INT, WORD, Memory, Place, mark_stores_apart, on_stack, ramp, splat
from acl_ops.cpu.compiler import POINTER, call_intrinsic, new_function
from acl_ops.cpu.isa import InstructionSet
from acl_ops.formula import Kind, Value
from acl_ops.formula.emitter import Emitter
from acl_ops.tensor_info import DataType

MAX_ARRAYS = 12  # the arguments are as many addresses, and then the words
TYPES = {Kind.BOOL: BIT, Kind.INT: INT, Kind.FLOAT: ir.FloatType(), Kind.DOUBLE: ir.DoubleType()}
FLOAT_STORAGE = {DataType.F32: ir.FloatType(), DataType.F16: ir.HalfType()}
INTEGER_METHODS = {"add": "add", "subtract": "sub", "multiply": "mul", "xor": "xor"}
INTEGER_METHODS |= {"and": "and_", "or": "or_", "shift_left": "shl", "shift_right": "ashr"}
FLOAT_METHODS = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
INTRINSICS = {
    "fabs": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "rint": "rint",
    "libm_sin": "sin",
}
LANE_ORDERS: dict[str, Callable[..., int]] = {  # where each lane takes its value from
    "rotate": lambda lane, distance: lane + distance,
    "spread": lambda lane, member, size: lane // size * size + member,
}


class Lanes(NamedTuple):
    """Lane i holds `value` + i · `step`. Without a step, `value` is a vector."""

    value: ir.Value
    step: int | ir.Value | None = 0

    @property
    def is_uniform(self) -> bool:
        return self.step == 0


class Slot(NamedTuple):
    address: ir.Value
    type: ir.Type
    mask: ir.Value | None  # under which it was made


class VectorEmitter(Emitter):
    specialises, may_flush = True, False

    def __init__(self, isa: InstructionSet, vectors: int, streams: bool = False) -> None:
        """Code that `streams` waits for memory more than for arithmetic, so it can afford more branches."""
        self.builder, self.width = new_function(), vectors * isa.lanes
        self.first, self._arguments = self.builder.function.args
        self._memory = Memory(self.builder, self.width, isa.has_masks, streams)
        self._is_arm = isa.is_arm
        self._mask: ir.Value | None = None  # None outside a sweep
        self.builder.branch(start := self.builder.append_basic_block())
        self.builder.position_at_end(start)

    def finish(self, reads_own_stores: bool = True) -> str:
        self.builder.ret_void()
        if not reads_own_stores:
            mark_stores_apart(self.builder.function)
        return str(self.builder.module)

    @property
    def spare_lanes(self) -> int:  # type: ignore[override]
        return self.width if self._mask is None else 1

    def constant(self, kind: Kind, number: float) -> Lanes:
        return Lanes(TYPES[kind](float(number) if kind >= Kind.FLOAT else int(number)))

    def argument(self, kind: Kind, position: int) -> Lanes:
        return Lanes(self._argument(TYPES[kind], 2 * MAX_ARRAYS + position))

    def array(self, position: int, dtype: DataType) -> tuple[ir.Value, DataType]:
        return self._argument(POINTER, position), dtype

    def _argument(self, kind: ir.Type, position: int) -> ir.Value:
        with self.builder.goto_entry_block():
            return self.builder.load(
                self.builder.gep(self._arguments, [INT(position)], source_etype=kind), typ=kind
            )

    def vector(self, lanes: Lanes) -> ir.Value:
        if lanes.step is None:
            return lanes.value
        base = splat(self.builder, lanes.value, self.width)
        if lanes.is_uniform:
            return base
        steps = splat(self.builder, _as_ir(lanes.step), self.width)
        return self.builder.add(base, self.builder.mul(ramp(self.width), steps))

    def apply(self, operation: str, result: Kind, operands: Sequence[Value]) -> Lanes:
        if operation in maths.FUNCTIONS:
            return maths.FUNCTIONS[operation](*operands).handle
        builder, kind, handles = self.builder, operands[-1].kind, [operand.handle for operand in operands]
        if all(handle.is_uniform for handle in handles):
            return Lanes(self._compute(operation, kind, TYPES[result], [handle.value for handle in handles]))
        if (step := self._step_of(operation, handles)) is not None:
            return Lanes(self._compute(operation, kind, INT, [handle.value for handle in handles]), step)
        vectors = [self.vector(handle) for handle in handles]
        if operation == "first_lane":
            return Lanes(builder.extract_element(vectors[0], INT(0)))
        if (words := operation.split())[0] in LANE_ORDERS:
            order = [
                LANE_ORDERS[words[0]](lane, *map(int, words[1:])) % self.width for lane in range(self.width)
            ]
            return Lanes(builder.shuffle_vector(*vectors * 2, ir.VectorType(INT, self.width)(order)), None)
        return Lanes(self._compute(operation, kind, ir.VectorType(TYPES[result], self.width), vectors), None)

    def advanced(self, start: Value, count: Value, step: Value) -> Value:
        """start + count · step, for a uniform index. It cannot wrap, so addresses can rise with `count`."""
        distance = self.builder.mul(count.handle.value, step.handle.value, flags=("nsw",))
        return Value(Kind.INT, Lanes(self.builder.add(start.handle.value, distance, flags=("nsw",))))

    def _step_of(self, operation: str, handles: list[Lanes]) -> int | ir.Value | None:
        """If the result rises evenly from lane to lane, as indices do."""
        if operation not in ("add", "subtract", "multiply") or any(handle.step is None for handle in handles):
            return None
        a, b = handles
        if operation == "multiply":
            varying, factor = (b, a) if a.is_uniform else (a, b)
            return self._combine("multiply", varying.step, factor.value) if factor.is_uniform else None
        return self._combine(operation, a.step, b.step)

    def _combine(self, operation: str, a: Any, b: Any) -> int | ir.Value:
        a, b = (part.constant if isinstance(part, ir.Constant) else part for part in (a, b))
        if isinstance(a, int) and isinstance(b, int):
            return {"add": a + b, "subtract": a - b, "multiply": a * b}[operation]
        return getattr(self.builder, INTEGER_METHODS[operation])(_as_ir(a), _as_ir(b))

    def _compute(self, operation: str, kind: Kind, result: ir.Type, values: list[ir.Value]) -> ir.Value:
        builder, is_float = self.builder, kind >= Kind.FLOAT

        def shaped(element: ir.Type) -> ir.Type:
            return ir.VectorType(element, self.width) if isinstance(result, ir.VectorType) else element

        def uniform(number: int) -> ir.Value:
            return (
                splat(builder, WORD(number), self.width)
                if isinstance(result, ir.VectorType)
                else WORD(number)
            )

        match operation:
            case "<" | "<=" | ">" | ">=" | "==" | "!=":
                of_floats = builder.fcmp_unordered if operation == "!=" else builder.fcmp_ordered
                return (of_floats if is_float else builder.icmp_signed)(operation, *values)
            case "select":
                return builder.select(*values)
            case "negate":
                return builder.fneg(*values)
            case "reinterpret":
                return builder.bitcast(values[0], result)
            case "convert":
                target = getattr(result, "element", result)
                widen_or_narrow = builder.fpext if kind is Kind.FLOAT else builder.fptrunc
                method = builder.fptosi if target == INT else widen_or_narrow if is_float else builder.sitofp
                return method(values[0], result)
            case "rounding_high_product" | "halved_high_product":
                shift = 31 if operation == "rounding_high_product" else 32
                if isinstance(result, ir.VectorType) and not self._is_arm:
                    return _high_products_by_pairs(builder, shift, *values)
                product = builder.mul(*(builder.sext(value, shaped(WORD)) for value in values))
                return builder.trunc(
                    builder.lshr(builder.add(product, uniform(2**30)), uniform(shift)), result
                )
            case "divide" if not is_float:  # exact in doubles, which come in vectors and never trap
                doubles = [builder.sitofp(value, shaped(TYPES[Kind.DOUBLE])) for value in values]
                return builder.fptosi(builder.fdiv(*doubles), result)
        if operation in INTRINSICS:
            suffix = f"v{self.width}" * isinstance(result, ir.VectorType) + (
                "f32" if kind is Kind.FLOAT else "f64"
            )
            return call_intrinsic(builder, f"llvm.{INTRINSICS[operation]}.{suffix}", result, *values)
        if is_float:
            return getattr(builder, FLOAT_METHODS[operation])(*values, flags=("contract",))
        return getattr(builder, INTEGER_METHODS[operation])(*values)

    def _place(
        self, array: tuple[ir.Value, DataType], index: Sequence[Value], strides: Sequence[Value]
    ) -> Place:
        builder, (base, dtype) = self.builder, array
        element, step, scattered = ir.IntType(8 * dtype.size), 0, []
        for position, stride in zip(
            [part.handle for part in index], [part.handle for part in strides], strict=True
        ):
            if position.step is None:
                scattered.append(builder.mul(position.value, self.vector(stride)))
            else:
                offset = builder.mul(builder.sext(position.value, WORD), builder.sext(stride.value, WORD))
                base = builder.gep(base, [offset], source_etype=element)
                if not position.is_uniform:
                    step = self._combine("add", step, self._combine("multiply", position.step, stride.value))

        def offsets() -> ir.Value:
            total = self.vector(Lanes(INT(0), step))
            for part in scattered:
                total = builder.add(total, part)
            return total

        return Place(base, element, None if scattered else step, offsets)

    def load(
        self, array: tuple[ir.Value, DataType], index: Sequence[Value], strides: Sequence[Value]
    ) -> Lanes:
        builder, place, dtype = self.builder, self._place(array, index, strides), array[1]
        is_scalar = place.step == 0
        bits = (
            builder.load(place.base, typ=place.element) if is_scalar else self._memory.load(place, self._mask)
        )

        def shaped(element: ir.Type) -> ir.Type:
            return element if is_scalar else ir.VectorType(element, self.width)

        if dtype in FLOAT_STORAGE:
            value = builder.fpext(builder.bitcast(bits, shaped(FLOAT_STORAGE[dtype])), shaped(ir.FloatType()))
        else:
            value = (builder.sext if dtype.storage.kind == "i" else builder.zext)(bits, shaped(INT))
        return Lanes(value, 0 if is_scalar else None)

    def store(
        self, array: tuple[ir.Value, DataType], index: Sequence[Value], strides: Sequence[Value], value: Value
    ) -> None:
        builder, place, dtype, lanes = (
            self.builder,
            self._place(array, index, strides),
            array[1],
            value.handle,
        )
        is_scalar = place.step == 0 and lanes.is_uniform

        def shaped(element: ir.Type) -> ir.Type:
            return element if is_scalar else ir.VectorType(element, self.width)

        bits = lanes.value if is_scalar else self.vector(lanes)
        if dtype in FLOAT_STORAGE:
            bits = builder.bitcast(builder.fptrunc(bits, shaped(FLOAT_STORAGE[dtype])), shaped(place.element))
        bits = builder.trunc(bits, shaped(place.element))
        if is_scalar:
            builder.store(bits, place.base)
        else:
            self._memory.store(place, self._mask, bits)

    def variable(self, kind: Kind, for_spare_lanes: bool) -> Slot:
        is_vector = for_spare_lanes or self._mask is not None
        element = ir.VectorType(TYPES[kind], self.width) if is_vector else TYPES[kind]
        return Slot(on_stack(self.builder, element), element, self._mask)

    def read(self, kind: Kind, variable: Slot) -> Lanes:
        value = self.builder.load(variable.address, typ=variable.type)
        return Lanes(value, None if isinstance(variable.type, ir.VectorType) else 0)

    def write(self, variable: Slot, value: Value) -> None:
        builder, lanes = self.builder, value.handle
        if isinstance(variable.type, ir.VectorType):
            new = self.vector(lanes)
            if self._mask is not variable.mask:
                new = builder.select(self._mask, new, builder.load(variable.address, typ=variable.type))
        elif self._mask is None:
            new = lanes.value
        else:
            raise TypeError("a sweep cannot set a variable from outside it: use fold() or loop()")
        builder.store(new, variable.address)

    @contextmanager
    def _masked(self, mask: ir.Value | None) -> Iterator[None]:
        outer, self._mask = self._mask, mask
        yield
        self._mask = outer

    def _narrowed(self, condition: Lanes) -> tuple[ir.Value, ir.Value | None]:
        """Whether it holds in any live lane, and the mask of those."""
        if condition.is_uniform:
            return condition.value, self._mask
        mask = self.builder.and_(self._mask, condition.value)
        return self.builder.icmp_unsigned("!=", self._memory.bits(mask), ir.IntType(self.width)(0)), mask

    @contextmanager
    def branch(self, condition: Value) -> Iterator[None]:
        holds, mask = self._narrowed(condition.handle)
        with self.builder.if_then(holds), self._masked(mask):
            yield

    @contextmanager
    def _counting(self, start: ir.Value, step: int) -> Iterator[tuple[ir.Value, Any]]:
        """Gives the counter, and a function that leaves the loop unless its argument holds."""
        builder, before = self.builder, self.builder.block
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        counter = builder.phi(INT)
        counter.add_incoming(start, before)

        def go_on_if(condition: ir.Value) -> None:
            builder.cbranch(condition, body, after)
            builder.position_at_end(body)

        yield counter, go_on_if
        counter.add_incoming(builder.add(counter, INT(step), flags=("nsw",)), builder.block)
        builder.branch(head)
        builder.position_at_end(after)

    @contextmanager
    def loop(self, start: Value, stop: Value) -> Iterator[Lanes]:
        first, end = start.handle, Value(Kind.INT, stop.handle)
        with self._counting(first.value if first.is_uniform else INT(0), 1) as (counter, go_on_if):
            position = Value(Kind.INT, Lanes(counter))
            position = position if first.is_uniform else position + Value(Kind.INT, first)
            holds, mask = self._narrowed((position < end).handle)
            go_on_if(holds)
            with self._masked(mask):
                yield position.handle

    @contextmanager
    def sweep(self, start: Value, stop: Value) -> Iterator[Lanes]:
        if self._mask is not None:
            with self.loop(start, stop) as position:
                yield position
            return
        builder, end = self.builder, stop.handle.value
        with self._counting(start.handle.value, self.width) as (counter, go_on_if):
            go_on_if(builder.icmp_signed("<", counter, end))
            left = splat(builder, builder.sub(end, counter), self.width)
            with self._masked(builder.icmp_signed("<", ramp(self.width), left)):
                yield Lanes(counter, 1)

    @contextmanager
    def jobs(self, count: Value) -> Iterator[Value]:
        """Threads take numbers from the counter at the first address until none is left."""
        end = count.handle.value
        with self._counting(INT(0), 1) as (_, go_on_if):
            job = self.builder.atomic_rmw("add", self.first, INT(1), "monotonic")
            go_on_if(self.builder.icmp_signed("<", job, end))
            yield Value(Kind.INT, Lanes(job))


def _high_products_by_pairs(builder: ir.IRBuilder, shift: int, a: ir.Value, b: ir.Value) -> ir.Value:
    """(a · b + 2^30) >> shift. x86 multiplies every other lane into 64 bits, so this needs no widening."""
    count = a.type.count
    pairs = [builder.bitcast(value, ir.VectorType(WORD, count // 2)) for value in (a, b)]
    left, by_32, half = (splat(builder, WORD(n), count // 2) for n in (32 - shift, 32, 2**30))
    even = builder.mul(*(builder.ashr(builder.shl(pair, by_32), by_32) for pair in pairs))
    odd = builder.mul(*(builder.ashr(pair, by_32) for pair in pairs))
    words = [builder.bitcast(builder.shl(builder.add(part, half), left), a.type) for part in (even, odd)]
    high_words = [(lane | 1) + count * (lane % 2) for lane in range(count)]
    return builder.shuffle_vector(*words, ir.VectorType(INT, count)(high_words))


def _as_ir(step: int | ir.Value) -> ir.Value:
    return INT(step) if isinstance(step, int) else step
