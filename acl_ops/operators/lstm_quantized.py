"""The LSTM steps in integers. Sigmoid and tanh come from tables that the host makes, so all devices agree."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from acl_ops import integer_norm
from acl_ops.contraction import contract
from acl_ops.fixed_point import fixed_point, rescale
from acl_ops.formula import Array, Index, Operand, Value, clamp
from acl_ops.integer_norm import saturated_16
from acl_ops.memory import Lifetime
from acl_ops.operators.lstm import project, require_clips
from acl_ops.plan import Plan
from acl_ops.recurrent import (
    BIASES,
    CELL,
    FEED,
    FORGET,
    GATES,
    INPUT,
    INPUT_GATE,
    NORMS,
    OUTPUT,
    PEEPHOLES,
    RECURRENT,
    REQUIRED,
    STATE,
    Lstm,
    Views,
    bias_row,
    finish_step,
    gate_sums,
    gate_weights,
    joined,
)
from acl_ops.rules import SMALLEST_SCALE, require, unsupported
from acl_ops.tensor_info import DataType, QuantizationInfo, TensorInfo
from acl_ops.view import View

FRACTION = 15  # bits of a gate after its activation
UNIT = 2**FRACTION
GATE_SCALE = 2.0**-12  # before it, in LSTMLayerQuantized and after layer normalisation
STATE_CURVE = len(GATES)  # the curve after those of the gates
BYTES = QuantizationInfo((2.0**-7,), 128)
FIXED = {"src": BYTES, "output_state": BYTES, "cell_state": QuantizationInfo((2.0**-11,))}
Factor = tuple[Any, Any]  # a multiplier and a shift


def _factor(scale: float, other: float = 1.0, divisor: float = 1.0) -> Factor:
    with np.errstate(over="ignore"):
        multiplier, shift = fixed_point(np.float32(scale) * np.float32(other) / np.float32(divisor))
    return int(multiplier), int(shift)


@functools.lru_cache(maxsize=16)
def _curve(is_tanh: bool, scale: float) -> np.ndarray:
    """For every 16-bit argument, the nearest 16-bit result."""
    x = np.arange(-UNIT, UNIT) * float(np.float32(scale))
    y = np.tanh(x) if is_tanh else (1 + np.tanh(x / 2)) / 2
    return np.minimum(np.rint(y * UNIT), UNIT - 1).astype(np.int16)


def _shift_to_even(value: Value, distance: Operand) -> Value:
    return value + ((1 << distance - 1) - 1) + (value >> distance & 1) >> distance  # type: ignore[operator]


class IntegerCell(NamedTuple):
    curves: Any  # one table after another
    starts: tuple[Any, ...]  # of each gate's table and the state's, at the argument 0
    state_bits: Any  # of the cell state's fraction
    lowest: Any
    highest: Any
    hidden: Factor | None  # from the product of two gates to the output; None for LSTMLayerQuantized's
    offset: Any

    def _curve(self, number: int, x: Value) -> Value:
        return self.curves[self.starts[number] + x]

    def updated(self, state: Value, forget: Value, cell: Value, admit: Value | None) -> Value:
        forget = self._curve(FORGET, forget)
        admit = UNIT - 1 - forget if admit is None else self._curve(INPUT, admit)
        admitted = _shift_to_even(admit * self._curve(CELL, cell), 2 * FRACTION - self.state_bits)
        return clamp(_shift_to_even(forget * state, FRACTION) + admitted, self.lowest, self.highest)

    def emitted(self, state: Value, output: Value) -> Value:
        product = self._curve(OUTPUT, output) * self._curve(STATE_CURVE, state)
        if self.hidden is None:
            return clamp(_shift_to_even(_shift_to_even(product, FRACTION), 8) + self.offset, 0, 255)
        return clamp(rescale(product, *self.hidden), -128 - self.offset, 127 - self.offset) + self.offset


def _cell(
    plan: Plan, scales: Sequence[float], state: View, clip: float, hidden: Factor | None, offset: int
) -> IntegerCell:
    wanted = [(n in (CELL, STATE_CURVE), scale) for n, scale in enumerate((*scales, state.scale))]
    distinct = list(dict.fromkeys(wanted))
    curves = plan.constant(
        "curves", (2 * UNIT * len(distinct),), DataType.S16, lambda: [_curve(*key) for key in distinct]
    )
    starts = tuple(UNIT * (2 * distinct.index(key) + 1) for key in wanted)
    limit = min(math.floor(float(np.float32(clip)) / state.scale + 0.5), UNIT - 1)
    limits = (-limit, limit) if limit else (-UNIT, UNIT - 1)
    return IntegerCell(curves, starts, -round(math.log2(state.scale)), *limits, hidden, offset)


class IntegerLstm(Lstm, abstract=True):
    def check_output(self, name: str, given: TensorInfo, expected: TensorInfo) -> None:
        super().check_output(name, given, expected)
        require(given.quantization == expected.quantization, f"{name}: is not quantized as output_state is")


@dataclass(frozen=True)
class LSTMLayerQuantized(IntegerLstm):
    """One plain LSTM step in 8 bits, with a 16-bit cell state and fixed scales"""

    inputs = (*REQUIRED, *STATE, *INPUT_GATE)
    optional = ()
    dtypes = (DataType.QASYMM8,)

    def dtype_of(self, name: str, src: DataType) -> DataType:
        return DataType.S32 if name in BIASES else DataType.QSYMM16 if name == "cell_state" else src

    def check(self, tensors: Mapping[str, TensorInfo]) -> None:
        weights = dict.fromkeys((*FEED, *RECURRENT), tensors[FEED[FORGET]].quantization)
        for name, wanted in (FIXED | weights).items():
            why = f"{name}: the scale must be {wanted.scales[0]} and the offset {wanted.offset}"
            require(tensors[name].quantization == wanted, why)

    def step(self, plan: Plan, tensors: Views, dst: View) -> None:
        """As in ACL, the recurrent weights come first although the input does."""
        terms = joined(plan, [[tensors["src"], tensors["output_state"]]], Lifetime.TEMPORARY)
        weights, sums = gate_weights(plan, tensors, RECURRENT, FEED), gate_sums(plan, tensors, DataType.S32)
        contract(plan, terms, weights, bias_row(plan, tensors), sums)
        plan.map(_rescale, sums, _factor(terms.scale, weights.scale, GATE_SCALE))
        cell = _cell(plan, [GATE_SCALE] * len(GATES), tensors["cell_state"], 0, None, BYTES.offset)
        finish_step(plan, tensors, sums, cell, [tensors["output_state"].as_integers(), dst.as_integers()])


@dataclass(frozen=True)
class QLSTMLayer(IntegerLstm):
    """One LSTM step in 8 bits, with a 16-bit cell state and all the options of LSTMLayer"""

    cell_clip: float = 0.0  # 0 for none
    projection_clip: float = 0.0
    input_intermediate_scale: float = GATE_SCALE
    forget_intermediate_scale: float = GATE_SCALE
    cell_intermediate_scale: float = GATE_SCALE
    output_intermediate_scale: float = GATE_SCALE
    hidden_state_scale: float = 2.0**-7  # of what the projection takes
    hidden_state_zero: int = 0

    dtypes = (DataType.QASYMM8_SIGNED,)

    @property
    def _gate_scales(self) -> list[float]:
        return [getattr(self, f"{gate}_intermediate_scale") for gate in GATES]

    def dtype_of(self, name: str, src: DataType) -> DataType:
        if name in ("src", "output_state"):
            return src
        if name.endswith("bias"):
            return DataType.S32
        return DataType.QSYMM8 if name in (*FEED, *RECURRENT, "projection_weights") else DataType.QSYMM16

    def check(self, tensors: Mapping[str, TensorInfo]) -> None:
        require_clips(self.cell_clip, self.projection_clip)
        scales = (*self._gate_scales, self.hidden_state_scale)
        in_range = all(SMALLEST_SCALE <= scale <= 1 / SMALLEST_SCALE for scale in scales)
        require(in_range, "the intermediate and hidden state scales must be from 2^-60 to 2^60")
        require(-128 <= self.hidden_state_zero <= 127, "hidden_state_zero: must be from -128 to 127")
        is_shift = tensors["cell_state"].quantization.scales[0] in [2.0**-n for n in range(FRACTION + 1)]
        require(is_shift, "cell_state: the scale must be a power of two from 2^-15 to 1")

    def step(self, plan: Plan, tensors: Views, dst: View) -> None:
        state, output, scales = tensors["cell_state"], tensors["output_state"], self._gate_scales
        is_normalised, is_projected = NORMS[FORGET] in tensors, "projection_weights" in tensors
        if is_normalised and state.shape[1] > integer_norm.MAX_UNITS:
            unsupported(f"layer normalisation takes at most {integer_norm.MAX_UNITS} units")

        def factors(scale: float, names: Mapping[int, str]) -> dict[int, Factor]:
            present = {gate: tensors[name] for gate, name in names.items() if name in tensors}
            return {gate: _factor(scale, view.scale, scales[gate]) for gate, view in present.items()}

        feed, recurrent = gate_sums(plan, tensors, DataType.S32), gate_sums(plan, tensors, DataType.S32)
        contract(plan, tensors["src"], gate_weights(plan, tensors, FEED), bias_row(plan, tensors), feed)
        contract(plan, output, gate_weights(plan, tensors, RECURRENT), None, recurrent)
        by_gate = [
            tuple(factors(tensors[src].scale, dict(enumerate(names))).values())
            for src, names in (("src", FEED), ("output_state", RECURRENT))
        ]
        plan.launch(_add_rescaled, state.shape, feed, recurrent, state.shape[1], *by_gate)

        outputs = [output, dst]
        if is_projected:
            quantization = QuantizationInfo((self.hidden_state_scale,), self.hidden_state_zero)
            outputs = [plan.scratch("hidden", state.shape, output.dtype)._replace(quantization=quantization)]
        hidden = _factor(1 / UNIT, 1 / UNIT, outputs[0].scale)
        curve_scales = [GATE_SCALE] * len(GATES) if is_normalised else scales
        cell = _cell(plan, curve_scales, state, self.cell_clip, hidden, outputs[0].zero_point)
        norms = {
            n: _factor(tensors[name].scale, 1, GATE_SCALE) for n, name in enumerate(NORMS) if name in tensors
        }
        options = (_peep, factors(state.scale, PEEPHOLES)), (integer_norm.normalise, norms)
        finish_step(plan, tensors, feed, cell, [view.as_integers() for view in outputs], *options)
        if is_projected:
            project(plan, tensors, outputs[0], self.projection_clip, dst)


def _rescale(at: Index, gates: Array, factor: Factor) -> None:
    gates[at] = saturated_16(rescale(gates[at], *factor))


def _add_rescaled(
    at: Index, gates: Array, recurrent: Array, units: Value, own: Sequence[Factor], others: Sequence[Factor]
) -> None:
    for gate, (factor, other) in enumerate(zip(own, others, strict=True)):
        place = at[0], gate * units + at[1]
        gates[place] = _added(saturated_16(rescale(gates[place], *factor)), recurrent[place], other)


def _peep(at: Index, gate: Array, state: Array, weights: Array, factor: Factor) -> None:
    gate[at] = _added(gate[at], state[at] * weights[0, at[1]], factor)


def _added(gate: Value, term: Value, factor: Factor) -> Value:
    # Clamping the sum itself would make LLVM use an intrinsic that Oclgrind 21.10 cannot run.
    return gate + clamp(saturated_16(rescale(term, *factor)), -UNIT - gate, UNIT - 1 - gate)
