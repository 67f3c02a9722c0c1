"""Small experiments that reveal how a target computes. They use its own operators, so they suit any."""

from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from property_tests.activations import FUNCTIONS, activation_params
from property_tests.case import STORAGE, Case
from property_tests.estimate import FORMATS
from property_tests.operators import SPECS, SUITES
from property_tests.properties import Rig, Violation, check
from property_tests.target import Target
from property_tests.trial import Trial

# Each built-in is seen through an activation, on a range where that activation does not cancel.
BUILTIN_PROBES = {
    "tanh": ("tanh", np.geomspace(2**-12, 8, 512)),
    "exp": ("logistic", np.linspace(-20, -1, 512)),
    "log": ("soft_relu", np.linspace(1, 12, 512)),
    "erf": ("gelu", np.geomspace(2**-6, 4, 512)),
    "sqrt": ("sqrt", np.geomspace(2**-20, 2**20, 512)),
    "divide": ("hard_swish", np.linspace(-1, 3, 512)),
}
WIDTH = 160  # of the sums that probe order: wider than any vector, so some terms share an accumulator


class Declined(Exception):
    """No operator of the target can carry the probe."""


Dots = Callable[..., np.ndarray]


def run_all(target: Target) -> dict[str, Any]:
    """By name: a truth value, a word or a number; None where the target declines the probe or fails in it."""

    @cache
    def is_sound(rows: int, terms: int, dtype: str) -> bool:
        """Whether it is right on integers. If not, a probe of this shape would show only that fault."""
        return check(target, Trial.of(_carrier(target, rows, terms, dtype, "none"))).fault is None

    def dots(x: Any, w: Any, dtype: str = "F32", activation: str = "none") -> np.ndarray:
        matrix = np.array(x, STORAGE[dtype], ndmin=2)
        if not is_sound(*matrix.shape, dtype):
            raise Declined
        case = _carrier(target, len(matrix), len(w), dtype, activation)
        return _run(target, case, {"src": matrix, "weights": np.array(w, STORAGE[dtype])})

    probes: dict[str, Callable[[], Any]] = {"fuses multiply-add": lambda: _fuses(dots)}
    for dtype in FORMATS:
        probes[f"{dtype} flushes denormals"] = lambda dtype=dtype: _flushes(dots, dtype)  # type: ignore[misc]
        probes[f"{dtype} rounding"] = lambda dtype=dtype: _rounding(dots, dtype)  # type: ignore[misc]
        probes[f"{dtype} accumulator bits"] = lambda dtype=dtype: _accumulator_bits(dots, dtype)  # type: ignore[misc]
    probes["F32 input bits"] = lambda: _input_bits(dots)
    for builtin in BUILTIN_PROBES:
        probes[f"{builtin} ULP"] = lambda builtin=builtin: _ulps(dots, builtin)  # type: ignore[misc]
    return {name: _attempt(probe) for name, probe in probes.items()}


def _attempt(probe: Callable[[], Any]) -> Any:
    try:
        return probe()
    except (Declined, Violation):
        return None


def _carrier(target: Target, rows: int, terms: int, dtype: str, activation: str) -> Case:
    """A case that multiplies a matrix by a vector, and that the target accepts."""
    settings = {
        "batch": rows,
        "group_channels": terms,
        "inputs": terms,
        "dtype": dtype,
        "activation": activation,
    }
    for op in chain(SUITES["conv"], SPECS):
        spec = SPECS[op]
        if "weights" in spec.inputs and "activation" in spec.knobs:
            for layout in ("NHWC", "NCHW"):
                if target.validate(case := spec.simplest(op=op, layout=layout, **settings)):
                    return case
    raise Declined


def _run(target: Target, case: Case, given: dict[str, np.ndarray]) -> np.ndarray:
    inputs = {
        name: given[name].reshape(tensor.shape) if name in given else np.zeros(tensor.shape)
        for name, tensor in case.tensors.items()
        if name != "dst"
    }
    return Rig(Trial(case, None, [])).configure(target).run(inputs)["dst"].ravel().astype(np.float64)


def _fuses(dots: Dots) -> bool:
    """(1 + ε)² - (1 + 2ε) is ε² unless the product is rounded first. The two terms meet at every distance."""
    epsilon = 2.0**-13
    x = np.eye(WIDTH)[1:] * (1 + epsilon)
    x[:, 0] = -(1 + 2 * epsilon)
    return bool((dots(x, [1] + [1 + epsilon] * (WIDTH - 1)) == epsilon**2).any())


def _flushes(dots: Dots, dtype: str) -> bool:
    tiny = FORMATS[dtype].tiny
    return bool((dots([[tiny / 4, 0], [0, tiny]], [8, 0.25], dtype) == 0).any())


def _rounding(dots: Dots, dtype: str) -> str:
    """Sums that end a part of a step past 1 and -1: in the tail of a loop, and in its body."""
    step = FORMATS[dtype].epsilon
    x = [[sign, sign * part * step] for sign in (1, -1) for part in (0.25, 0.75)] + [[1, step / 2]]
    modes: dict[tuple[float, ...], str] = {
        (0, 1, 0, 1, 0): "nearest",
        (0, 1, 0, 1, 1): "nearest, ties away",
        (0, 0, 0, 0, 0): "toward zero",
        (1, 1, 1, 1, 1): "away from zero",
        (1, 1, 0, 0, 1): "upward",
        (0, 0, 1, 1, 0): "downward",
    }
    for zeros in (0, WIDTH - 2):
        sums = dots(np.pad(x, ((0, 0), (0, zeros))), np.ones(2 + zeros), dtype)
        if (mode := modes.get(tuple(((np.abs(sums) - 1) / step).tolist()), "irregular")) != "nearest":
            break
    return mode


def _accumulator_bits(dots: Dots, dtype: str) -> int:
    """The longest 2ᵏ + 1 that survives between 2ᵏ and -2ᵏ, whichever two of the three are added first."""
    for bits in range(1, 54 if dtype == "F32" else 30):
        big = 2.0 ** (bits - 14 * (dtype == "F16"))
        one = big / 2**bits
        if (dots([[big, one, -big], [one, big, -big], [big, -big, one]], [1, 1, 1], dtype) != one).any():
            return bits
    return bits


def _input_bits(dots: Dots) -> int:
    x = 1 + 2.0 ** -np.arange(1, 24)
    return 1 + int((dots(np.stack([x, -np.ones(23)], axis=1), [1, 1]) == x - 1).sum())


def _ulps(dots: Dots, builtin: str) -> float | None:
    activation, points = BUILTIN_PROBES[builtin]
    fractions, exponents = np.frexp(points)
    x = np.ldexp(
        np.round(fractions * 256) / 256, exponents
    )  # so short that no narrowing of inputs shows here
    given = activation_params({"activation": activation, "coefficients": 0})["activation"]
    true = FUNCTIONS[activation].formula(x, given.get("a", 0), given.get("b", 0))
    worst = np.max(np.abs(dots(x[:, None], [1], "F32", activation) - true) / FORMATS["F32"].ulp(true))
    return round(float(worst), 1) if np.isfinite(worst) else None
