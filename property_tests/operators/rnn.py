"""RNNLayer: h ← act(x Wᵀ + bias + h R), and dst ← h."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from property_tests.activations import activate, activation_knobs, activation_params
from property_tests.case import Case, TensorSpec
from property_tests.estimate import Estimate
from property_tests.fills import INTEGER_FILLS, Role
from property_tests.knobs import Settings, Size
from property_tests.precision import Precision
from property_tests.spec import (
    ActivationParams,
    Spec,
    dims,
    raise_rank,
    rank_of,
    resize,
    same_shape,
    wrong_bias,
)

STEPS = 4
MAX_UNITS = 513  # the recurrent weights grow as their square


def feedback_bits(terms: int) -> int:
    """Weights in [-1, 1] that are halved so often sum to at most 2 in size, so a step keeps bounds narrow."""
    return terms.bit_length() - 2


def damped(filled: np.ndarray, bits: int) -> np.ndarray:
    """Halved `bits` times, apart from elements that would become subnormal."""
    smaller = filled * filled.dtype.type(2.0 ** -max(bits, 0))
    return np.where(np.abs(smaller) < np.finfo(filled.dtype).tiny, filled, smaller)


class Recurrent(Spec):
    ops: ClassVar = {"RNNLayer": 6}
    suite = "rnn"
    steps = STEPS
    inputs: ClassVar = {
        "src": Role.DATA,
        "weights": Role.WEIGHTS,
        "recurrent_weights": Role.WEIGHTS,
        "biases": Role.BIAS,
        "hidden_state": Role.STATE,
    }
    params = ActivationParams
    own_knobs: ClassVar = {"batch": Size(33), "inputs": Size(), "units": Size(), **activation_knobs(none=2)}
    own_breaks: ClassVar = {
        "rank": raise_rank("src", "weights"),
        "inputs": lambda case: resize(case, "weights", 1),
        "recurrent weights shape": lambda case: resize(case, "recurrent_weights", case.seed % 2),
        "bias shape": lambda case: wrong_bias(case, case.tensors["weights"].shape[0]),
        "hidden state shape": lambda case: resize(case, "hidden_state", case.seed % 2),
    }

    def aim(self, settings: Settings) -> Settings:
        return settings | {"units": min(settings["units"], MAX_UNITS)}

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Small integers stay as they are: while their sums are exact, no error grows."""
        is_damped = name == "recurrent_weights" and case.fill not in INTEGER_FILLS
        return damped(filled, feedback_bits(filled.shape[-1])) if is_damped else filled

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        batch, inputs, units = settings["batch"], settings["inputs"], settings["units"]
        shapes = ((batch, inputs), (units, inputs), (units, units), (units,), (batch, units))
        tensors = {
            name: TensorSpec(shape, settings["dtype"])
            for name, shape in zip(self.inputs, shapes, strict=True)
        }
        return tensors, activation_params(settings)

    def measure(self, case: Case) -> Settings:
        batch, inputs = dims(case.tensors["src"], 2)
        return {"batch": batch, "inputs": inputs, "units": dims(case.tensors["weights"], 2)[0]}

    def own_flaws(self, case: Case) -> Iterator[str]:
        tensors = case.tensors
        batch, inputs, units = self.measure(case).values()
        if rank_of(tensors["src"]) > 2 or rank_of(tensors["weights"]) > 2:
            yield "rank"
        if dims(tensors["weights"], 2)[1] != inputs:
            yield "inputs"
        for rule, name, shape in (
            ("recurrent weights shape", "recurrent_weights", (units, units)),
            ("bias shape", "biases", (units,)),
            ("hidden state shape", "hidden_state", (batch, units)),
        ):
            if not same_shape(tensors[name].shape, shape):
                yield rule

    def infer(self, case: Case) -> TensorSpec:
        batch, _, units = self.measure(case).values()
        return TensorSpec((batch, units), case.tensors["src"].dtype)

    def terms(self, case: Case) -> int:
        _, inputs, units = self.measure(case).values()
        return inputs + units

    def axes(self, case: Case) -> tuple[str, ...]:
        return ("batch", "unit")

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, terms = self.arithmetic(case, precision), self.terms(case)
        x, w, r, bias, h = (inputs[name].reshaped(dims(case.tensors[name], 2)) for name in self.inputs)
        # Each part is bounded as a sum of all the terms, which also admits one fused sum over x and h.
        feed = arithmetic.contract(np.matmul, x, w.moved(np.transpose), terms, bias)
        total = arithmetic.contract(
            np.matmul, h, r, terms, feed, bias_magnitude=np.abs(x.value) @ np.abs(w.value.T)
        )
        state = activate(arithmetic, total, case.params.get("activation"))
        return {"dst": state, "hidden_state": state}
