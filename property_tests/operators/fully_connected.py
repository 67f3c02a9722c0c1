"""FullyConnectedLayer, and the conversion of its weights between layouts."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from property_tests.activations import activation_knobs, activation_params
from property_tests.case import STORAGE, Case, Shape, TensorSpec
from property_tests.declared import Declared
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.spec import ActivationParams, dims, raise_rank, rank_of, same_shape, wrong_bias
from property_tests.weighted import WEIGHTS_KNOB, Weighted

PLANE = {name: Size(weights={1: 2, 2: 4, 3: 4, 4: 1, 5: 1, 7: 1}) for name in ("height", "width")}


@dataclass
class Params(ActivationParams):
    transpose_weights: bool = True
    weights_trained_layout: Literal["nchw", "nhwc"] = "nchw"
    fast_math: bool = False


def _features_and_units(case: Case) -> Shape:
    shape = dims(case.tensors["weights"], 2)
    return shape[::-1] if case.params["transpose_weights"] else shape


def _is_image(case: Case) -> bool:
    return math.prod(dims(case.tensors["src"], 3)) == _features_and_units(case)[0]


def _add_features(case: Case) -> Case:
    features, units = _features_and_units(case)
    features += 1 + (features + 1 == case.tensors["src"].size)  # or the whole matrix would be one image
    return case.with_tensor(
        "weights", shape=(units, features) if case.params["transpose_weights"] else (features, units)
    )


class FullyConnected(Weighted):
    ops: ClassVar = {"FullyConnectedLayer": 3}
    suite = "gemm"
    params = Params
    options: ClassVar = {
        "transpose_weights": Knob({True: 3, False: 1}),
        "weights_trained_layout": Knob({"nchw": 2, "nhwc": 1}),
        "fast_math": flag(0.15),
    }
    own_knobs: ClassVar = {
        "batch": Size(33),
        "inputs": Size(),  # the channels of an image
        "units": Size(),
        "image": Knob({"none": 4, "NCHW": 1, "NHWC": 1}),
        **PLANE,
        "bias": flag(0.6),
        **options,
        **activation_knobs(none=20),
        **WEIGHTS_KNOB,
    }
    own_breaks: ClassVar = {
        "rank": raise_rank("weights"),
        "inputs": _add_features,
        "bias shape": lambda case: wrong_bias(case, _features_and_units(case)[1]),
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        s, plane, dtype = settings, (settings["height"], settings["width"]), settings["dtype"]
        image = {"NCHW": (s["inputs"], *plane), "NHWC": (*plane, s["inputs"])}.get(s["image"], (s["inputs"],))
        matrix = (math.prod(image), s["units"])
        tensors = {
            "src": TensorSpec((s["batch"], *image), dtype, "NHWC" if s["image"] == "NHWC" else "NCHW"),
            "weights": TensorSpec(matrix[::-1] if s["transpose_weights"] else matrix, dtype),
        }
        if s["bias"]:
            tensors["biases"] = TensorSpec((s["units"],), dtype)
        return tensors, {name: s[name] for name in self.options} | activation_params(s)

    def measure(self, case: Case) -> Settings:
        src = case.tensors["src"]
        if len(src.shape) <= 2:
            sizes = dict(zip(("batch", "inputs"), dims(src, 2), strict=True)) | dict.fromkeys(PLANE, 1)
        else:
            axes = ("batch", *PLANE, "inputs") if src.layout == "NHWC" else ("batch", "inputs", *PLANE)
            sizes = dict(zip(axes, dims(src, 4), strict=True))
        return {name: case.params[name] for name in self.options} | {
            **sizes,
            "units": self.filters(case),
            "image": src.layout if len(src.shape) > 2 else "none",
            "bias": "biases" in case.tensors,
        }

    def own_flaws(self, case: Case) -> Iterator[str]:
        tensors, src = case.tensors, case.tensors["src"]
        if rank_of(src) > 4 or rank_of(tensors["weights"]) > 2:
            yield "rank"
        if not _is_image(case) and (rank_of(src) > 2 or src.shape[-1] != self.terms(case)):
            yield "inputs"
        if "biases" in tensors and not same_shape(tensors["biases"].shape, (self.filters(case),)):
            yield "bias shape"

    def infer(self, case: Case) -> TensorSpec:
        src = case.tensors["src"]
        return TensorSpec((src.size // max(1, self.terms(case)), self.filters(case)), src.dtype)

    def filters(self, case: Case) -> int:
        return _features_and_units(case)[1]

    def terms(self, case: Case) -> int:
        return _features_and_units(case)[0]

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        spec, trained = case.tensors["src"], case.params["weights_trained_layout"].upper()
        src = inputs["src"].reshaped(dims(spec, 4))
        if _is_image(case) and spec.layout != trained:
            src = src.moved(lambda a: np.moveaxis(a, 3, 1) if trained == "NCHW" else np.moveaxis(a, 1, 3))
        weights = inputs["weights"].reshaped(dims(case.tensors["weights"], 2))
        if case.params["transpose_weights"]:
            weights = weights.moved(np.transpose)
        biases = inputs["biases"].moved(np.ravel) if "biases" in inputs else None
        rows = src.reshaped((-1, self.terms(case)))
        return {"dst": self.weighted_sums(case, precision, np.matmul, rows, weights, biases)}


@dataclass
class ConversionParams:
    original_input_shape: tuple[int, int, int] = (1, 1, 1)
    weights_trained_layout: Literal["nchw", "nhwc"] = "nchw"


def _image_axes(trained: str) -> tuple[str, ...]:
    """Of the image that the converted weights will meet."""
    return (*PLANE, "channels") if trained == "nchw" else ("channels", *PLANE)


class WeightsConversion(Declared):
    ops: ClassVar = {"ConvertFullyConnectedWeights": 1}
    suite = "gemm"
    inputs: ClassVar = {"src": Role.DATA}
    shapes: ClassVar = dict.fromkeys(("src", "dst"), ("features", "units"))
    params = ConversionParams
    dtypes: ClassVar = {"F32": 3, "F16": 2, "QASYMM8": 1, "QASYMM8_SIGNED": 1, "S32": 1}
    keeps_quantization = True
    own_knobs: ClassVar = {
        "channels": Size(33),
        "units": Size(),
        **PLANE,
        "weights_trained_layout": Knob({"nchw": 1, "nhwc": 1}),
    }
    own_breaks: ClassVar = {
        "image size": lambda case: case.with_params(
            original_input_shape=[n + 1 for n in case.params["original_input_shape"]]
        )
    }

    def lengths(self, settings: Settings) -> Settings:
        image = tuple(settings[axis] for axis in _image_axes(settings["weights_trained_layout"]))
        return {"original_input_shape": image, "features": math.prod(image)}

    def measure(self, case: Case) -> Settings:
        found = super().measure(case)
        image = found.pop("original_input_shape")
        return found | dict(zip(_image_axes(found["weights_trained_layout"]), image, strict=True))

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        image = case.params["original_input_shape"]
        if min(image) < 1 or math.prod(image) != dims(case.tensors["src"], 2)[0]:
            yield "image size"

    def judges(self, dtype: str) -> bool:
        return dtype in STORAGE

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        a, b, c = case.params["original_input_shape"]
        if case.params["weights_trained_layout"] == "nchw":
            return {"dst": inputs["src"].moved(lambda w: w.reshape(c, a, b, -1).transpose(1, 2, 0, 3))}
        return {"dst": inputs["src"].moved(lambda w: w.reshape(b, c, a, -1).transpose(2, 0, 1, 3))}
