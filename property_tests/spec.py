"""What the farm knows of a family of operators. A subclass in `operators/` adds one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from property_tests import activations, quantization
from property_tests.case import NO_PADDING, STORAGE, Case, Shape, TensorSpec
from property_tests.estimate import FORMATS, Arithmetic, Estimate
from property_tests.fills import FILLS, INTEGER_FILLS, Role
from property_tests.knobs import Knob, Settings, Size
from property_tests.precision import RELAXED, Precision

Break = Callable[[Case], Case]  # breaks one rule; the case's seed picks among the ways to do so

ILL_FORMED_SHARE = 0.25
MEMORY_PADDINGS = ((0, 1, 0, 0), (0, 4, 0, 0), (0, 2, 0, 1), (1, 0, 1, 0), (2, 3, 1, 4))


@dataclass
class Activation:
    function: str
    a: float | None = None
    b: float | None = None


@dataclass
class NoParams:
    pass


@dataclass
class ActivationParams:
    activation: Activation | None = None


class Spec(ABC):
    ops: ClassVar[Mapping[str, float]]  # each with the weight at which it is drawn, simplest first
    suite: ClassVar[str]
    inputs: ClassVar[Mapping[str, Role]]
    outputs: ClassVar[tuple[str, ...]] = ("dst",)  # all that a case may have
    optional: ClassVar[tuple[str, ...]] = ()
    params: ClassVar[type] = NoParams  # a dataclass, against which case files are checked
    dtypes: ClassVar[Mapping[str, float]] = {"F32": 0.65, "F16": 0.35}
    backends: ClassVar[tuple[str, ...]] = ("cpu", "cl", "gles")  # on which `acl_ops` promises it
    keeps_quantization: ClassVar[bool] = False  # whether generated tensors all get one scale and offset
    steps: ClassVar[int] = 2  # runs with new data, through which any state carries over
    own_knobs: ClassVar[Mapping[str, Knob]]
    hints: ClassVar[Mapping[str, Knob]] = {}  # drawn for `aim` alone
    own_breaks: ClassVar[Mapping[str, Break]] = {}

    families: ClassVar[dict[str, "Spec"]] = {}  # one instance of each subclass

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            assert cls.__name__ not in Spec.families, f"two families are called {cls.__name__}"
            Spec.families[cls.__name__] = cls()

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        """The inputs and parameters of a well-formed case, whatever the settings."""

    @abstractmethod
    def measure(self, case: Case) -> Settings:
        """The inverse of `assemble`. For an ill-formed case, the nearest settings."""

    @abstractmethod
    def own_flaws(self, case: Case) -> Iterator[str]:
        """The rules that the inputs and parameters break, by the names in `own_breaks`."""

    @abstractmethod
    def infer(self, case: Case) -> TensorSpec:
        """The `dst` of a case whose inputs and parameters are well-formed."""

    @abstractmethod
    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        """What the outputs store, from what the inputs store. Shapes need only have the right size."""

    def infer_outputs(self, case: Case) -> dict[str, TensorSpec]:
        """For an operator with more than `dst`."""
        return {"dst": self.infer(case)}

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        """Those that a tensor may have, given the first one's. Cases are built with the first of them."""
        return (self.lead(case).dtype,)

    def retyped(self, case: Case, settings: Settings) -> Case:
        """Gives each tensor of a case being built its type."""
        for name, tensor in case.tensors.items():
            if tensor.dtype not in (allowed := self.types(case, name)):
                case = case.with_tensor(name, dtype=allowed[0])
        return case

    def quantize(self, case: Case, style: int) -> Case:
        """Gives the quantized tensors of a case being built their scales and offsets."""
        tensors = {
            name: quantization.styled(tensor, style, 0 if self.keeps_quantization else position)
            for position, (name, tensor) in enumerate(case.tensors.items())
        }
        return replace(case, tensors=tensors)

    def role(self, case: Case, name: str) -> Role:
        """For an operator whose parameters say whether an input may be captured."""
        return self.inputs[name]

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Moves an input into the operator's domain, by arithmetic that is the same on every machine."""
        return filled

    def builtin(self, case: Case) -> str:
        """The library function that decides the accuracy of this case, or "none"."""
        return activations.builtin_of(case.params.get("activation"))

    def terms(self, case: Case) -> int:
        """How many products make up one output."""
        return 1

    def scratch(self, case: Case) -> int:
        """The elements of the reference's largest array, if that can outgrow a well-formed case's tensors."""
        return 0

    def aim(self, settings: Settings) -> Settings:
        """Move freshly drawn settings to where faults live."""
        return settings

    def derive(self, case: Case, settings: Settings) -> Settings:
        """Quantities that are no knobs, but in which the region of a fault may be simple."""
        return {}

    def promised(self, case: Case, backend: str) -> bool:
        """Whether the support table of `acl_ops` covers this well-formed case."""
        return backend in self.backends and self.lead(case).dtype in self.dtypes

    def judges(self, dtype: str) -> bool:
        """Whether the rules and the reference know this type."""
        return dtype in self.dtypes

    def axes(self, case: Case) -> tuple[str, ...]:
        """The names of the last axes of `dst`."""
        return ("row", "column")

    def may_use_winograd(self, case: Case) -> bool:
        return False

    # Everything below follows from the above.

    def written(self, case: Case) -> list[str]:
        """The outputs, and then the state."""
        state = [name for name, role in self.inputs.items() if role is Role.STATE]
        return [name for name in (*self.outputs, *state) if name in case.tensors]

    def default_outputs(self, case: Case) -> dict[str, TensorSpec]:
        """As in ACL, they take the quantization of the first input."""
        outputs = self.infer_outputs(case)
        for name, tensor in outputs.items():
            if self.inputs and tensor.dtype == (lead := self.lead(case)).dtype and tensor.scale == (1.0,):
                outputs[name] = replace(tensor, scale=lead.scale, offset=lead.offset)
        return outputs

    def real(self, case: Case, inputs: Mapping[str, Estimate], name: str) -> Estimate:
        return quantization.real(case.tensors[name], inputs[name])

    def stored(self, case: Case, real: Estimate, name: str = "dst") -> Estimate:
        return quantization.quantized(case.tensors[name], real)

    @cached_property
    def is_quantized(self) -> bool:
        return any(dtype.startswith("Q") for dtype in self.dtypes)

    @cached_property
    def breaks(self) -> dict[str, Break]:
        shared: dict[str, Break] = {"dst shape": _resize_dst, "data types": self._mix_types}
        if self.is_quantized:
            shared["quantization"] = _spoil_quantization
        if "activation" in self.own_knobs:
            shared["activation bounds"] = _cross_bounds
        return shared | dict(self.own_breaks)

    @cached_property
    def knobs(self) -> dict[str, Knob]:
        broken = dict.fromkeys(self.breaks, ILL_FORMED_SHARE / len(self.breaks))
        paddable = [*list(self.inputs)[:8], "dst"]
        padded = dict.fromkeys(paddable, 0.2 / len(paddable))
        return {
            "giant": Knob({0: 45, 29: 1, 30: 1, 31: 1, 32: 1, 40: 1}, covered=False),
            "op": Knob(self.ops, covered=False),
            "broken": Knob({"none": 1 - ILL_FORMED_SHARE} | broken, covered=False),
            "dtype": Knob(self.dtypes),
            **self.own_knobs,
            **({"quantization": quantization.STYLE_KNOB} if self.is_quantized else {}),
            "fill": Knob(FILLS),
            "padded": Knob({"none": 0.62} | padded | {"all": 0.18}),
            "padding_style": Knob(dict.fromkeys(range(len(MEMORY_PADDINGS)), 1), covered=False),
            "seed": Knob(dict.fromkeys(range(12), 1), covered=False),
        }

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        return tuple(name for name, knob in self.own_knobs.items() if isinstance(knob, Size))

    def lead(self, case: Case) -> TensorSpec:
        """The first input, whose type the other tensors follow; or `dst` if there is none."""
        return case.tensors[next(iter(self.inputs), "dst")]

    def arithmetic(self, case: Case, precision: Precision) -> Arithmetic:
        dtype = "F16" if self.lead(case).dtype == "F16" else "F32"
        return Arithmetic(dtype, precision, measure_subnormals=case.fill == "tiny")

    def build(self, settings: Settings) -> Case:
        tensors, params = self.assemble(settings)
        case = Case(settings["op"], tensors, params, settings["fill"], settings["seed"], settings["giant"])
        tensors |= self.infer_outputs(case)
        case = self.retyped(case, settings)
        if any(tensor.is_quantized for tensor in case.tensors.values()):
            case = self.quantize(case, settings.get("quantization", 0))
        if settings["broken"] != "none":
            case = self.breaks.get(settings["broken"], _resize_dst)(case)
        for name in case.tensors:
            if settings["padded"] in (name, "all"):
                case = case.with_tensor(name, padding=MEMORY_PADDINGS[settings["padding_style"]])
        return case

    def simplest(self, **settings: Any) -> Case:
        return self.build({name: knob.values[0] for name, knob in self.knobs.items()} | settings)

    def settings_of(self, case: Case) -> Settings:
        padded = [name for name, tensor in case.tensors.items() if tensor.padding != NO_PADDING]
        padding = case.tensors[padded[0]].padding if padded else MEMORY_PADDINGS[0]
        settings = {
            "op": case.op,
            "broken": self.flaw(case) or "none",
            "dtype": self.lead(case).dtype,
            **self.measure(case),
            **({"quantization": quantization.style_of(case)} if self.is_quantized else {}),
            "fill": case.fill,
            "padded": "all" if len(padded) > 1 else next(iter(padded), "none"),
            "padding_style": MEMORY_PADDINGS.index(padding) if padding in MEMORY_PADDINGS else -1,
            "giant": case.giant,
            "seed": case.seed,
        }
        settings |= {name: max(1, settings[name]) for name in self.sizes}
        if "activation" in self.own_knobs:
            settings |= activations.activation_settings(case.params.get("activation"))
        return settings

    def features(self, case: Case) -> Settings:
        """All that a region can speak of, in the order in which it prefers to."""
        settings = self.settings_of(case)
        features = {"broken": settings["broken"]} | self.derive(case, settings) | settings
        features["integer_data"] = case.fill in INTEGER_FILLS
        features["padded_memory"] = settings["padded"] != "none"
        for name in (*self.inputs, "dst"):
            top, right, bottom, left = case.tensors[name].padding if name in case.tensors else NO_PADDING
            features[f"padded_{name}"] = any((top, right, bottom, left))
            features[f"gap_between_rows_of_{name}"] = any((left, right))
            features[f"gap_between_planes_of_{name}"] = any((top, bottom))
        if "activation" in settings:
            features["builtin"] = self.builtin(case)
        features["src_elements"] = self.lead(case).size
        features["dst_elements"] = case.tensors["dst"].size if "dst" in case.tensors else 0
        del features["seed"], features["padded"], features["padding_style"]
        features.pop("quantization", None)
        return features

    def twin(self, case: Case) -> Case:
        """The same case with its first sizes grown to about 2**giant elements, for `validate()` alone."""
        settings, grown = self.settings_of(case), self.sizes[:2]
        for i, name in enumerate(grown):
            settings[name] = 2 ** ((case.giant + i) // len(grown))
        return self.build(settings | {"giant": 0})

    def flaw(self, case: Case) -> str | None:
        """The first rule that the case breaks."""
        return next(self.flaws(case), None)

    def flaws(self, case: Case) -> Iterator[str]:
        if any(tensor.size == 0 for tensor in case.tensors.values()):
            yield "empty tensor"
            return
        if any(tensor.dtype not in self.types(case, name) for name, tensor in case.tensors.items()):
            yield "data types"
        if not all(map(quantization.is_well_formed, case.tensors.values())):
            yield "quantization"
        activation = case.params.get("activation", {})
        if activation.get("function") == "lu_bounded_relu" and activation["b"] > activation["a"]:
            yield "activation bounds"
        own = list(self.own_flaws(case))
        yield from own
        if not own:
            expected, given = (
                self.infer_outputs(case),
                [name for name in self.outputs if name in case.tensors],
            )
            if given != list(expected) or not all(
                same_shape(case.tensors[n].shape, expected[n].shape) for n in given
            ):
                yield "dst shape"

    def _mix_types(self, case: Case) -> Case:
        others = list(case.tensors)[1:] or ["dst"]
        name = others[case.seed % len(others)]
        wrong = (dtype for dtype in (*FORMATS, *STORAGE) if dtype not in self.types(case, name))
        return case.with_tensor(name, dtype=next(wrong), scale=(1.0,), offset=0)

    def work(self, case: Case) -> int:
        """The cost of checking a case, in multiply-adds. An element costs about as much as 32."""
        elements = sum(tensor.size for tensor in case.tensors.values())
        return 32 * elements + (case.tensors["dst"].size * self.terms(case) if "dst" in case.tensors else 0)

    def default_precision(self, case: Case) -> Precision:
        """What is assumed of a target that states nothing."""
        fast_math = case.params.get("fast_math", False)
        winograd = case.op == "WinogradConvolutionLayer" or (fast_math and case.op == "ConvolutionLayer")
        return Precision(half_accumulator=fast_math, winograd=winograd)

    def relevant(self, case: Case, precision: Precision) -> Precision:
        """`precision` without the promises that make no difference to this case."""
        uses_builtins = self.builtin(case) != "none"
        return replace(
            precision,
            builtins=precision.builtins if uses_builtins else RELAXED,
            half_accumulator=precision.half_accumulator and self.lead(case).dtype == "F16",
            winograd=precision.winograd and self.may_use_winograd(case),
        )


def dims(tensor: TensorSpec, rank: int) -> Shape:
    """The last `rank` axes. As in ACL, absent ones read as 1."""
    return ((1,) * rank + tensor.shape)[-rank:]


def rank_of(tensor: TensorSpec) -> int:
    return len(_significant(tensor.shape))


def same_shape(first: Shape, second: Shape) -> bool:
    return _significant(first) == _significant(second)


def _significant(shape: Shape) -> Shape:
    return shape[next((i for i, length in enumerate(shape) if length != 1), len(shape)) :]


def resize(case: Case, name: str, axis: int) -> Case:
    """One longer or, for some seeds, one shorter along an axis."""
    shape = list(case.tensors[name].shape)
    shape[axis] += -1 if shape[axis] > 1 and case.seed % 3 == 2 else 1
    return case.with_tensor(name, shape=tuple(shape))


def raise_rank(*names: str) -> Break:
    def add_axis(case: Case) -> Case:
        name = names[case.seed % len(names)]
        return case.with_tensor(name, shape=(2, *case.tensors[name].shape))

    return add_axis


def other_layout(case: Case) -> Case:
    return case.with_tensor("dst", layout="NHWC" if case.tensors["dst"].layout == "NCHW" else "NCHW")


def one_below(name: str, least: int) -> Break:
    """One entry of a parameter becomes too small."""

    def lower(case: Case) -> Case:
        values = list(case.params[name])
        values[case.seed % len(values)] = least - 1
        return case.with_params(**{name: values})

    return lower


def stray_axis(case: Case, new_axes: int = 0) -> int:
    rank = len(case.tensors["src"].shape) + new_axes
    return (rank, -rank - 1)[case.seed % 2]


def axis_out_of_range(case: Case, new_axes: int = 0) -> Case:
    return case.with_params(axis=stray_axis(case, new_axes))


def wrong_bias(case: Case, length: int) -> Case:
    biases = TensorSpec((length,), "S32" if case.tensors["dst"].is_quantized else case.tensors["dst"].dtype)
    case = replace(case, tensors=case.tensors | {"biases": biases})
    return raise_rank("biases")(case) if case.seed % 4 == 3 else resize(case, "biases", 0)


def _resize_dst(case: Case) -> Case:
    return resize(case, "dst", case.seed % len(case.tensors["dst"].shape))


def _spoil_quantization(case: Case) -> Case:
    if not (names := [name for name, tensor in case.tensors.items() if tensor.is_quantized]):
        return _resize_dst(case)
    name = names[case.seed % len(names)]
    scale = case.tensors[name].scale
    ways: list[dict[str, Any]] = [{"scale": (0.0, *scale[1:])}, {"scale": (*scale, 0.5)}, {"offset": 2**16}]
    return case.with_tensor(name, **ways[case.seed // 3 % len(ways)])


def _cross_bounds(case: Case) -> Case:
    return case.with_params(activation={"function": "lu_bounded_relu", "a": -1.0, "b": 1.0})
