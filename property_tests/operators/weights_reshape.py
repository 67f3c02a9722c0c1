"""WeightsReshape: filters become the columns of a matrix, with the bias as its last row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from property_tests.case import Case, Shape, TensorSpec
from property_tests.estimate import FORMATS, Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.spec import Spec, dims, rank_of, same_shape, wrong_bias


@dataclass
class Params:
    groups: int = 1


def _regrouped(case: Case, src: Shape, layout: str) -> Case:
    """Two groups over weights of the given shape, with a `dst` as near to right as it can be."""
    filters, terms = src[-4], src[-3] * src[-2] * src[-1]
    dtype = case.tensors["src"].dtype
    tensors = {
        "src": TensorSpec(src, dtype, layout),
        "dst": TensorSpec((2, terms, max(1, filters // 2)), dtype),
    }
    return replace(case, tensors=tensors, params={"groups": 2})


def _group_badly(case: Case) -> Case:
    filters, *kernel = dims(case.tensors["src"], 4)
    if case.seed % 2:
        return _regrouped(case, (2, 2 * filters, *kernel), "NCHW")
    return _regrouped(case, (2 * filters, *kernel), "NHWC")


def _split_filters_unevenly(case: Case) -> Case:
    filters, *kernel = dims(case.tensors["src"], 4)
    return _regrouped(case, (filters | 1, *kernel), "NCHW")


def _with_bias(case: Case, dtype: str) -> Case:
    """The same weights in another type, with a bias and room for it."""
    src = replace(case.tensors["src"], dtype=dtype)
    case = replace(case, tensors={"src": src, "biases": TensorSpec(src.shape[:-3], dtype)})
    return replace(case, tensors=case.tensors | {"dst": WeightsReshape().infer(case)})


def _wrong_bias(case: Case) -> Case:
    sets, filters = dims(case.tensors["src"], 5)[:2]
    return wrong_bias(_with_bias(case, "F32"), sets * filters + (sets > 1) * 2)


class WeightsReshape(Spec):
    ops: ClassVar = {"WeightsReshape": 2}
    suite = "conv"
    inputs: ClassVar = {"src": Role.DATA, "biases": Role.BIAS}
    optional = ("biases",)
    params = Params
    keeps_quantization = True
    dtypes: ClassVar = {"F32": 0.5, "F16": 0.35, "QASYMM8": 0.15}
    own_knobs: ClassVar = {
        "layout": Knob({"NCHW": 2, "NHWC": 1}),
        "group_filters": Size(),
        "channels": Size(),
        "kernel_y": Knob({1: 3, 2: 2, 3: 4, 5: 1}),
        "kernel_x": Knob({1: 3, 2: 2, 3: 4, 5: 1}),
        "groups": Knob({1: 4, 2: 2, 3: 1, 4: 1}),
        "sets": Knob({1: 5, 2: 2, 3: 1}),  # the fifth axis
        "bias": flag(0.6),
    }
    own_breaks: ClassVar = {
        "rank": lambda case: case.with_tensor("src", shape=(2, *dims(case.tensors["src"], 5))),
        "groups": lambda case: case.with_params(groups=0),
        "groups need 4-D NCHW": _group_badly,
        "filters per group": _split_filters_unevenly,
        "bias shape": _wrong_bias,
        "bias needs floats": lambda case: _with_bias(case, "QASYMM8"),
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        s, dtype = settings, settings["dtype"]
        groups = s["groups"] if s["layout"] == "NCHW" and s["sets"] == 1 else 1
        outer = (s["sets"],) * (s["sets"] > 1) + (s["group_filters"] * groups,)
        kernel = (s["kernel_y"], s["kernel_x"])
        inner = (s["channels"], *kernel) if s["layout"] == "NCHW" else (*kernel, s["channels"])
        tensors = {"src": TensorSpec(outer + inner, dtype, s["layout"])}
        if s["bias"] and dtype in FORMATS:
            tensors["biases"] = TensorSpec(outer, dtype)
        return tensors, {"groups": groups}

    def measure(self, case: Case) -> Settings:
        src, groups = case.tensors["src"], max(1, case.params["groups"])
        sets, filters, *inner = dims(src, 5)
        names = (
            ("channels", "kernel_y", "kernel_x")
            if src.layout == "NCHW"
            else ("kernel_y", "kernel_x", "channels")
        )
        return dict(zip(names, inner, strict=True)) | {
            "layout": src.layout,
            "group_filters": max(1, filters // groups),
            "groups": groups,
            "sets": max(1, sets),
            "bias": "biases" in case.tensors,
        }

    def derive(self, case: Case, settings: Settings) -> Settings:
        rows = settings["channels"] * settings["kernel_y"] * settings["kernel_x"]
        return {"filters": settings["group_filters"] * settings["groups"], "rows": rows + settings["bias"]}

    def own_flaws(self, case: Case) -> Iterator[str]:
        src, groups = case.tensors["src"], case.params["groups"]
        if rank_of(src) > 5:
            yield "rank"
        elif groups < 1:
            yield "groups"
        elif groups > 1 and (src.layout == "NHWC" or rank_of(src) == 5):
            yield "groups need 4-D NCHW"
        elif dims(src, 4)[0] % groups:
            yield "filters per group"
        if "biases" in case.tensors:
            if src.dtype not in (*FORMATS, "BF16"):
                yield "bias needs floats"
            if not same_shape(case.tensors["biases"].shape, dims(src, 5)[:2]):
                yield "bias shape"

    def infer(self, case: Case) -> TensorSpec:
        src, groups = case.tensors["src"], case.params["groups"]
        sets, filters, *_ = dims(src, 5)
        rows = src.size // (sets * filters) + ("biases" in case.tensors)
        return TensorSpec((sets * groups, rows, filters // groups), src.dtype)

    def promised(self, case: Case, backend: str) -> bool:
        return True

    def judges(self, dtype: str) -> bool:
        return True

    def axes(self, case: Case) -> tuple[str, ...]:
        return ("group", "row", "filter")

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        matrices, _, filters = self.infer(case).shape
        parts = [inputs[name].value.reshape(matrices, filters, -1) for name in self.inputs if name in inputs]
        return {"dst": Estimate.exactly(np.concatenate(parts, axis=2).swapaxes(1, 2))}
