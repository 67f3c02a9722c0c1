"""LSTMLayer, and the shapes and options that the integer LSTM layers share with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from property_tests.activations import activate, activation_knobs
from property_tests.case import Case
from property_tests.declared import Axes, Declared
from property_tests.estimate import Arithmetic, Estimate
from property_tests.fills import INTEGER_FILLS, Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.operators.rnn import MAX_UNITS, STEPS, damped, feedback_bits
from property_tests.precision import Precision
from property_tests.quantization import f32
from property_tests.spec import ActivationParams, Break

GATES = ("forget", "cell", "output", "input")
FEED = {gate: f"input_to_{gate}_weights" for gate in GATES}
RECURRENT = {gate: f"recurrent_to_{gate}_weights" for gate in GATES}
BIASES = {gate: "cell_bias" if gate == "cell" else f"{gate}_gate_bias" for gate in GATES}
PEEPHOLES = {gate: f"cell_to_{gate}_weights" for gate in GATES if gate != "cell"}
NORMS = {gate: f"{gate}_layer_norm_weights" for gate in GATES}

PLAIN_SHAPES: dict[str, Axes] = (
    {"src": ("batch", "inputs"), "output_state": ("batch", "outputs"), "cell_state": ("batch", "units")}
    | dict.fromkeys(FEED.values(), ("units", "inputs"))
    | dict.fromkeys(RECURRENT.values(), ("units", "outputs"))
    | dict.fromkeys(BIASES.values(), ("units",))
)
OPTION_SHAPES: dict[str, Axes] = {
    **dict.fromkeys((*PEEPHOLES.values(), *NORMS.values()), ("units",)),
    "projection_weights": ("outputs", "units"),
    "projection_bias": ("outputs",),
}
SIZES = {"batch": Size(17), "inputs": Size(), "units": Size()}
MOST_NORMALISED = 2**13  # units, for which every back end is promised layer normalisation
TANH = {"function": "tanh", "a": 1.0, "b": 1.0}
LOGISTIC = {"function": "logistic"}
NORM_EPSILON = f32(1e-8)


def roles(shapes: Mapping[str, Axes]) -> dict[str, Role]:
    named = {"src": Role.DATA, "output_state": Role.STATE, "cell_state": Role.STATE}
    return {name: named.get(name, Role.BIAS if name.endswith("bias") else Role.WEIGHTS) for name in shapes}


def _optional_tensors(settings: Settings) -> dict[str, bool]:
    """Which of them a case with these options has."""
    has_input_gate = not settings.get("cifg", False)
    present = dict.fromkeys((FEED["input"], RECURRENT["input"], BIASES["input"]), has_input_gate)
    for option, names in (("peephole", PEEPHOLES), ("layer_norm", NORMS)):
        for gate, name in names.items():
            present[name] = settings.get(option, False) and (has_input_gate or gate != "input")
    projection = settings.get("projection", "none")
    return present | {"projection_weights": projection != "none", "projection_bias": projection == "biased"}


def _leave_half_an_option(case: Case) -> Case:
    options = (BIASES["input"], PEEPHOLES["output"], NORMS["cell"])
    name, tensors = options[case.seed % len(options)], dict(case.tensors)
    if tensors.pop(name, None) is None:
        like = tensors[BIASES["cell"]]
        is_quantized_weights = like.dtype == "S32" and name != BIASES["input"]
        tensors[name] = replace(like, dtype="QSYMM16") if is_quantized_weights else like
    return replace(case, tensors=tensors)


OPTION_KNOBS = {
    "outputs": Size(33),  # of a projection
    "cifg": flag(0.35),
    "peephole": flag(0.4),
    "layer_norm": flag(0.35),
    "projection": Knob({"none": 4, "plain": 1, "biased": 2}),
    "cell_clip": Knob({0.0: 4, 0.75: 1, 3.0: 1}),
    "projection_clip": Knob({0.0: 2, 0.4: 1}),
}
OPTION_BREAKS: dict[str, Break] = {
    "options": _leave_half_an_option,
    "clip": lambda case: case.with_params(**{("cell_clip", "projection_clip")[case.seed % 2]: -1.0}),
}


class LstmStep(Declared, abstract=True):
    suite = "rnn"
    steps = STEPS
    shapes: ClassVar = PLAIN_SHAPES | OPTION_SHAPES | {"dst": ("batch", "outputs")}
    inputs: ClassVar = roles(PLAIN_SHAPES | OPTION_SHAPES)
    optional: ClassVar[tuple[str, ...]] = tuple(_optional_tensors({}))

    def aim(self, settings: Settings) -> Settings:
        return settings | {"units": min(settings["units"], MAX_UNITS // 2 + 1)}

    def lengths(self, settings: Settings) -> Settings:
        present = _optional_tensors(settings)
        outputs = settings["outputs" if present["projection_weights"] else "units"]
        return {f"has_{name}": has for name, has in present.items()} | {"outputs": outputs}

    def measure(self, case: Case) -> Settings:
        found = {name: value for name, value in super().measure(case).items() if not name.startswith("has_")}
        projection = "biased" if "projection_bias" in case.tensors else "plain"
        return found | {
            "cifg": FEED["input"] not in case.tensors,
            "peephole": PEEPHOLES["forget"] in case.tensors,
            "layer_norm": NORMS["forget"] in case.tensors,
            "projection": projection if "projection_weights" in case.tensors else "none",
        }

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from (flaws := list(super().own_flaws(case)))
        found = self.measure(case)
        if found["outputs"] != self.lengths(found)["outputs"] and "shapes" not in flaws:
            yield "shapes"
        if any(has != (name in case.tensors) for name, has in _optional_tensors(found).items()):
            yield "options"
        if not all(0 <= f32(case.params.get(name, 0)) < np.inf for name in ("cell_clip", "projection_clip")):
            yield "clip"

    def terms(self, case: Case) -> int:
        return case.tensors["src"].shape[-1] + case.tensors["output_state"].shape[-1]

    def work(self, case: Case) -> int:
        return super().work(case) // 4 + len(GATES) * case.tensors["cell_state"].size * (
            self.terms(case) + 64
        )

    def promised(self, case: Case, backend: str) -> bool:
        is_long = NORMS["forget"] in case.tensors and case.tensors["cell_state"].shape[-1] > MOST_NORMALISED
        return super().promised(case, backend) and not is_long


@dataclass
class Params(ActivationParams):
    cell_clip: float = 0.0
    projection_clip: float = 0.0


class FloatLstm(LstmStep):
    ops: ClassVar = {"LSTMLayer": 4}
    params = Params
    own_knobs: ClassVar = {**SIZES, **OPTION_KNOBS, **activation_knobs(none=40)}
    own_breaks: ClassVar = OPTION_BREAKS

    def aim(self, settings: Settings) -> Settings:
        """Saturated gates hide what went into them, so few cases have them."""
        saturates = settings["fill"] in ("cancel", "large", "saturating") and settings["seed"] % 2
        return super().aim(settings) | ({"fill": "uniform"} if saturates else {})

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Gates stay on their slopes, and the state's errors are passed on at about their size."""
        bits = 2 * (case.fill in INTEGER_FILLS)
        if name in FEED.values():
            bits += case.tensors[name].shape[-1].bit_length() // 2 - 1
        elif name in (*RECURRENT.values(), "projection_weights"):
            bits += feedback_bits(case.tensors[name].shape[-1])
        return filled if self.inputs[name] is Role.DATA else damped(filled, bits)

    def builtin(self, case: Case) -> str:
        return "exp"

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, params = self.arithmetic(case, precision), case.params
        t = {name: self.operand(case, inputs, name) for name in inputs}
        joined, activation = _joined(t["src"], t["output_state"]), params.get("activation", TANH)

        def gate(name: str, state: Estimate, function: Mapping[str, object] = LOGISTIC) -> Estimate:
            weights, bias = _joined(t[FEED[name]], t[RECURRENT[name]]).moved(np.transpose), t[BIASES[name]]
            is_normalised = NORMS[name] in t
            total = arithmetic.contract(
                np.matmul, joined, weights, self.terms(case), None if is_normalised else bias
            )
            if PEEPHOLES.get(name) in t:
                total = arithmetic.add(total, arithmetic.multiply(state, t[PEEPHOLES[name]]))
            if is_normalised:
                total = arithmetic.multiply(_standardised(arithmetic.unstored, total), t[NORMS[name]])
                total = arithmetic.add(total, bias)
            return activate(arithmetic, total, function)

        state = t["cell_state"]
        forget = gate("forget", state)
        admit = (
            gate("input", state) if FEED["input"] in t else arithmetic.subtract(Estimate.exactly(1), forget)
        )
        admitted = _gated(arithmetic, admit, gate("cell", state, activation))
        state = arithmetic.add(_gated(arithmetic, forget, state), admitted)
        state = _clipped(arithmetic, state, params["cell_clip"])
        output = _gated(arithmetic, gate("output", state), activate(arithmetic, state, activation))
        if "projection_weights" in t:
            weights, units = t["projection_weights"].moved(np.transpose), state.value.shape[-1]
            output = arithmetic.contract(np.matmul, output, weights, units, t.get("projection_bias"))
            output = _clipped(arithmetic, output, params["projection_clip"])
        # Sums, exp and tanh all add to its error, so drift could be blamed on none of them.
        output = replace(output, variance=np.full(output.value.shape, np.nan))
        return {"dst": output, "output_state": output, "cell_state": state}


def _joined(left: Estimate, right: Estimate) -> Estimate:
    value, variance = np.hstack([left.value, right.value]), np.hstack([left.variance, right.variance])
    if left.is_point and right.is_point:
        return Estimate(value, value, value, variance)
    return Estimate(value, np.hstack([left.low, right.low]), np.hstack([left.high, right.high]), variance)


def _gated(arithmetic: Arithmetic, gate: Estimate, x: Estimate) -> Estimate:
    """A shut gate times what may have overflowed is undefined."""
    product = arithmetic.multiply(gate, x)
    return replace(product, low=np.where(np.isfinite(x.low + x.high), product.low, np.nan))


def _clipped(arithmetic: Arithmetic, x: Estimate, limit: float) -> Estimate:
    return activate(
        arithmetic, x, {"function": "lu_bounded_relu", "a": limit, "b": -limit} if limit else None
    )


def _standardised(arithmetic: Arithmetic, x: Estimate) -> Estimate:
    def mean(terms: Estimate) -> Estimate:
        return arithmetic.divide(arithmetic.total(terms, 1), Estimate.exactly(x.value.shape[1]))

    deviation = arithmetic.subtract(x, mean(x))
    variance = mean(activate(arithmetic, deviation, {"function": "square"}))
    variance = arithmetic.add(
        replace(variance, low=np.maximum(variance.low, 0)), Estimate.exactly(NORM_EPSILON)
    )
    return arithmetic.multiply(deviation, arithmetic.builtin("rsqrt", variance))
