"""Two-dimensional convolution, by any method."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests import fourier, winograd
from property_tests.activations import activation_knobs, activation_params
from property_tests.case import Case, Shape, TensorSpec
from property_tests.estimate import FORMATS, Arithmetic, Estimate
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.spec import ActivationParams, Break, dims, raise_rank, rank_of, resize, wrong_bias
from property_tests.weighted import WEIGHTED_DTYPES, WEIGHTS_KNOB, Weighted

PADS = ("pad_top", "pad_bottom", "pad_left", "pad_right")
NHWC_ONLY = {"GEMMConv2d": "cpu", "IndirectConvolutionLayer": "cl"}  # no groups, no dilation, one back end
ONE_AXIS = tuple(f"{name}_{axis}" for name in ("stride", "dilation", "kernel") for axis in "yx")
LINES = ((1, 3), (3, 1), (1, 5), (5, 1), (1, 7), (7, 1))
WINOGRAD_KERNELS = ((3, 3), (5, 5), *LINES)
PATCH_ELEMENTS = 2**22  # gathered at a time


@dataclass
class Params(ActivationParams):
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    rounding: Literal["floor", "ceil"] = "floor"
    fast_math: bool = False


def _nhwc(case: Case, name: str) -> Shape:
    """The axes of a tensor as (n, y, x, c), read in the layout of `src`."""
    n, a, b, c = dims(case.tensors[name], 4)
    return (n, a, b, c) if case.tensors["src"].layout == "NHWC" else (n, b, c, a)


def _image(nhwc: Shape, dtype: str, layout: str) -> TensorSpec:
    n, y, x, c = nhwc
    return TensorSpec(nhwc if layout == "NHWC" else (n, c, y, x), dtype, layout)


def _reshaped(case: Case, name: str, nhwc: Shape) -> Case:
    return case.with_tensor(name, shape=_image(nhwc, "", case.tensors["src"].layout).shape)


def _slack(case: Case, axis: int) -> int:
    """How far the dilated kernel can move in the padded input, along y (0) or x (1)."""
    extent = case.params["dilation"][axis] * (_nhwc(case, "weights")[1 + axis] - 1) + 1
    return _nhwc(case, "src")[1 + axis] + sum(case.params["pad"][2 * axis : 2 * axis + 2]) - extent


def _output_length(case: Case, axis: int) -> int:
    slack, stride = _slack(case, axis), case.params["stride"][axis]
    return 1 + (slack // stride if case.params["rounding"] == "floor" else -(-slack // stride))


def _zeroed(name: str) -> Break:
    def zero_one_axis(case: Case) -> Case:
        return case.with_params(
            **{name: [0 if i == case.seed % 2 else v for i, v in enumerate(case.params[name])]}
        )

    return zero_one_axis


def _mix_layouts(case: Case) -> Case:
    other = "NCHW" if case.tensors["src"].layout == "NHWC" else "NHWC"
    return case.with_tensor(("weights", "dst")[case.seed % 2], layout=other)


def _split_filters_unevenly(case: Case) -> Case:
    groups = max(2, case.params["groups"])
    filters, *kernel, group_channels = _nhwc(case, "weights")
    filters += filters % groups == 0
    case = _reshaped(case, "src", (*_nhwc(case, "src")[:3], group_channels * groups))
    case = _reshaped(case, "weights", (filters, *kernel, group_channels))
    if len(scales := case.tensors["weights"].scale) > 1:
        case = case.with_tensor("weights", scale=(2 * scales)[:filters])
    case = _reshaped(case, "dst", (*_nhwc(case, "dst")[:3], filters))
    case = case.with_tensor("biases", shape=(filters,)) if "biases" in case.tensors else case
    return case.with_params(groups=groups)


def _outgrow_input(case: Case) -> Case:
    """With dilation, the undilated kernel still fits. `dst` gets the length of 1 that ACL's formula gives."""
    axis = case.seed % 2
    weights, dst = list(_nhwc(case, "weights")), list(_nhwc(case, "dst"))
    weights[1 + axis] += _slack(case, axis) // case.params["dilation"][axis] + 1
    dst[1 + axis] = 1
    return _reshaped(_reshaped(case, "weights", tuple(weights)), "dst", tuple(dst))


def _textbook(drawn: Settings) -> Settings:
    """A layer as networks have them, but for its twist."""
    s, twist, wide = dict(drawn), drawn["twist"], drawn["style"] == "layer"
    for axis, length in zip("yx", s["usual_kernel"], strict=True):
        s |= {f"kernel_{axis}": length, f"stride_{axis}": s["usual_stride"], f"dilation_{axis}": 1}
    if wide and twist != "pad" and s["seed"] % 2:
        twist = "none"
    for name in ONE_AXIS:
        if name.startswith(twist):
            other = drawn[twist if twist in ONE_AXIS else f"{twist}_y"]
            s[name] = other + (other == s[name])
    if twist != "pad":
        half_y, half_x = (s["same_pad"] * s[f"dilation_{a}"] * (s[f"kernel_{a}"] - 1) // 2 for a in "yx")
        s |= dict(zip(PADS, (half_y, half_y, half_x, half_x), strict=True))
    if wide and s["scale"] == "usual":  # with the channels that make a fast path worth taking
        s |= {"group_channels": 16 + s["group_channels"] % 24, "group_filters": 8 + s["group_filters"] % 24}
        s |= {"height": 3 + s["height"] % 10, "width": 3 + s["width"] % 10, "batch": min(s["batch"], 2)}
        return s | {"groups": 1, "scale": "layer", "fast_math": s["seed"] % 3 == 0}
    if s["connection"] == "depthwise":
        multiplier = 1 + s["seed"] % 5 // 3
        return s | {"groups": min(s["group_channels"], 65), "group_channels": 1, "group_filters": multiplier}
    if s["connection"] == "bundled":  # as in ResNeXt
        depth = 2 << s["group_filters"] % 3
        return s | {"groups": 2 + s["group_channels"] % 12, "group_channels": depth, "group_filters": depth}
    return s | {"groups": 1 if s["connection"] == "dense" else max(2, s["groups"])}


def _both_axes(name: str, weights: Mapping[int, float]) -> dict[str, Knob]:
    return {f"{name}_{axis}": Knob(weights) for axis in "yx"}


class Convolution(Weighted):
    ops: ClassVar = (
        {"ConvolutionLayer": 8, "GEMMConvolutionLayer": 5}
        | dict.fromkeys((*NHWC_ONLY, "DirectConvolutionLayer"), 3)
        | {"WinogradConvolutionLayer": 4}
    )
    suite = "conv"
    dtypes: ClassVar = WEIGHTED_DTYPES | {"BF16": 0.02}
    params = Params
    own_knobs: ClassVar = {
        "layout": Knob({"NHWC": 1, "NCHW": 1}),
        "height": Size(33),
        "width": Size(33),
        "group_channels": Size(),
        "group_filters": Size(),
        "batch": Size(weights={1: 24, 2: 9, 3: 4, 4: 1, 5: 1, 8: 0.5, 9: 0.5}),
        "groups": Knob({1: 26, 2: 6, 3: 4, 4: 2, 5: 1, 8: 1}),
        **_both_axes("kernel", {1: 10, 2: 8, 3: 13, 4: 3, 5: 4, 6: 0.5, 7: 2, 8: 0.5, 9: 0.7, 11: 0.3}),
        **_both_axes("stride", {1: 22, 2: 10, 3: 5, 4: 2, 5: 1}),
        **_both_axes("dilation", {1: 28, 2: 7, 3: 3.5, 4: 1, 6: 0.5}),
        **{name: Knob({0: 18, 1: 11, 2: 5, 3: 3, 4: 1.5, 5: 0.7, 9: 0.8}) for name in PADS},
        "rounding": Knob({"floor": 7, "ceil": 3}),
        "bias": flag(0.6),
        **activation_knobs(none=22),
        "fast_math": flag(0.15),
        **WEIGHTS_KNOB,
    }
    hints: ClassVar = {
        # Libraries have fast paths for the layers that networks use, which independent draws rarely meet.
        # Such a path is often taken by mistake, for a layer that differs in one way: the twist.
        "style": Knob({"free": 50, "textbook": 40, "layer": 10}),
        "usual_kernel": Knob(
            {(3, 3): 11, (1, 1): 7, (5, 5): 2, (2, 2): 1, (7, 7): 0.6} | dict.fromkeys(LINES, 0.3)
        ),
        "usual_stride": Knob({1: 3, 2: 1}),
        "same_pad": flag(0.6),
        "connection": Knob({"dense": 56, "depthwise": 24, "grouped": 12, "bundled": 8}),
        "twist": Knob(
            {"none": 3, "pad": 2, "dilation": 2, "stride": 1}
            | dict.fromkeys(ONE_AXIS, 1)
            | {"stride_y": 1.5, "stride_x": 1.5}
        ),
        "beyond_method": flag(0.1),
    }
    own_breaks: ClassVar = {
        "rank": raise_rank("src", "weights"),
        "layouts": _mix_layouts,
        "channels": lambda case: resize(case, "src", 3 if case.tensors["src"].layout == "NHWC" else 1),
        "filters per group": _split_filters_unevenly,
        "bias shape": lambda case: wrong_bias(case, _nhwc(case, "weights")[0]),
        "kernel fits": _outgrow_input,
        "stride": _zeroed("stride"),
        "dilation": _zeroed("dilation"),
        "groups": lambda case: case.with_params(groups=0),
    }

    def aim(self, settings: Settings) -> Settings:
        s = settings if settings["style"] == "free" else _textbook(settings)
        if s["op"] in NHWC_ONLY and not s["beyond_method"]:
            s |= {"layout": "NHWC", "groups": 1, "dilation_y": 1, "dilation_x": 1}
        if s["op"] == "WinogradConvolutionLayer" and not s["beyond_method"]:
            kernel = ((3, 3),) * 5 + ((5, 5),) * 2 + WINOGRAD_KERNELS
            s |= dict(zip(ONE_AXIS, (1, 1, 1, 1, *kernel[s["seed"] % len(kernel)]), strict=True))
            s |= {"groups": 1, "dtype": s["dtype"] if s["dtype"] in FORMATS else "F32"}
        if s["dtype"] == "BF16" and s["op"] != "GEMMConv2d" and not s["beyond_method"]:
            s |= {"dtype": "F32"}
        return s

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        s, dtype, groups = settings, settings["dtype"], settings["groups"]
        pad = [s[name] for name in PADS]
        height = max(s["height"], s["dilation_y"] * (s["kernel_y"] - 1) + 1 - pad[0] - pad[1])
        width = max(s["width"], s["dilation_x"] * (s["kernel_x"] - 1) + 1 - pad[2] - pad[3])
        filters = s["group_filters"] * groups
        tensors = {
            "src": _image((s["batch"], height, width, s["group_channels"] * groups), dtype, s["layout"]),
            "weights": _image(
                (filters, s["kernel_y"], s["kernel_x"], s["group_channels"]), dtype, s["layout"]
            ),
        }
        if s["bias"]:
            tensors["biases"] = TensorSpec((filters,), dtype)
        params = {name: [s[f"{name}_y"], s[f"{name}_x"]] for name in ("stride", "dilation")} | {"pad": pad}
        return tensors, params | {
            name: s[name] for name in ("groups", "rounding", "fast_math")
        } | activation_params(s)

    def measure(self, case: Case) -> Settings:
        params, groups = case.params, max(1, case.params["groups"])
        batch, height, width, _ = _nhwc(case, "src")
        filters, kernel_y, kernel_x, group_channels = _nhwc(case, "weights")
        pairs = {"kernel": (kernel_y, kernel_x), "stride": params["stride"], "dilation": params["dilation"]}
        return {
            "layout": case.tensors["src"].layout,
            "batch": batch,
            "height": height,
            "width": width,
            "group_channels": group_channels,
            "group_filters": max(1, filters // groups),
            "groups": groups,
            **{
                f"{name}_{axis}": max(1, pair[i])
                for name, pair in pairs.items()
                for i, axis in enumerate("yx")
            },
            **{name: max(0, pad) for name, pad in zip(PADS, params["pad"], strict=True)},
            "rounding": params["rounding"],
            "bias": "biases" in case.tensors,
            "fast_math": params["fast_math"],
        }

    def derive(self, case: Case, settings: Settings) -> Settings:
        s = settings
        top, bottom, left, right = (s[name] for name in PADS)
        _, out_height, out_width, _ = _nhwc(case, "dst" if "dst" in case.tensors else "src")
        derived = {
            "channels": s["group_channels"] * s["groups"],
            "filters": s["group_filters"] * s["groups"],
            "pad": max(top, bottom, left, right),
            "pad_y": max(top, bottom),
            "pad_x": max(left, right),
        }
        for name in ("kernel", "stride", "dilation"):
            derived[name] = max(s[f"{name}_y"], s[f"{name}_x"])
            derived[f"{name}_y_differs_from_x"] = s[f"{name}_y"] != s[f"{name}_x"]
        for name, axis in zip(PADS, "yyxx", strict=True):
            derived[f"{name}_minus_kernel"] = s[name] - s[f"kernel_{axis}"]
        return derived | {
            "input_smaller_than_kernel": s["height"] < s["kernel_y"] or s["width"] < s["kernel_x"],
            "out_height": out_height,
            "out_width": out_width,
            "out_pixels": out_height * out_width,
            "batch_out_pixels": s["batch"] * out_height * out_width,
            "taps": s["kernel_y"] * s["kernel_x"],
            "terms": self.terms(case),
            "uneven_pad": top != bottom or left != right,
            "uneven_pad_y": top != bottom,
            "uneven_pad_x": left != right,
            "pad_top_differs_from_left": top != left,
            "pad_beyond_kernel": max(top, bottom) >= s["kernel_y"] or max(left, right) >= s["kernel_x"],
            "stride_beyond_kernel": s["stride_y"] > s["kernel_y"] or s["stride_x"] > s["kernel_x"],
            "even_kernel": s["kernel_y"] % 2 == 0 or s["kernel_x"] % 2 == 0,
            "stride_leaves_rest": any(_slack(case, i) % s[f"stride_{axis}"] for i, axis in enumerate("yx")),
        }

    def own_flaws(self, case: Case) -> Iterator[str]:
        tensors, params = case.tensors, case.params
        filters, _, _, group_channels = _nhwc(case, "weights")
        if rank_of(tensors["src"]) > 4 or rank_of(tensors["weights"]) > 4:
            yield "rank"
        if len({tensor.layout for name, tensor in tensors.items() if name != "biases"}) > 1:
            yield "layouts"
        if params["groups"] < 1:
            yield "groups"
        elif _nhwc(case, "src")[3] != group_channels * params["groups"]:
            yield "channels"
        elif filters % params["groups"]:
            yield "filters per group"
        if "biases" in tensors and (rank_of(tensors["biases"]) > 1 or tensors["biases"].size != filters):
            yield "bias shape"
        yield from (
            name for name, least in (("stride", 1), ("dilation", 1), ("pad", 0)) if min(params[name]) < least
        )
        if _slack(case, 0) < 0 or _slack(case, 1) < 0:
            yield "kernel fits"

    def infer(self, case: Case) -> TensorSpec:
        src = case.tensors["src"]
        shape = (
            _nhwc(case, "src")[0],
            _output_length(case, 0),
            _output_length(case, 1),
            _nhwc(case, "weights")[0],
        )
        return _image(shape, self.types(case, "dst")[0], src.layout)

    def filters(self, case: Case) -> int:
        return _nhwc(case, "weights")[0]

    def terms(self, case: Case) -> int:
        _, kernel_y, kernel_x, group_channels = _nhwc(case, "weights")
        return kernel_y * kernel_x * group_channels

    def promised(self, case: Case, backend: str) -> bool:
        if case.op == "WinogradConvolutionLayer":
            has_tiles = self.may_use_winograd(case) and _nhwc(case, "weights")[1:3] in WINOGRAD_KERNELS
            return has_tiles and self.lead(case).dtype in FORMATS
        in_method = case.op not in NHWC_ONLY or (
            backend == NHWC_ONLY[case.op] and case.tensors["src"].layout == "NHWC" and _is_dense(case)
        )
        return (
            in_method
            and (case.op == "GEMMConv2d" or self.lead(case).dtype != "BF16")
            and super().promised(case, backend)
        )

    def axes(self, case: Case) -> tuple[str, ...]:
        return ("n", "y", "x", "c") if case.tensors["src"].layout == "NHWC" else ("n", "c", "y", "x")

    def scratch(self, case: Case) -> int:
        (_, *kernel, channels), plane = (
            _nhwc(case, "weights"),
            [_output_length(case, axis) for axis in (0, 1)],
        )
        tiles = case.tensors["dst"].size // self.filters(case) * channels * self.may_use_winograd(case)
        return max(tiles, *(taps * outputs for taps, outputs in zip(kernel, plane, strict=True)))

    def may_use_winograd(self, case: Case) -> bool:
        _, kernel_y, kernel_x, _ = _nhwc(case, "weights")
        return (
            _is_dense(case) and case.params["stride"] == [1, 1] and winograd.applies_to((kernel_y, kernel_x))
        )

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic = self.arithmetic(case, precision)
        there, back = (
            ((0, 1, 2, 3),) * 2 if case.tensors["src"].layout == "NHWC" else ((0, 2, 3, 1), (0, 3, 1, 2))
        )

        def as_nhwc(name: str) -> Estimate:
            return inputs[name].moved(lambda a: a.reshape(dims(case.tensors[name], 4)).transpose(there))

        src, weights = as_nhwc("src"), as_nhwc("weights")
        biases = inputs["biases"].moved(np.ravel) if "biases" in inputs else None
        extra = partial(_method_error, case, arithmetic)
        result = self.weighted_sums(case, precision, partial(_correlate, case), src, weights, biases, extra)
        return {"dst": result.moved(lambda a: a.transpose(back))}


def _method_error(
    case: Case, arithmetic: Arithmetic, src: np.ndarray, weights: np.ndarray
) -> np.ndarray | float:
    """What the promised method adds to the error of a plain sum."""
    precision, pad = arithmetic.precision, case.params["pad"]
    if precision.winograd and precision.winograd_tile:
        plane = _output_length(case, 0), _output_length(case, 1)
        return winograd.error_of_known_tiles(arithmetic, src, weights, (pad[0], pad[2]), plane)
    if precision.fft:
        return fourier.convolution_error(arithmetic, src, weights, pad)
    return winograd.error_of_any_tiles(arithmetic, src, weights) if precision.winograd else 0.0


def _is_dense(case: Case) -> bool:
    return case.params["groups"] == 1 and case.params["dilation"] == [1, 1]


def _taps(case: Case, axis: int) -> np.ndarray:
    """For each output and tap along an axis, the input that it reads; one past the end for padding."""
    params, length = case.params, _nhwc(case, "src")[1 + axis]
    starts = np.arange(_output_length(case, axis)) * params["stride"][axis] - params["pad"][2 * axis]
    taps = starts[:, None] + np.arange(_nhwc(case, "weights")[1 + axis]) * params["dilation"][axis]
    return np.where((taps >= 0) & (taps < length), taps, length)


def _correlate(case: Case, src: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A stack of NHWC inputs with a stack of OHWI weights."""
    stack, batch, height, width, channels = src.shape
    groups, filters = case.params["groups"], weights.shape[1]
    bordered = np.zeros((stack, groups, batch, height + 1, width + 1, channels // groups))
    bordered[:, :, :, :height, :width] = np.moveaxis(
        src.reshape(stack, batch, height, width, groups, -1), 4, 1
    )
    bordered = bordered.reshape(stack, groups, batch, -1, channels // groups)
    matrices = weights.reshape(stack, groups, filters // groups, -1).swapaxes(2, 3)

    rows, columns = _taps(case, 0), _taps(case, 1)
    pixels = np.arange(len(rows) * len(columns))
    step = max(1, PATCH_ELEMENTS // (stack * groups * batch * matrices.shape[2]))
    result = np.empty((stack, batch, len(pixels), groups, filters // groups))
    for start in range(0, len(pixels), step):
        y, x = np.divmod(pixels[start : start + step], len(columns))
        patches = bordered.take(rows[y, :, None] * (width + 1) + columns[x, None, :], axis=3)
        sums = patches.reshape(stack, groups, batch * len(y), -1) @ matrices
        result[:, :, start : start + step] = np.moveaxis(sums.reshape(stack, groups, batch, len(y), -1), 1, 3)
    return result.reshape(stack, batch, len(rows), len(columns), filters)
