"""Products of batches of matrices: GEMM, its 8-bit form, and MatMul."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from property_tests.activations import activate, activation_knobs, activation_params
from property_tests.case import Case, Shape, TensorSpec
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.quantization import ASYMMETRIC, f32
from property_tests.spec import ActivationParams, Spec, dims, raise_rank, rank_of, resize, same_shape
from property_tests.weighted import WEIGHTS_KNOB, Weighted

SIZES = {"m": Size(), "k": Size(), "n": Size()}
BATCHES = {"outer_batch": Knob({1: 16, 2: 3, 3: 1}), "inner_batch": Knob({1: 12, 2: 4, 3: 3, 5: 1})}


def _stacked(batches: Shape, *matrix: int) -> Shape:
    return (*batches[batches[0] == 1 :], *matrix) if max(batches) > 1 else matrix


def _operand(case: Case, inputs: Mapping[str, Estimate], name: str, rank: int) -> Estimate:
    return inputs[name].reshaped(dims(case.tensors[name], rank))


def _stretch_addend(case: Case) -> Case:
    *_, m, n = case.tensors["dst"].shape
    dtype = "S32" if case.tensors["a"].is_quantized else case.tensors["dst"].dtype
    shape = ((n + 1,), (m + 1, n))[case.seed % 2]
    return replace(case, tensors=case.tensors | {"c": TensorSpec(shape, dtype)})


class SharedFactor(Spec, abstract=True):
    """A batch of matrices `a` times one matrix `b`, plus `c`."""

    suite = "gemm"
    inputs: ClassVar = {"a": Role.DATA, "b": Role.WEIGHTS, "c": Role.BIAS}
    optional: ClassVar[tuple[str, ...]] = ("c",)
    addends: ClassVar[Mapping[str, int]]  # how many of the last axes of dst each kind has
    own_breaks: ClassVar = {
        "rank": raise_rank("b"),
        "inner size": lambda case: resize(case, "b", 0),
        "addend shape": _stretch_addend,
    }

    def role(self, case: Case, name: str) -> Role:
        is_read_anew = name == "b" and not case.params["reshape_b_only_on_first_run"]
        return Role.FACTOR if is_read_anew else super().role(case, name)

    def operands(self, settings: Settings) -> dict[str, TensorSpec]:
        (m, k, n), batches = (settings[name] for name in SIZES), tuple(settings[name] for name in BATCHES)
        shapes = {"a": _stacked(batches, m, k), "b": (k, n)}
        if settings["addend"] != "none":
            shapes["c"] = _stacked(batches, m, n)[-self.addends.get(settings["addend"], 1) :]
        return {name: TensorSpec(shape, settings["dtype"]) for name, shape in shapes.items()}

    def measure(self, case: Case) -> Settings:
        sizes = (*dims(case.tensors["a"], 4), case.tensors["b"].shape[-1])
        rank = len(case.tensors["c"].shape) if "c" in case.tensors else 0
        addend = ("none", "row", "matrix", "batch")[min(rank, 3)]
        return dict(zip((*BATCHES, *SIZES), sizes, strict=True)) | {"addend": addend}

    def own_flaws(self, case: Case) -> Iterator[str]:
        tensors, shape = case.tensors, self.infer(case).shape
        if rank_of(tensors["a"]) > 4 or rank_of(tensors["b"]) > 2:
            yield "rank"
        if dims(tensors["b"], 2)[0] != self.terms(case):
            yield "inner size"
        allowed = [shape[-rank:] for rank in self.addends.values()]
        if "c" in tensors and not any(same_shape(tensors["c"].shape, other) for other in allowed):
            yield "addend shape"

    def infer(self, case: Case) -> TensorSpec:
        *batches, m, _ = dims(case.tensors["a"], 4)
        shape = _stacked(tuple(batches), m, case.tensors["b"].shape[-1])
        return TensorSpec(shape, self.types(case, "dst")[0])

    def terms(self, case: Case) -> int:
        return case.tensors["a"].shape[-1]

    def axes(self, case: Case) -> tuple[str, ...]:
        return (*BATCHES, "row", "column")[-len(self.infer(case).shape) :]


@dataclass
class GemmParams(ActivationParams):
    alpha: float = 1.0
    beta: float = 1.0
    reshape_b_only_on_first_run: bool = False
    fast_math: bool = False


class Gemm(SharedFactor):
    ops: ClassVar = {"GEMM": 3}
    params = GemmParams
    dtypes: ClassVar = {"F32": 0.58, "F16": 0.32, "BF16": 0.1}
    addends: ClassVar = {"row": 1, "matrix": 2, "batch": 4}
    options: ClassVar = {
        "alpha": Knob({1.0: 4, 2.0: 1, -1.0: 1, 0.5: 1}),
        "beta": Knob({1.0: 4, 0.0: 1, 2.0: 1, -0.5: 1}),
        "reshape_b_only_on_first_run": flag(0.4),
        "fast_math": flag(0.15),
    }
    own_knobs: ClassVar = {
        **SIZES,
        **BATCHES,
        "addend": Knob({"none": 3, "row": 3, "matrix": 2, "batch": 2}),
        **options,
        **activation_knobs(none=50),
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        params = {name: settings[name] for name in self.options}
        return self.operands(settings), params | activation_params(settings)

    def measure(self, case: Case) -> Settings:
        return super().measure(case) | {name: case.params[name] for name in self.options}

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        dtype = self.lead(case).dtype
        return ("F32" if dtype == "BF16" and name in ("c", "dst") else dtype,)

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, terms = self.arithmetic(case, precision), self.terms(case)
        real = {name: self.real(case, inputs, name) for name in inputs}
        a, b = _operand(case, real, "a", 4), arithmetic.read(_operand(case, real, "b", 4))
        c = None
        if "c" in real:
            c = arithmetic.store(
                arithmetic.read(_operand(case, real, "c", 4)).scaled(f32(case.params["beta"]))
            )
        total = arithmetic.contract(np.matmul, a, b.scaled(f32(case.params["alpha"])), terms, c)
        if precision.half_accumulator:  # the sum may overflow before alpha shrinks it
            overflows = np.isnan(arithmetic.contract(np.matmul, a, b, terms).low)
            total = replace(total, low=np.where(overflows, np.nan, total.low))
        return {"dst": activate(arithmetic, total, case.params.get("activation"))}


@dataclass
class LowpParams(ActivationParams):
    dtype: str = "S32"
    reshape_b_only_on_first_run: bool = False


class GemmLowp(SharedFactor, Weighted):
    ops: ClassVar = {"GEMMLowpMatrixMultiplyCore": 2}
    params = LowpParams
    dtypes: ClassVar = dict.fromkeys(ASYMMETRIC, 1)
    addends: ClassVar = {"row": 1}
    own_knobs: ClassVar = {
        **SIZES,
        **BATCHES,
        "addend": Knob({"none": 1, "row": 1}),
        "output": Knob({"S32": 2} | dict.fromkeys(ASYMMETRIC, 1)),
        "reshape_b_only_on_first_run": flag(0.4),
        **activation_knobs(none=30),
        **WEIGHTS_KNOB,
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        s = settings
        params = {"dtype": s["output"], "reshape_b_only_on_first_run": s["reshape_b_only_on_first_run"]}
        return self.operands(s), params | ({} if s["output"] == "S32" else activation_params(s))

    def measure(self, case: Case) -> Settings:
        once = case.params["reshape_b_only_on_first_run"]
        return super().measure(case) | {"output": case.params["dtype"], "reshape_b_only_on_first_run": once}

    def own_flaws(self, case: Case) -> Iterator[str]:
        yield from super().own_flaws(case)
        if case.params["dtype"] not in ("S32", *ASYMMETRIC):
            yield "output type"

    def flaws(self, case: Case) -> Iterator[str]:
        yield from (flaws := list(super().flaws(case)))
        function = case.params.get("activation", {}).get("function", "identity")
        if case.params["dtype"] == "S32" and function != "identity" and not flaws:
            yield "activation of sums"

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return (case.params["dtype"],) if name == "dst" else super().types(case, name)

    def filters(self, case: Case) -> int:
        return case.tensors["b"].shape[-1]

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        a, b = (_operand(case, inputs, name, 4) for name in "ab")
        c = inputs["c"].moved(np.ravel) if "c" in inputs else None
        return {"dst": self.weighted_sums(case, precision, np.matmul, a, b, c)}


@dataclass
class MatMulParams(ActivationParams):
    adj_lhs: bool = False
    adj_rhs: bool = False
    fast_math: bool = False


def _as_multiplied(case: Case, name: str) -> Shape:
    *batches, rows, columns = dims(case.tensors[name], 6)
    return (*batches, columns, rows) if case.params[f"adj_{name}"] else (*batches, rows, columns)


def _clash_batches(case: Case) -> Case:
    for name, batch in (("lhs", 2), ("rhs", 3)):
        case = case.with_tensor(name, shape=(batch, *case.tensors[name].shape[-2:]))
    return case


class MatMul(Weighted):
    ops: ClassVar = {"MatMul": 3}
    suite = "gemm"
    inputs: ClassVar = {"lhs": Role.DATA, "rhs": Role.FACTOR}
    optional = ()
    params = MatMulParams
    options: ClassVar = {"adj_lhs": flag(0.4), "adj_rhs": flag(0.5), "fast_math": flag(0.15)}
    own_knobs: ClassVar = {
        **SIZES,
        "outer_batch": Knob({1: 10, 2: 4, 3: 2}),
        "inner_batch": Knob({1: 5, 2: 4, 3: 3, 5: 1, 8: 1}),
        **{f"{name}_broadcast": Knob({"none": 3, "lhs": 1, "rhs": 1}) for name in BATCHES},
        **options,
        **activation_knobs(none=40),
        "weights_type": Knob({"same": 4, "other_sign": 1}),
    }
    own_breaks: ClassVar = {
        "inner size": lambda case: resize(case, "rhs", -1 if case.params["adj_rhs"] else -2),
        "batches": _clash_batches,
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        s, tensors = settings, {}
        for name, matrix in (("lhs", (s["m"], s["k"])), ("rhs", (s["k"], s["n"]))):
            batches = tuple(1 if s[f"{axis}_broadcast"] == name else s[axis] for axis in BATCHES)
            shape = _stacked(batches, *(matrix[::-1] if s[f"adj_{name}"] else matrix))
            tensors[name] = TensorSpec(shape, s["dtype"])
        return tensors, {name: s[name] for name in self.options} | activation_params(s)

    def measure(self, case: Case) -> Settings:
        (*left, m, k), (*right, _, n) = (_as_multiplied(case, name) for name in self.inputs)
        settings = {"m": m, "k": k, "n": n} | {name: case.params[name] for name in self.options}
        for axis, lhs, rhs in zip(BATCHES, left[-2:], right[-2:], strict=True):
            smaller = "none" if lhs == rhs else "lhs" if lhs < rhs else "rhs"
            settings |= {axis: max(lhs, rhs), f"{axis}_broadcast": smaller}
        return settings

    def own_flaws(self, case: Case) -> Iterator[str]:
        (*left, _, k), (*right, terms, _) = (_as_multiplied(case, name) for name in self.inputs)
        if k != terms:
            yield "inner size"
        if any(len({lhs, rhs} - {1}) > 1 for lhs, rhs in zip(left, right, strict=True)):
            yield "batches"

    def infer(self, case: Case) -> TensorSpec:
        (*left, m, _), (*right, _, n) = (_as_multiplied(case, name) for name in self.inputs)
        rank = max(2, *(len(case.tensors[name].shape) for name in self.inputs))
        return TensorSpec((*map(max, left, right), m, n)[-rank:], self.lead(case).dtype)

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        dtype = self.lead(case).dtype
        return (dtype, *ASYMMETRIC) if name == "rhs" and dtype in ASYMMETRIC else (dtype,)

    def filters(self, case: Case) -> int:
        return 1  # it has no scales per channel

    def terms(self, case: Case) -> int:
        return _as_multiplied(case, "lhs")[-1]

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        lhs, rhs = (
            _operand(case, inputs, name, 6).moved(_transposed if case.params[f"adj_{name}"] else np.asarray)
            for name in self.inputs
        )
        return {"dst": self.weighted_sums(case, precision, np.matmul, lhs, rhs, None)}


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)
