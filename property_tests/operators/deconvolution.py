"""Transposed convolution, by any method, and the upsampling that one method begins with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from property_tests.case import Case
from property_tests.declared import IMAGE, Declared, Image
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.operators.convolution import PADS
from property_tests.precision import Precision
from property_tests.spec import Break, dims, one_below
from property_tests.weighted import WEIGHTED_DTYPES, WEIGHTS_KNOB, Weighted

AXES = (("y", "height", *PADS[:2]), ("x", "width", *PADS[2:]))
METHODS = ("GEMMDeconvolutionLayer", "DirectDeconvolutionLayer", "TransposedConvolution")


@dataclass
class Params:
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)


class Spreading(Declared, abstract=True):
    suite = "conv"
    params = Params
    dtypes: ClassVar = WEIGHTED_DTYPES
    own_knobs: ClassVar[Mapping[str, Knob]] = {
        "layout": Knob({"NHWC": 1, "NCHW": 1}),
        "height": Size(17),
        "width": Size(17),
        "channels": Size(),
        "batch": Size(weights={1: 6, 2: 3, 3: 1}),
        **{f"stride_{axis}": Knob({1: 7, 2: 13, 3: 5, 4: 2, 5: 1}) for axis in "yx"},
        **{name: Knob({0: 16, 1: 11, 2: 5, 3: 3, 4: 1.5, 7: 1}) for name in PADS},
    }
    own_breaks: ClassVar[Mapping[str, Break]] = {"stride": one_below("stride", 1), "pad": one_below("pad", 0)}

    def parameters(self, settings: Settings) -> dict[str, Any]:
        return {
            "stride": [settings["stride_y"], settings["stride_x"]],
            "pad": [settings[name] for name in PADS],
        }

    def measure(self, case: Case) -> Settings:
        strides = {f"stride_{axis}": max(1, n) for axis, n in zip("yx", case.params["stride"], strict=True)}
        pads = {name: max(0, n) for name, n in zip(PADS, case.params["pad"], strict=True)}
        return {n: v for n, v in super().measure(case).items() if n not in case.params} | strides | pads

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        yield from (name for name, least in (("stride", 1), ("pad", 0)) if min(case.params[name]) < least)


class DeconvolutionUpsample(Spreading):
    ops: ClassVar = {"DeconvolutionLayerUpsample": 0.5}
    inputs: ClassVar = {"src": Role.DATA}
    shapes: ClassVar = {"src": IMAGE, "dst": Image(("batch", "out_height", "out_width", "channels"))}
    keeps_quantization = True

    def lengths(self, settings: Settings) -> Settings:
        s = settings
        return {
            f"out_{size}": s[before] + s[f"stride_{axis}"] * (s[size] - 1) + 1 + s[after]
            for axis, size, before, after in AXES
        }

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        (down, across), (top, bottom, left, right) = case.params["stride"], case.params["pad"]

        def spread(image: np.ndarray) -> np.ndarray:
            batch, height, width, channels = image.shape
            sparse = np.zeros((batch, down * (height - 1) + 1, across * (width - 1) + 1, channels))
            sparse[:, ::down, ::across] = image
            return np.pad(sparse, ((0, 0), (top, bottom), (left, right), (0, 0)))

        return self.result(case, self.operand(case, inputs, "src").moved(spread))


def _uncropped(s: Settings, axis: str, size: str) -> int:
    return int(s[f"stride_{axis}"] * (s[size] - 1) + s[f"kernel_{axis}"])


def _crop_everything(case: Case) -> Case:
    axis, pad = case.seed % 2, list(case.params["pad"])
    pad[2 * axis + case.seed // 2 % 2] += dims(case.tensors["dst"], 4)[
        axis + 2 - (case.tensors["src"].layout == "NHWC")
    ]
    return case.with_params(pad=pad)


class Deconvolution(Weighted, Spreading):
    ops: ClassVar = {"DeconvolutionLayer": 1.5} | dict.fromkeys(METHODS, 1.0)
    shapes: ClassVar = {
        "src": IMAGE,
        "weights": Image(("filters", "kernel_y", "kernel_x", "channels")),
        "biases": ("filters",),
        "dst": Image(("batch", "out_height", "out_width", "filters")),
    }
    own_knobs: ClassVar = {
        **Spreading.own_knobs,
        "filters": Size(),
        **{f"kernel_{axis}": Knob({1: 5, 2: 8, 3: 10, 4: 7, 5: 4, 7: 1.5, 8: 1}) for axis in "yx"},
        "has_biases": flag(0.6),
        **WEIGHTS_KNOB,
    }
    hints: ClassVar = {"style": Knob({"free": 7, "kernel is stride": 1.5, "doubling": 1.5})}
    own_breaks: ClassVar = {**Spreading.own_breaks, "output is left": _crop_everything}

    def aim(self, settings: Settings) -> Settings:
        """The two layers that networks use."""
        if settings["style"] == "free":
            return settings
        is_doubling = settings["style"] == "doubling"
        stride = 2 if is_doubling else settings["stride_y"]
        layer = {"stride_y": stride, "stride_x": stride} | dict.fromkeys(PADS, int(is_doubling))
        return settings | layer | dict.fromkeys(("kernel_y", "kernel_x"), 4 if is_doubling else stride)

    def lengths(self, settings: Settings) -> Settings:
        s = dict(settings)
        for axis, size, before, after in AXES:
            missing = s[before] + s[after] + 1 - _uncropped(s, axis, size)
            s[size] += max(0, -(-missing // s[f"stride_{axis}"]))
            s[f"out_{size}"] = _uncropped(s, axis, size) - s[before] - s[after]
        return s

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        s = self.measure(case)
        is_cropped_away = any(_uncropped(s, axis, size) <= s[a] + s[b] for axis, size, a, b in AXES)
        if is_cropped_away and min(case.params["stride"]) > 0:
            yield "output is left"

    def derive(self, case: Case, settings: Settings) -> Settings:
        s = settings
        return {
            "stride": max(s["stride_y"], s["stride_x"]),
            "kernel": max(s["kernel_y"], s["kernel_x"]),
            "pad": max(s[name] for name in PADS),
            "uneven_pad": any(s[before] != s[after] for *_, before, after in AXES),
            "stride_beyond_kernel": any(s[f"stride_{axis}"] > s[f"kernel_{axis}"] for axis in "yx"),
            "stride_divides_kernel": not any(s[f"kernel_{axis}"] % s[f"stride_{axis}"] for axis in "yx"),
            "pad_beyond_kernel": any(max(s[a], s[b]) >= s[f"kernel_{axis}"] for axis, _, a, b in AXES),
        }

    def filters(self, case: Case) -> int:
        return dims(case.tensors["weights"], 4)[0]

    def scratch(self, case: Case) -> int:
        """`dst` before its padding is cut off."""
        sizes = self.measure(case)
        rows, columns = (_uncropped(sizes, axis, side) for axis, side, *_ in AXES)
        return int(sizes["batch"] * rows * columns * self.filters(case))

    def terms(self, case: Case) -> int:
        s = self.measure(case)
        rows, columns = (-(-s[f"kernel_{axis}"] // s[f"stride_{axis}"]) for axis in "yx")
        return int(rows * columns * s["channels"])

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        is_planar = self.lead(case).layout != "NHWC"

        def channels_last(name: str) -> Estimate:
            stored = inputs[name].reshaped(dims(case.tensors[name], 4))
            return stored.moved(lambda a: np.moveaxis(a, 1, 3)) if is_planar else stored

        operands = channels_last("src"), channels_last("weights")
        biases = inputs["biases"].moved(np.ravel) if "biases" in inputs else None
        result = self.weighted_sums(case, precision, partial(_scatter, case), *operands, biases)
        return {"dst": result.moved(lambda a: np.moveaxis(a, 3, 1)) if is_planar else result}


def _scatter(case: Case, src: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A stack of NHWC inputs with a stack of OHWI weights: each pixel adds a copy of the kernel."""
    (down, across), (top, bottom, left, right) = case.params["stride"], case.params["pad"]
    (stack, batch, height, width, channels), (_, filters, *kernel, _) = src.shape, weights.shape
    rows, columns = down * (height - 1) + kernel[0], across * (width - 1) + kernel[1]
    full = np.zeros((stack, batch, rows, columns, filters))
    for y, x in np.ndindex(*kernel):
        products = src.reshape(stack, -1, channels) @ weights[:, :, y, x].swapaxes(1, 2)
        full[:, :, y::down, x::across][:, :, :height, :width] += products.reshape(*src.shape[:4], filters)
    return full[:, :, top : rows - bottom, left : columns - right]
