"""From one data type to another. Every rounding is defined, so the references are exact."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.case import STORAGE, Case, limits_of
from property_tests.estimate import Arithmetic, Estimate
from property_tests.fills import INTEGER_FILLS
from property_tests.knobs import Knob, Settings
from property_tests.pointwise import ANY, AXES, BYTES, FLOATS, Pointwise, fitted, rising, times, whole
from property_tests.precision import Precision
from property_tests.quantization import PER_CHANNEL, f32
from property_tests.spec import Break, dims

Outputs = dict[str, Estimate]
FLOATING = ("F32", "F16", "BF16")
PER_TENSOR = BYTES | {"QASYMM16": 1.0, "QSYMM8": 0.5, "QSYMM16": 0.5}
CASTABLE = ANY | {"F32": 4.0, "F16": 2.0, "U32": 1.5, "S8": 1.0, "U16": 1.0} | dict.fromkeys(PER_TENSOR, 0.3)
MOST_SCALES = 2**17  # a longer axis has one scale for all


def _output_type(wrong: str) -> dict[str, Break]:
    def retype(case: Case) -> Case:
        return case.with_params(dtype=wrong).with_tensor("dst", dtype=wrong, scale=(1.0,), offset=0)

    return {"output type": retype}


class Conversion(Pointwise, abstract=True):
    def own_flaws(self, case: Case) -> Iterator[str]:
        if case.params["dtype"] not in self.own_knobs["dst_dtype"].values:
            yield "output type"


@dataclass
class QuantizationParams:
    dtype: str = "QASYMM8"


class Quantization(Conversion):
    ops: ClassVar = {"QuantizationLayer": 2}
    params = QuantizationParams
    dtypes: ClassVar = FLOATS | BYTES
    own_knobs: ClassVar = AXES | {"dst_dtype": Knob(PER_TENSOR)}
    own_breaks: ClassVar = _output_type("S16")

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Small integers become half steps, which are ties, and uniform data spans the range."""
        if filled.dtype.kind != "f" or case.fill not in (*INTEGER_FILLS, "uniform"):
            return filled
        dst = case.tensors["dst"]
        return times(
            filled,
            f32(dst.scale[0]) * (0.6 * 256 ** STORAGE[dst.dtype].itemsize if case.fill == "uniform" else 1.5),
        )

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        src, dst = case.tensors["src"], case.tensors["dst"]
        scale, offset = (f32(src.scale[0]), src.offset) if src.is_quantized else (1, 0)
        factor = np.float32(scale / f32(dst.scale[0]))

        def quantize(x: np.ndarray) -> np.ndarray:
            steps = np.rint((x - offset).astype(np.float32) * factor)
            return np.clip(steps.astype(np.float64) + dst.offset, *limits_of(dst.dtype))

        return {"dst": rising(quantize, self.arithmetic(case, precision).read(inputs["src"]))}


@dataclass
class DequantizationParams:
    dtype: str = "F32"
    axis: int | None = None


def _one_scale_too_many(case: Case) -> Case:
    case = case.with_tensor("src", dtype=PER_CHANNEL, offset=0)
    return case.with_tensor("src", scale=(0.5,) * (min(_channels(case), MOST_SCALES) + 1))


def _axis(case: Case) -> int:
    """Counted from the end."""
    src = case.tensors["src"]
    if "axis" in case.params:
        return case.params["axis"] % len(src.shape) - len(src.shape)
    return -3 if src.layout == "NCHW" else -1


def _channels(case: Case) -> int:
    return dims(case.tensors["src"], 6)[_axis(case)]


class Dequantization(Conversion):
    ops: ClassVar = {"DequantizationLayer": 2}
    params = DequantizationParams
    dtypes: ClassVar = PER_TENSOR | {PER_CHANNEL: 4.0}
    own_knobs: ClassVar = AXES | {
        "dst_dtype": Knob(FLOATS),
        "layout": Knob({"NCHW": 1, "NHWC": 1}),
        "scale_axis": Knob({"channels": 4, "first": 1, "rows": 1}),
    }
    own_breaks: ClassVar = _output_type("S32") | {
        "scales": _one_scale_too_many,
        "axis": lambda case: case.with_params(axis=(len(case.tensors["src"].shape), -7)[case.seed % 2]),
    }

    def parameters(self, settings: Settings) -> dict[str, Any]:
        axis = {"channels": {}, "first": {"axis": 0}, "rows": {"axis": -2}}[settings["scale_axis"]]
        return super().parameters(settings) | axis

    def measure(self, case: Case) -> Settings:
        way = {0: "first", -2: "rows"}.get(case.params.get("axis", -1), "channels")
        return super().measure(case) | {"scale_axis": way}

    def quantize(self, case: Case, style: int) -> Case:
        case = super().quantize(case, style)
        if (src := case.tensors["src"]).dtype != PER_CHANNEL or _channels(case) > MOST_SCALES:
            return case
        scales = np.float32(src.scale[0]) * (1 + np.arange(_channels(case), dtype=np.float32) % 61 / 16)
        return case.with_tensor("src", scale=tuple(scales.tolist()))

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        src = case.tensors["src"]
        if not -len(src.shape) <= case.params.get("axis", 0) < len(src.shape):
            yield "axis"
        elif src.dtype == PER_CHANNEL and len(src.scale) not in (1, _channels(case)):
            yield "scales"

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        src = case.tensors["src"]
        scales = np.array(src.scale, np.float32).reshape(-1, *[1] * (-1 - _axis(case)))
        reals = (inputs["src"].value - src.offset).astype(np.float32) * scales
        return {"dst": Estimate.exactly(reals.astype(STORAGE[case.params["dtype"]]))}


@dataclass
class CastParams:
    policy: Literal["saturate", "wrap"] = "saturate"
    dtype: str = "F32"


def to_float(x: Estimate, dtype: str) -> Estimate:
    """To nearest, with ties to even. BF16 is stored as its bits."""
    if dtype != "BF16":
        return rising(lambda part: part.astype(STORAGE[dtype]).astype(np.float64), x)

    def bits(size: np.ndarray) -> np.ndarray:
        return np.rint(np.abs(size).astype(np.float32).view(np.uint32) / 2**16) + 2**15 * np.signbit(x.value)

    ends = bits(x.low), bits(x.high)
    return Estimate(bits(x.value), np.minimum(*ends), np.maximum(*ends), np.zeros(x.value.shape))


class Cast(Conversion):
    ops: ClassVar[Mapping[str, float]] = {"Cast": 3}
    params: ClassVar[type] = CastParams
    dtypes: ClassVar = CASTABLE
    own_knobs: ClassVar = AXES | {"dst_dtype": Knob(CASTABLE), "policy": Knob({"saturate": 3, "wrap": 2})}
    own_breaks: ClassVar = _output_type(PER_CHANNEL)

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Uniform data spans a little more than the range of an integer `dst`."""
        if case.fill != "uniform" or case.params["dtype"] in FLOATING or self.lead(case).dtype == "BF16":
            return filled
        bits = 8 * STORAGE[case.params["dtype"]].itemsize
        if filled.dtype.kind == "f":
            return times(filled, 1.25 * 2**bits)
        return filled >> max(0, 8 * filled.itemsize - bits - 2 - case.params.get("shift", 0))

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        source, target, x = self.lead(case).dtype, case.params["dtype"], inputs["src"]
        if source in FLOATING:
            x = self.real(case, inputs, "src")
            x = self.arithmetic(case, precision).read(x) if source == "F16" else x
        if target in FLOATING:  # how an integer rounds to F32 is up to the device
            return {
                "dst": to_float(x if source in FLOATING else Arithmetic("F32", precision).store(x), target)
            }
        if source in FLOATING:
            return {"dst": Estimate.exactly(np.clip(np.trunc(x.value), *limits_of(target)))}
        shift, widens = case.params.get("shift", 0), STORAGE[target].itemsize > STORAGE[source].itemsize
        return {
            "dst": fitted(whole(x) << shift if widens else whole(x) >> shift, target, case.params["policy"])
        }


@dataclass
class DepthConvertParams(CastParams):
    shift: int = 0


def _most_shift(*dtypes: str) -> int:
    return 7 if set(dtypes).isdisjoint(FLOATING) else 0


def _shift_too_far(case: Case) -> Case:
    most = _most_shift(case.tensors["src"].dtype, case.params["dtype"])
    return case.with_params(shift=most + 1 if case.seed % 3 else -1)


class DepthConvert(Cast):
    ops: ClassVar = {"DepthConvertLayer": 2}
    params = DepthConvertParams
    own_knobs: ClassVar = Cast.own_knobs | {"shift": Knob(dict.fromkeys(range(8), 1))}
    own_breaks: ClassVar = Cast.own_breaks | {"shift": _shift_too_far}

    def parameters(self, settings: Settings) -> dict[str, Any]:
        shift = min(settings["shift"], _most_shift(settings["dtype"], settings["dst_dtype"]))
        return super().parameters(settings) | {"shift": shift}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        if not 0 <= case.params["shift"] <= _most_shift(self.lead(case).dtype, case.params["dtype"]):
            yield "shift"
