"""DepthwiseConvolutionLayer, which is judged as the convolution with a group for each channel."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from property_tests.case import Case, TensorSpec
from property_tests.estimate import Estimate
from property_tests.knobs import Knob, Settings, Size
from property_tests.operators.convolution import Convolution
from property_tests.precision import Precision
from property_tests.spec import ActivationParams, Break, dims, raise_rank, resize
from property_tests.weighted import Weighted

GROUPED = Convolution()
REPLACED = ("group_channels", "group_filters", "groups")


@dataclass
class Params(ActivationParams):
    stride: tuple[int, int] = (1, 1)
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)
    dilation: tuple[int, int] = (1, 1)
    depth_multiplier: int = 1
    rounding: Literal["floor", "ceil"] = "floor"
    fast_math: bool = False


def _channel_axis(case: Case) -> int:
    return 3 if case.tensors["src"].layout == "NHWC" else 1


def _with_swapped_weights(case: Case) -> Case:
    """Filters change places with channels."""
    shape, axis = list(dims(case.tensors["weights"], 4)), _channel_axis(case)
    shape[0], shape[axis] = shape[axis], shape[0]
    return case.with_tensor("weights", shape=(*case.tensors["weights"].shape[:-4], *shape))


def _grouped(case: Case) -> Case:
    params = {name: value for name, value in case.params.items() if name != "depth_multiplier"}
    groups = dims(case.tensors["src"], 4)[_channel_axis(case)]
    return replace(_with_swapped_weights(case), params=params | {"groups": groups})


def _as_grouped(rule: str) -> Break:
    def broken(case: Case) -> Case:
        changed = _with_swapped_weights(Convolution.own_breaks[rule](_grouped(case)))
        return replace(
            changed, params={name: changed.params.get(name, value) for name, value in case.params.items()}
        )

    return broken


class Depthwise(Weighted):
    ops: ClassVar = {"DepthwiseConvolutionLayer": 3}
    suite = "conv"
    params = Params
    own_knobs: ClassVar = {
        name: knob for name, knob in Convolution.own_knobs.items() if name not in REPLACED
    } | {
        "channels": Size(),
        "depth_multiplier": Knob({1: 14, 2: 3, 3: 2, 4: 1, 8: 0.5}),
    }
    hints: ClassVar = Convolution.hints
    own_breaks: ClassVar = {
        "rank": raise_rank("src", "weights"),
        "channels": lambda case: (
            resize(case, "src", _channel_axis(case)) if case.seed % 4 else resize(case, "weights", 0)
        ),
        **{
            rule: _as_grouped(rule) for rule in ("layouts", "bias shape", "kernel fits", "stride", "dilation")
        },
    }

    def _in_groups(self, settings: Settings) -> Settings:
        return settings | dict(
            zip(REPLACED, (1, settings["depth_multiplier"], settings["channels"]), strict=True)
        )

    def aim(self, settings: Settings) -> Settings:
        return GROUPED.aim(self._in_groups(settings))

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        tensors, params = GROUPED.assemble(self._in_groups(settings))
        del params["groups"]
        return _with_swapped_weights(Case("", tensors)).tensors, params | {
            "depth_multiplier": settings["depth_multiplier"]
        }

    def measure(self, case: Case) -> Settings:
        settings = GROUPED.measure(_grouped(case))
        own = {"channels": settings["groups"], "depth_multiplier": max(1, case.params["depth_multiplier"])}
        return {name: value for name, value in settings.items() if name not in REPLACED} | own

    def derive(self, case: Case, settings: Settings) -> Settings:
        return GROUPED.derive(_grouped(case), self._in_groups(settings))

    def own_flaws(self, case: Case) -> Iterator[str]:
        grouped = _grouped(case)
        yield from (
            "channels" if flaw == "filters per group" else flaw for flaw in GROUPED.own_flaws(grouped)
        )
        if self.filters(case) != grouped.params["groups"] * case.params["depth_multiplier"]:
            yield "channels"

    def infer(self, case: Case) -> TensorSpec:
        return GROUPED.infer(_grouped(case))

    def filters(self, case: Case) -> int:
        return dims(case.tensors["weights"], 4)[_channel_axis(case)]

    def terms(self, case: Case) -> int:
        return case.tensors["weights"].size // max(1, self.filters(case))

    def scratch(self, case: Case) -> int:
        return GROUPED.scratch(_grouped(case))

    def axes(self, case: Case) -> tuple[str, ...]:
        return GROUPED.axes(case)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        shape, axis = dims(case.tensors["weights"], 4), _channel_axis(case)
        weights = inputs["weights"].moved(lambda array: array.reshape(shape).swapaxes(0, axis))
        return GROUPED.reference(_grouped(case), {**inputs, "weights": weights}, precision)
