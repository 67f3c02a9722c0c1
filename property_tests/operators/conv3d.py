"""Three-dimensional convolution."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.activations import activation_knobs
from property_tests.case import Case, TensorSpec
from property_tests.declared import Declared
from property_tests.estimate import Estimate
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.operators import convolution
from property_tests.precision import Precision
from property_tests.spec import ActivationParams, dims, one_below
from property_tests.weighted import WEIGHTS_KNOB, Weighted

SIZES = {"z": "depth", "y": "height", "x": "width"}
PADS = ("pad_front", "pad_back", *convolution.PADS)
ENTRIES = {name: tuple(f"{name}_{axis}" for axis in SIZES) for name in ("stride", "dilation")} | {"pad": PADS}
LEAST = {"stride": 1, "dilation": 1, "pad": 0}


@dataclass
class Params(ActivationParams):
    stride: tuple[int, int, int] = (1, 1, 1)
    pad: tuple[int, int, int, int, int, int] = (0, 0, 0, 0, 0, 0)
    dilation: tuple[int, int, int] = (1, 1, 1)
    rounding: Literal["floor", "ceil"] = "floor"


def _slack(s: Settings, axis: str) -> int:
    """How far the dilated kernel can move in the padded input."""
    before, after = PADS[2 * "zyx".index(axis) :][:2]
    return int(s[before] + s[SIZES[axis]] + s[after] - s[f"dilation_{axis}"] * (s[f"kernel_{axis}"] - 1) - 1)


def _outgrow_input(case: Case) -> Case:
    axis, shape = case.seed % 3, list(case.tensors["weights"].shape)
    padded = case.tensors["src"].shape[1 + axis] + sum(case.params["pad"][2 * axis :][:2])
    shape[axis] = (padded - 1) // case.params["dilation"][axis] + 2
    return case.with_tensor("weights", shape=tuple(shape))


class Convolution3D(Weighted, Declared):
    ops: ClassVar = {"Conv3D": 2}
    suite = "conv"
    params = Params
    shapes: ClassVar = {
        "src": ("batch", *SIZES.values(), "channels"),
        "weights": ("kernel_z", "kernel_y", "kernel_x", "channels", "filters"),
        "biases": ("filters",),
        "dst": ("batch", "out_depth", "out_height", "out_width", "filters"),
    }
    own_knobs: ClassVar = {
        **{name: Size(9) for name in ("height", "width", "depth")},
        "channels": Size(33),
        "filters": Size(),
        "batch": Size(weights={1: 6, 2: 3, 3: 1}),
        **{f"kernel_{axis}": Knob({1: 6, 2: 6, 3: 9, 4: 1, 5: 1}) for axis in SIZES},
        **{name: Knob({1: 6, 2: 3, 3: 1}) for name in ENTRIES["stride"]},
        **{name: Knob({1: 16, 2: 3, 3: 1}, covered=name == "dilation_z") for name in ENTRIES["dilation"]},
        **{name: Knob({0: 9, 1: 7, 2: 2, 3: 1}) for name in PADS},
        "rounding": Knob({"floor": 7, "ceil": 3}),
        "has_biases": flag(0.6),
        **activation_knobs(none=22),
        **WEIGHTS_KNOB,
    }
    own_breaks: ClassVar = {
        **{name: one_below(name, least) for name, least in LEAST.items()},
        "kernel fits": _outgrow_input,
        "layouts": lambda case: case.with_tensor("dst", layout="NHWC"),
    }

    def lengths(self, settings: Settings) -> Settings:
        s = dict(settings)
        for axis, size in SIZES.items():
            s[size] -= min(0, _slack(s, axis))
            slack, stride = _slack(s, axis), s[f"stride_{axis}"]
            s[f"out_{size}"] = 1 + (slack // stride if s["rounding"] == "floor" else -(-slack // stride))
        return s

    def parameters(self, settings: Settings) -> dict[str, Any]:
        return super().parameters(
            settings | {n: [settings[e] for e in entries] for n, entries in ENTRIES.items()}
        )

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        tensors, params = super().assemble(settings)
        return tensors | {"src": replace(tensors["src"], layout="NDHWC")}, params

    def infer_outputs(self, case: Case) -> dict[str, TensorSpec]:
        return {"dst": replace(super().infer_outputs(case)["dst"], layout=self.lead(case).layout)}

    def measure(self, case: Case) -> Settings:
        found = super().measure(case)
        for name, entries in ENTRIES.items():
            found |= {entry: max(LEAST[name], n) for entry, n in zip(entries, found.pop(name), strict=True)}
        return found

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        if "dst" in case.tensors and case.tensors["dst"].layout != self.lead(case).layout:
            yield "layouts"
        if too_small := [name for name, least in LEAST.items() if min(case.params[name]) < least]:
            yield from too_small
        elif min(map(partial(_slack, self.measure(case)), SIZES)) < 0:
            yield "kernel fits"

    def promised(self, case: Case, backend: str) -> bool:
        return self.lead(case).layout == "NDHWC" and super().promised(case, backend)

    def axes(self, case: Case) -> tuple[str, ...]:
        return ("n", "z", "y", "x", "c")

    def filters(self, case: Case) -> int:
        return case.tensors["weights"].shape[-1]

    def scratch(self, case: Case) -> int:
        return case.tensors["dst"].size // self.filters(case) * self.lead(case).shape[-1]

    def terms(self, case: Case) -> int:
        return math.prod(case.tensors["weights"].shape[:-1])

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        src, weights = (inputs[name].reshaped(dims(case.tensors[name], 5)) for name in ("src", "weights"))
        biases = inputs["biases"].moved(np.ravel) if "biases" in inputs else None
        return {"dst": self.weighted_sums(case, precision, partial(_correlate, case), src, weights, biases)}


def _correlate(case: Case, src: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A stack of NDHWC inputs with a stack of DHWIO weights, tap by tap."""
    params, shape = case.params, dims(case.tensors["dst"], 5)
    bordered = np.pad(src, [(0, 0), (0, 0), (0, 1), (0, 1), (0, 1), (0, 0)])

    def read_by(axis: int, tap: int) -> np.ndarray:
        """One past the end for padding."""
        first, length = tap * params["dilation"][axis] - params["pad"][2 * axis], src.shape[2 + axis]
        positions = first + params["stride"][axis] * np.arange(shape[1 + axis])
        return np.where((positions >= 0) & (positions < length), positions, length)

    total = np.zeros((len(src), math.prod(shape[:4]), shape[4]))
    for tap in np.ndindex(weights.shape[1:4]):
        z, y, x = np.ix_(*map(read_by, range(3), tap))
        voxels = bordered[:, :, z, y, x]
        total += voxels.reshape(len(src), -1, src.shape[5]) @ weights[:, *tap]
    return total.reshape(len(src), *shape)
