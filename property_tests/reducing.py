"""What the references of reductions, poolings and normalisations share."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from property_tests.case import Case, TensorSpec
from property_tests.estimate import FORMATS, Arithmetic, Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size
from property_tests.quantization import f32
from property_tests.spec import Break, Spec, axis_out_of_range, dims

TAP_WORK = 8  # what a reference pays for one element of a window, in multiply-adds
REAL_DTYPES = {"F32": 0.5, "F16": 0.26, "QASYMM8": 0.12, "QASYMM8_SIGNED": 0.12}
IMAGE_KNOBS = {
    "height": Size(33),
    "width": Size(33),
    "channels": Size(),
    "batch": Size(weights={1: 6, 2: 3, 3: 1}),
    "layout": Knob({"NHWC": 1, "NCHW": 1}),
}
SIZES = {"columns": Size(), "rows": Size(33), "planes": Size(9), "blocks": Size(3)}  # from the last axis
SHAPE_KNOBS = SIZES | {"rank": Knob({1: 1, 2: 3, 3: 4, 4: 4, 5: 1})}
AXIS_KNOB = {"axis": Knob({-1: 5, 0: 2, 1: 2, -2: 3, 2: 1, -3: 1, 3: 0.5, -4: 0.5})}


def epsilon_knob(default: float) -> dict[str, Knob]:
    """The large ones show where it is left out."""
    return {"epsilon": Knob({default: 3, 0.25: 2, 0.01: 1, 3.0: 1})}


def parameter_flaws(case: Case) -> Iterator[str]:
    if case.params.get("epsilon", 0) < 0:
        yield "epsilon"
    if any(type(value) is float and abs(value) > FORMATS["F32"].largest for value in case.params.values()):
        yield "range of F32"


def fits_a_gpu(taps: int) -> bool:
    """Whether `acl_ops` promises a window of this size there."""
    return taps <= 10_000


def number(value: float) -> Estimate:
    """A parameter, as a device gets it."""
    return Estimate.exactly(f32(value))


def largest(x: Estimate, axis: int) -> Estimate:
    value, low, high = (part.max(axis, keepdims=True) for part in (x.value, x.low, x.high))
    return Estimate(value, low, high, np.zeros(value.shape))


def first_largest(x: np.ndarray, axis: int, tiny: float) -> Estimate:
    """Its position. Numbers below `tiny` may all compare as 0."""
    plain, flushed = (a.argmax(axis, keepdims=True) * 1.0 for a in (x, np.where(np.abs(x) < tiny, 0, x)))
    return Estimate(plain, np.minimum(plain, flushed), np.maximum(plain, flushed), np.zeros(plain.shape))


def squared(arithmetic: Arithmetic, x: Estimate) -> Estimate:
    ends = np.abs(x.low), np.abs(x.high)
    low = np.where(x.low * x.high < 0, 0, np.minimum(*ends))
    return arithmetic.store(Estimate(x.value**2, low**2, np.maximum(*ends) ** 2, 4 * x.value**2 * x.variance))


def at_least(x: Estimate, least: float) -> Estimate:
    value, low, high = (np.maximum(part, least) for part in (x.value, x.low, x.high))
    return Estimate(value, low, high, np.where(x.value > least, x.variance, 0))


def mean(arithmetic: Arithmetic, x: Estimate, axis: int, count: np.ndarray | None = None) -> Estimate:
    divisor = Estimate.exactly(x.value.shape[axis] if count is None else count)
    return arithmetic.divide(arithmetic.total(x, axis), divisor)


def windows(array: np.ndarray, taps: Mapping[int, np.ndarray], outside: float = 0.0) -> np.ndarray:
    """Each output's window along a new last axis. `taps` has (outputs, size) positions for some axes."""
    rank = array.ndim
    for axis, positions in sorted(taps.items()):
        length = array.shape[axis]
        bordered = np.insert(array, length, outside, axis)
        taken = bordered.take(np.where((positions >= 0) & (positions < length), positions, length), axis)
        array = np.moveaxis(taken, axis + 1, -1)
    return array.reshape(*array.shape[:rank], -1)


AXIS_BREAK: dict[str, Break] = {"axis": axis_out_of_range}
EPSILON_BREAK: dict[str, Break] = {"epsilon": lambda case: case.with_params(epsilon=-0.001)}


class AnyShape(Spec, abstract=True):
    """One input of any rank, and maybe an `axis`. Parameters take the values of the knobs of their names."""

    inputs: ClassVar[Mapping[str, Role]] = {"src": Role.DATA}

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        rank = settings["rank"]
        shape = (1, 2, *[settings[name] for name in reversed(SIZES)])[-rank:]
        params = {name: settings[name] for name in vars(self.params()) if name in self.own_knobs}
        if "axis" in params and not -rank <= params["axis"] < rank:
            params["axis"] %= rank
        return {"src": TensorSpec(shape, settings["dtype"])}, params

    def measure(self, case: Case) -> Settings:
        src = case.tensors["src"]
        sizes = dict(zip(reversed(SIZES), dims(src, 4), strict=True))
        return (
            sizes | {"rank": len(src.shape)} | {n: v for n, v in case.params.items() if n in self.own_knobs}
        )

    def aim(self, settings: Settings) -> Settings:
        """A long axis is mostly the one that is reduced."""
        longest = 1 + list(SIZES).index(max(SIZES, key=settings.__getitem__))
        if settings["scale"] != "long" or settings["seed"] % 4 == 0:
            return settings
        return settings | {"axis": -longest, "rank": max(longest, settings["rank"])}

    def own_flaws(self, case: Case) -> Iterator[str]:
        rank = len(case.tensors["src"].shape)
        if not -rank <= case.params.get("axis", -1) < rank:
            yield "axis"
        yield from parameter_flaws(case)

    def infer(self, case: Case) -> TensorSpec:
        src = case.tensors["src"]
        return TensorSpec(src.shape, src.dtype, src.layout)

    def reduced(self, case: Case) -> list[int]:
        """From the front."""
        return [case.params.get("axis", -1) % len(case.tensors["src"].shape)]

    def length(self, case: Case) -> int:
        """Of all that one statistic covers."""
        return math.prod(case.tensors["src"].shape[axis] for axis in self.reduced(case))

    def derive(self, case: Case, settings: Settings) -> Settings:
        last = len(case.tensors["src"].shape) - 1
        return {"reduced_length": self.length(case), "reduces_last_axis": last in self.reduced(case)}
