"""The LSTM step in floats."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from acl_ops.activation import IDENTITY, Activation, ActivationInfo, Clamp, require_float32, times_logistic
from acl_ops.contraction import contract
from acl_ops.formula import Array, Index, Value, rsqrt, sum_of, sweep
from acl_ops.moves import copy
from acl_ops.operators.gemm import FullyConnectedLayer
from acl_ops.plan import Plan
from acl_ops.recurrent import FEED, RECURRENT, Lstm, Views, bias_row, finish_step, gate_sums, gate_weights
from acl_ops.rules import require
from acl_ops.tensor_info import DataType, TensorInfo
from acl_ops.view import View

TANH = ActivationInfo("tanh")
NORM_EPSILON = 1e-8


class FloatCell(NamedTuple):
    activation: Activation
    clip: Clamp

    def updated(self, state: Value, forget: Value, cell: Value, admit: Value | None) -> Value:
        admitted = times_logistic(self.activation(cell), -forget if admit is None else admit)
        return self.clip(times_logistic(state, forget) + admitted)

    def emitted(self, state: Value, output: Value) -> Value:
        return times_logistic(self.activation(state), output)


@dataclass(frozen=True)
class LSTMLayer(Lstm):
    """One LSTM step, optionally with CIFG, peepholes, layer normalisation, projection and clipping"""

    activation: ActivationInfo = TANH
    cell_clip: float = 0.0  # 0 for none
    projection_clip: float = 0.0

    def check(self, tensors: Mapping[str, TensorInfo]) -> None:
        self.activation.check()
        require_clips(self.cell_clip, self.projection_clip)

    def step(self, plan: Plan, tensors: Views, dst: View) -> None:
        shape, sums = tensors["cell_state"].shape, gate_sums(plan, tensors, DataType.F32)
        contract(plan, tensors["src"], gate_weights(plan, tensors, FEED), bias_row(plan, tensors), sums)
        contract(plan, tensors["output_state"], gate_weights(plan, tensors, RECURRENT), sums, sums)
        limit = float(self.cell_clip) or math.inf
        cell = FloatCell(self.activation.resolved(), Clamp(-limit, limit))
        is_projected = "projection_weights" in tensors
        outputs = [plan.scratch("hidden", shape)] if is_projected else [tensors["output_state"], dst]
        finish_step(plan, tensors, sums, cell, outputs, (_peep, {}), (_normalise, {}))
        if is_projected:
            project(plan, tensors, outputs[0], self.projection_clip, dst)


def require_clips(*clips: float) -> None:
    require_float32("cell_clip and projection_clip", *clips)
    require(min(clips) >= 0, "cell_clip and projection_clip: must not be negative")


def project(plan: Plan, tensors: Views, hidden: View, clip: float, dst: View) -> None:
    layer = FullyConnectedLayer(ActivationInfo("lu_bounded_relu", clip, -clip) if clip else IDENTITY)
    state = tensors["output_state"]
    layer.compose(plan, hidden, tensors["projection_weights"], tensors.get("projection_bias"), state)
    copy(plan, state, dst)


def _peep(at: Index, gate: Array, state: Array, weights: Array, _: None) -> None:
    gate[at] += state[at] * weights[0, at[1]]


def _normalise(at: Index, gate: Array, weights: Array, biases: Array, _: None) -> None:
    row, units = at[0], gate.shape[1]
    mean = sum_of(units, lambda k: gate[row, k]) / units

    def square(k: Value) -> Value:
        deviation = gate[row, k] - mean
        return deviation * deviation

    factor = rsqrt(sum_of(units, square) / units + NORM_EPSILON)
    for k in sweep(units):
        gate[row, k] = (gate[row, k] - mean) * factor * weights[0, k] + biases[0, k]
