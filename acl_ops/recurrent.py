"""What the three LSTM layers share: their tensors, their shapes, and the order of a step."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, ClassVar, Protocol, TypeVar

from acl_ops.definition import Definition
from acl_ops.formula import Array, Index, Value
from acl_ops.kernels import views
from acl_ops.memory import Lifetime
from acl_ops.moves import copy
from acl_ops.plan import Plan
from acl_ops.rules import dimensions, invalid, require, require_dtype, require_shape
from acl_ops.tensor_info import DataType, TensorInfo
from acl_ops.view import View

GATES = ("output", "forget", "cell", "input")  # in this order, so that a coupled input gate just drops off
OUTPUT, FORGET, CELL, INPUT = range(4)
FEED = tuple(f"input_to_{gate}_weights" for gate in GATES)
RECURRENT = tuple(f"recurrent_to_{gate}_weights" for gate in GATES)
BIASES = ("output_gate_bias", "forget_gate_bias", "cell_bias", "input_gate_bias")
PEEPHOLES = {gate: f"cell_to_{GATES[gate]}_weights" for gate in (INPUT, FORGET, OUTPUT)}
NORMS = tuple(f"{gate}_layer_norm_weights" for gate in GATES)
STATE = ("output_state", "cell_state")

REQUIRED = ("src", *[names[gate] for names in (FEED, RECURRENT, BIASES) for gate in (FORGET, CELL, OUTPUT)])
INPUT_GATE = (FEED[INPUT], RECURRENT[INPUT], BIASES[INPUT])
OPTIONAL = (*INPUT_GATE, *PEEPHOLES.values(), "projection_weights", "projection_bias", *NORMS)

T = TypeVar("T")
Views = Mapping[str, View]
Option = tuple[Any, Mapping[int, Any]]  # a formula that changes a gate, and its last argument by gate


class Cell(Protocol):
    """An argument for a formula: the arithmetic of one unit, from its gates before their activation."""

    def updated(self, state: Value, forget: Value, cell: Value, admit: Value | None) -> Value: ...

    def emitted(self, state: Value, output: Value) -> Value: ...


class Lstm(Definition, abstract=True):
    inputs: ClassVar[tuple[str, ...]] = (*REQUIRED, *STATE, *OPTIONAL)
    optional: ClassVar[tuple[str, ...]] = OPTIONAL
    state = STATE

    def dtype_of(self, name: str, src: DataType) -> DataType:
        return src

    @abstractmethod
    def check(self, tensors: Mapping[str, TensorInfo]) -> None:
        """The rules beyond those on shapes and types."""

    @abstractmethod
    def step(self, plan: Plan, tensors: Views, dst: View) -> None: ...

    def infer(self, *inputs: TensorInfo | None) -> TensorInfo:
        tensors = self._present(inputs)
        _require_whole_options(tensors)
        batch, features = dimensions("src", tensors["src"], 2)
        units, outputs = dimensions(RECURRENT[FORGET], tensors[RECURRENT[FORGET]], 2)
        if outputs != units and "projection_weights" not in tensors:
            invalid(f"{RECURRENT[FORGET]}: {outputs} outputs of {units} units need a projection")
        shapes = dict.fromkeys(FEED, (units, features)) | dict.fromkeys(RECURRENT, (units, outputs))
        shapes |= {"src": (batch, features), "output_state": (batch, outputs), "cell_state": (batch, units)}
        shapes |= {"projection_weights": (outputs, units), "projection_bias": (1, outputs)}
        for name, tensor in tensors.items():
            require_dtype(self.dtype_of(name, tensors["src"].dtype), **{name: tensor})
            require_shape(name, tensor, shapes.get(name, (units,)))
        self.check(tensors)
        return tensors["output_state"].like((batch, outputs))

    def compose(self, plan: Plan, *tensors: Any) -> None:
        *inputs, dst = (view and view.with_rank(2) for view in tensors)
        self.step(plan, self._present(inputs), dst)

    def _present(self, tensors: Sequence[T | None]) -> dict[str, T]:
        return {name: t for name, t in zip(self.inputs, tensors, strict=True) if t is not None}


def _require_whole_options(tensors: Mapping[str, TensorInfo]) -> None:
    count = gate_count(tensors)
    for group in (INPUT_GATE, list(PEEPHOLES.values())[4 - count :], NORMS[:count]):
        missing = [name for name in group if name not in tensors]
        if 0 < len(missing) < len(group):
            invalid(f"{missing[0]}: missing, though the rest of its option is given")
    for name in (PEEPHOLES[INPUT], NORMS[INPUT]):
        require(count == 4 or name not in tensors, f"{name}: there is no input gate")
    if "projection_bias" in tensors and "projection_weights" not in tensors:
        invalid("projection_bias: there are no projection_weights")


def gate_count(tensors: Mapping[str, object]) -> int:
    return 3 + (FEED[INPUT] in tensors)


def joined(plan: Plan, rows: Sequence[Sequence[View]], lifetime: Lifetime) -> View:
    """One matrix of these blocks, bit for bit, with the quantization of the first. All are equally tall."""
    first = rows[0][0]
    height, starts = first.shape[0], [0, *accumulate(block.shape[1] for block in rows[0])]
    whole = plan.scratch("joined", (len(rows) * height, starts[-1]), first.dtype, lifetime)
    for n, row in enumerate(rows):
        for block, start in zip(row, starts, strict=False):
            place = whole.sliced(0, n * height, height).sliced(1, start, block.shape[1])
            copy(plan, block.as_bits(), place.as_bits())
    return whole._replace(quantization=first.quantization)


def gate_weights(plan: Plan, tensors: Views, *kinds: Sequence[str]) -> View:
    """(terms, gates · units), so that one product serves all gates. The terms are `kinds` in turn."""
    rows = [[tensors[names[gate]] for names in kinds] for gate in range(gate_count(tensors))]
    with plan.preparing():
        return joined(plan, rows, Lifetime.PREPARE).permuted(1, 0)


def bias_row(plan: Plan, tensors: Views) -> View | None:
    """For all gates, unless layer normalisation adds them later."""
    if NORMS[FORGET] in tensors:
        return None
    with plan.preparing():
        return joined(plan, [[tensors[name] for name in BIASES[: gate_count(tensors)]]], Lifetime.PERSISTENT)


def gate_sums(plan: Plan, tensors: Views, dtype: DataType) -> View:
    batch, units = tensors["cell_state"].shape
    return plan.scratch("gates", (batch, gate_count(tensors) * units), dtype)


def finish_step(
    plan: Plan,
    tensors: Views,
    sums: View,
    cell: Cell,
    outputs: Sequence[View],
    peep: Option = (None, {}),
    normalise: Option = (None, {}),
) -> None:
    """From the sums of the gates to the cell state and `outputs`, in one launch if nothing comes between."""
    state, count = _stored(tensors["cell_state"]), gate_count(tensors)
    batch, units = state.shape
    gates = sums.split(1, count, units)

    def adjust(gate: int) -> None:
        own = sums.sliced(1, gate * units, units)
        if weights := tensors.get(PEEPHOLES.get(gate, "")):
            plan.launch(peep[0], own.shape, own, state, _stored(weights), peep[1].get(gate))
        if weights := tensors.get(NORMS[gate]):
            arguments = own, _stored(weights), tensors[BIASES[gate]], normalise[1].get(gate)
            plan.launch(normalise[0], (batch, 1), *arguments, rounds=3 * units)

    for gate in range(FORGET, count):
        adjust(gate)
    direct = tuple(outputs[: 2 - len(list(views([cell])))])  # a formula takes four arrays
    is_fused = PEEPHOLES[OUTPUT] not in tensors and NORMS[OUTPUT] not in tensors
    plan.launch(_update, state.shape, gates, state, cell, direct if is_fused else (), count=count)
    if not is_fused:
        adjust(OUTPUT)
        plan.launch(_emit, state.shape, gates, state, cell, direct)
    for output in outputs[len(direct) :]:
        copy(plan, outputs[0], output)


def _stored(view: View) -> View:
    return view if view.dtype.storage.kind == "f" else view.as_integers()


def _update(
    at: Index, gates: Array, state: Array, cell: Cell, outputs: Sequence[Array], *, count: int
) -> None:
    row, unit = at
    admit = gates[row, INPUT, unit] if count > INPUT else None
    state[at] = cell.updated(state[at], gates[row, FORGET, unit], gates[row, CELL, unit], admit)
    if outputs:
        _emit(at, gates, state, cell, outputs)


def _emit(at: Index, gates: Array, state: Array, cell: Cell, outputs: Sequence[Array]) -> None:
    value = cell.emitted(state[at], gates[at[0], OUTPUT, at[1]])
    for output in outputs:
        output[at] = value
