"""LSTMLayerQuantized and QLSTMLayer, in 64-bit integers and with no tolerance."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from property_tests import quantization
from property_tests.case import Case, TensorSpec
from property_tests.estimate import Estimate
from property_tests.fills import moments
from property_tests.knobs import Knob, Settings
from property_tests.operators import lstm
from property_tests.operators.lstm import BIASES, FEED, GATES, NORMS, PEEPHOLES, RECURRENT, LstmStep
from property_tests.precision import Precision
from property_tests.quantization import STYLES, f32, multiplier_and_shift, rescaled
from property_tests.spec import dims

Integers = Mapping[str, np.ndarray]
Q12, Q15 = 2.0**-12, 2.0**-15
MATRICES = (*FEED.values(), *RECURRENT.values())
FIXED = {"src": ((2.0**-7,), 128), "output_state": ((2.0**-7,), 128), "cell_state": ((2.0**-11,), 0)}
CELL_SCALES = tuple(2.0**-bits for bits in range(16))
STYLE_BITS = (11, 15, 12, 9, 13)  # of the cell state's fraction
UNEVEN = (1, 0.7, 1.3, 0.9, 1.1)
GATE_SCALES = ((Q12,) * 4, (0.0002, 0.00031, 0.00017, 0.0004), (0.007, 0.0052, 0.0031, 0.0011))
HIDDEN = ((2.0**-7, 0), (0.007, 9), (0.0113, -40))


def _int16(x: np.ndarray) -> np.ndarray:
    return np.clip(x, -(2**15), 2**15 - 1).astype(np.int64)


def _wrapped(x: np.ndarray) -> np.ndarray:
    return x.astype(np.int64).astype(np.int32).astype(np.int64)


def _scaled(x: np.ndarray, scale: float, other: float, divisor: float) -> np.ndarray:
    return rescaled(x, *multiplier_and_shift(np.float32(scale) * np.float32(other) / np.float32(divisor)))


def _sigmoid(x: np.ndarray, scale: float) -> np.ndarray:
    return _int16(np.rint(2**15 / (1 + np.exp(-x * f32(scale)))))


def _tanh(x: np.ndarray, scale: float) -> np.ndarray:
    return _int16(np.rint(2**15 * np.tanh(x * f32(scale))))


def _inverse_root(variance: int) -> tuple[int, int]:
    """gemmlowp's: a multiplier and a right shift, by five of Newton's steps with three integer bits."""
    if variance < 2:
        return 2**31 - 1, 0

    def times(a: int, b: int) -> int:
        return (a * b + 2**30) >> 31

    pairs = (variance.bit_length() - 28) // 2
    half, x = ((variance << 32 >> 32 + 2 * pairs) // 2 + 1) // 2, 2**28
    for _ in range(5):
        cube = min(64 * times(times(x, x), x), 2**31 - 1)
        x = 8 * (times(3 * 2**27, x) - times(half, cube))
    return times(x, round(2**30.5)) << max(-11 - pairs, 0), max(11 + pairs, 0)


def normalised(x: np.ndarray, weights: np.ndarray, biases: np.ndarray, scale: float) -> np.ndarray:
    """Each row, in steps of 2^-12."""
    n, total = x.shape[1], x.sum(axis=1, keepdims=True)
    mean = np.sign(total) * (1024 * np.abs(total) // n)
    variance = ((x * x).sum(axis=1, keepdims=True) * (2**20 // n) - mean * mean) // 2**20
    multiplier, shift = np.array([_inverse_root(int(v)) for v in variance.ravel()]).T[:, :, None]
    weighted = rescaled(1024 * x - mean, multiplier, shift) * weights + biases
    return _int16(_scaled(_wrapped((weighted + 512) >> 10), scale, 1, Q12))


def _next_state(
    state: np.ndarray, scale: float, forget: np.ndarray, admit: np.ndarray, cell: np.ndarray
) -> np.ndarray:
    return _int16(np.rint(forget * state * Q15) + np.rint(admit * cell * (Q15 * Q15 / scale)))


def _usual(tensor: TensorSpec, fill: str) -> float:
    """A power of two near its elements' distance from the offset."""
    return 2.0 ** (math.frexp(moments(tensor, fill)[1])[1] // 2)


def _scale_for_sums(case: Case, src: TensorSpec, weights: TensorSpec) -> float:
    """Of the weights, such that their sums with `src` are about 1."""
    (mean, square), (other_mean, other_square) = moments(src, case.fill), moments(weights, case.fill)
    terms = weights.shape[-1]
    usual = max(terms * square * other_square + (terms * mean * other_mean) ** 2, 1) * src.scale[0] ** 2
    return 2.0 ** -(math.frexp(usual)[1] // 2)


def _rescale(name: str) -> Any:
    return lambda case: case.with_tensor(name, scale=(f32(0.75 * case.tensors[name].scale[0]),))


class IntegerLstm(LstmStep, abstract=True):
    def required(self, case: Case) -> dict[str, tuple[tuple[float, ...], int]]:
        """The scale and offset of those tensors that have no choice."""
        return {"dst": _quantization_of(case.tensors["output_state"])}

    def flaws(self, case: Case) -> Iterator[str]:
        yield from (flaws := list(super().flaws(case)))
        required = self.required(case).items()
        if not flaws and any(_quantization_of(case.tensors[name]) != given for name, given in required):
            yield "fixed scales"

    def default_outputs(self, case: Case) -> dict[str, TensorSpec]:
        state = case.tensors["output_state"]
        return {"dst": replace(self.infer(case), scale=state.scale, offset=state.offset)}

    def integers(self, case: Case, inputs: Mapping[str, Estimate]) -> Integers:
        """Without their offsets."""
        specs = {name: case.tensors[name] for name in inputs}
        return {
            name: inputs[name].value.reshape(dims(spec, 2)).astype(np.int64) - spec.offset * spec.is_quantized
            for name, spec in specs.items()
        }

    def results(self, output: np.ndarray, state: np.ndarray) -> dict[str, Estimate]:
        return dict.fromkeys(("dst", "output_state"), Estimate.exactly(output)) | {
            "cell_state": Estimate.exactly(state)
        }


def _quantization_of(tensor: TensorSpec) -> tuple[tuple[float, ...], int]:
    return tuple(map(f32, tensor.scale)), tensor.offset


def _product(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (x.astype(float) @ weights.T.astype(float)).astype(np.int64)


class PlainIntegerLstm(IntegerLstm):
    ops: ClassVar = {"LSTMLayerQuantized": 1.5}
    inputs: ClassVar = lstm.roles(lstm.PLAIN_SHAPES)
    optional = ()
    dtypes: ClassVar = {"QASYMM8": 1}
    own_knobs: ClassVar = lstm.SIZES
    own_breaks: ClassVar = {
        "fixed scales": lambda case: _rescale((*FIXED, "dst", *MATRICES)[case.seed % 12])(case)
    }

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return ("S32" if "bias" in name else "QSYMM16" if name == "cell_state" else self.lead(case).dtype,)

    def required(self, case: Case) -> dict[str, tuple[tuple[float, ...], int]]:
        weights = dict.fromkeys(MATRICES, _quantization_of(case.tensors[MATRICES[0]]))
        return super().required(case) | FIXED | weights

    def quantize(self, case: Case, style: int) -> Case:
        for name, (scale, offset) in (FIXED | {"dst": FIXED["src"]}).items():
            case = case.with_tensor(name, scale=scale, offset=offset)
        weights = TensorSpec((self.terms(case),), "QASYMM8", offset=STYLES[style].offsets[0])
        scale = (f32(2 * UNEVEN[style] * _scale_for_sums(case, case.tensors["src"], weights)),)
        changed = {name: replace(case.tensors[name], scale=scale, offset=weights.offset) for name in MATRICES}
        return replace(case, tensors=case.tensors | changed)

    def settings_of(self, case: Case) -> Settings:
        offsets, given = [style.offsets[0] for style in STYLES], case.tensors[MATRICES[0]].offset
        return super().settings_of(case) | {"quantization": offsets.index(given) if given in offsets else 0}

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        t, scale = self.integers(case, inputs), case.tensors[MATRICES[0]].scale[0]

        def gate(name: str) -> np.ndarray:
            # ACL joins the two kinds of weights in the opposite order to what they multiply.
            weights = np.hstack([t[RECURRENT[name]], t[FEED[name]]])
            total = _product(np.hstack([t["src"], t["output_state"]]), weights)
            return _int16(_scaled(_wrapped(total + t[BIASES[name]]), 2.0**-7, scale, Q12))

        forget, admit, output = (_sigmoid(gate(name), Q12) for name in ("forget", "input", "output"))
        state = _next_state(t["cell_state"], 2.0**-11, forget, admit, _tanh(gate("cell"), Q12))
        hidden = np.rint(output * _tanh(state, 2.0**-11) * Q15)
        return self.results(np.clip(np.rint(hidden / 256) + 128, 0, 255), state)


@dataclass
class Params:
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    input_intermediate_scale: float = Q12
    forget_intermediate_scale: float = Q12
    cell_intermediate_scale: float = Q12
    output_intermediate_scale: float = Q12
    hidden_state_scale: float = 2.0**-7
    hidden_state_zero: int = 0


INTERMEDIATE = {gate: f"{gate}_intermediate_scale" for gate in GATES}
CHOICES: dict[str, tuple[tuple[str, ...], tuple[tuple[float, ...], ...]]] = {
    "gate_scales": (tuple(INTERMEDIATE.values()), GATE_SCALES),
    "hidden_state": (("hidden_state_scale", "hidden_state_zero"), HIDDEN),
}


def _hidden(case: Case) -> TensorSpec:
    """What the output gate lets through."""
    state, params = case.tensors["output_state"], case.params
    if "projection_weights" not in case.tensors:
        return state
    return replace(state, scale=(params["hidden_state_scale"],), offset=params["hidden_state_zero"])


class QLstm(IntegerLstm):
    ops: ClassVar = {"QLSTMLayer": 3}
    params = Params
    dtypes: ClassVar = {"QASYMM8_SIGNED": 1}
    own_knobs: ClassVar = {
        **lstm.SIZES,
        **lstm.OPTION_KNOBS,
        **{knob: Knob(dict.fromkeys(range(len(rows)), 1)) for knob, (_, rows) in CHOICES.items()},
    }
    own_breaks: ClassVar = lstm.OPTION_BREAKS | {
        "fixed scales": lambda case: _rescale(("dst", "cell_state")[case.seed % 2])(case),
        "inner scales": lambda case: case.with_params(**{INTERMEDIATE[GATES[case.seed % 4]]: 0.0}),
    }

    def parameters(self, settings: Settings) -> dict[str, Any]:
        params = super().parameters(settings)
        for knob, (names, rows) in CHOICES.items():
            params |= dict(zip(names, rows[settings[knob]], strict=True))
        return params

    def measure(self, case: Case) -> Settings:
        found = super().measure(case)
        for knob, (names, rows) in CHOICES.items():
            given = tuple(found.pop(name) for name in names)
            found[knob] = rows.index(given) if given in rows else 0
        return found

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        if name in ("src", "output_state", "dst"):
            return (self.lead(case).dtype,)
        return (
            "S32" if "bias" in name else "QSYMM8" if name in (*MATRICES, "projection_weights") else "QSYMM16",
        )

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        least, most = quantization.SCALES
        scales = [case.params[name] for name in (*INTERMEDIATE.values(), "hidden_state_scale")]
        if min(scales) < least or max(scales) > most or not -128 <= case.params["hidden_state_zero"] < 128:
            yield "inner scales"

    def required(self, case: Case) -> dict[str, tuple[tuple[float, ...], int]]:
        given = f32(case.tensors["cell_state"].scale[0])
        return super().required(case) | {"cell_state": ((given if given in CELL_SCALES else 1.0,), 0)}

    def quantize(self, case: Case, style: int) -> Case:
        """Each term of a gate is about 1, and no two weights share a scale."""
        tensors = dict(case.tensors)
        tensors["src"] = quantization.styled(tensors["src"], style, 0)
        output = replace(tensors["dst"], scale=(f32(UNEVEN[style] / 128),), offset=(0, 5, -11, 30, -2)[style])
        tensors |= dict.fromkeys(("output_state", "dst"), output)
        tensors["cell_state"] = replace(tensors["cell_state"], scale=(2.0 ** -STYLE_BITS[style],))
        sources = dict.fromkeys(FEED.values(), tensors["src"]) | dict.fromkeys(RECURRENT.values(), output)
        sources["projection_weights"] = _hidden(replace(case, tensors=tensors))
        for n, name in enumerate(name for name in tensors if name.endswith("weights")):
            weights = tensors[name]
            if name in sources:  # after the first step, states fill their range whatever the fill
                spread = case if name in FEED.values() else replace(case, fill="uniform")
                scale = _scale_for_sums(spread, sources[name], weights)
                scale *= _usual(weights, spread.fill) / _usual(weights, case.fill)
            else:
                scale = 1 / _usual(weights, case.fill)
            tensors[name] = replace(weights, scale=(f32(scale * UNEVEN[(n + style) % len(UNEVEN)]),))
        return replace(case, tensors=tensors)

    def settings_of(self, case: Case) -> Settings:
        scales, given = [2.0**-bits for bits in STYLE_BITS], case.tensors["cell_state"].scale[0]
        return super().settings_of(case) | {"quantization": scales.index(given) if given in scales else 0}

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Layer normalisation takes its biases in 1024ths of its weights' steps."""
        return filled * 509 if name in BIASES.values() and NORMS["forget"] in case.tensors else filled

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        t, params = self.integers(case, inputs), case.params
        scale = {name: f32(tensor.scale[0]) for name, tensor in case.tensors.items()}

        def gate(name: str, state: np.ndarray) -> tuple[np.ndarray, float]:
            own, bias, norm = params[INTERMEDIATE[name]], t[BIASES[name]], NORMS[name]
            terms = [
                (_product(t["src"], t[FEED[name]]) + bias * (norm not in t), "src", FEED[name]),
                (_product(t["output_state"], t[RECURRENT[name]]), "output_state", RECURRENT[name]),
            ]
            if (peephole := PEEPHOLES.get(name, "")) in t:
                terms.append((state * t[peephole], "cell_state", peephole))
            total = np.zeros(state.shape, np.int64)
            for term, src, weights in terms:
                total = _int16(total + _int16(_scaled(_wrapped(term), scale[src], scale[weights], own)))
            return (normalised(total, t[norm], bias, scale[norm]), Q12) if norm in t else (total, own)

        state, step = t["cell_state"], scale["cell_state"]
        forget = _sigmoid(*gate("forget", state))
        admit = _sigmoid(*gate("input", state)) if FEED["input"] in t else 2**15 - 1 - forget
        state = _next_state(state, step, forget, admit, _tanh(*gate("cell", state)))
        if limit := min(math.floor(f32(params["cell_clip"]) / step + 0.5), 2**15 - 1):
            state = np.clip(state, -limit, limit)
        hidden, dst = _hidden(case), case.tensors["dst"]
        product = _sigmoid(*gate("output", state)) * _tanh(state, step)
        output = np.clip(_scaled(product, Q15, Q15, hidden.scale[0]) + hidden.offset, -128, 127)
        if "projection_weights" in t:
            sums = _product(output - hidden.offset, t["projection_weights"]) + t.get("projection_bias", 0)
            steps = _scaled(_wrapped(sums), hidden.scale[0], scale["projection_weights"], scale["dst"])
            clip = params["projection_clip"]
            activation = {"function": "lu_bounded_relu", "a": clip, "b": -clip} if clip else None
            output = np.clip(steps + dst.offset, *quantization.clamp_limits(dst, activation))
        return self.results(output, state)
