"""Matrix products: FullyConnectedLayer and GEMM."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from property_tests.activations import activate, activation_knobs, activation_params
from property_tests.case import Case, TensorSpec
from property_tests.estimate import Estimate
from property_tests.fills import Role
from property_tests.knobs import Knob, Settings, Size, flag
from property_tests.precision import Precision
from property_tests.spec import (
    ActivationParams,
    Spec,
    dims,
    raise_rank,
    rank_of,
    resize,
    same_shape,
    wrong_bias,
)


class FullyConnected(Spec):
    ops: ClassVar = {"FullyConnectedLayer": 3}
    suite = "gemm"
    inputs: ClassVar = {"src": Role.DATA, "weights": Role.WEIGHTS, "biases": Role.BIAS}
    optional = ("biases",)
    params = ActivationParams
    own_knobs: ClassVar = {
        "batch": Size(33),
        "inputs": Size(),
        "units": Size(),
        "bias": flag(0.6),
        **activation_knobs(none=20),
    }
    own_breaks: ClassVar = {
        "rank": raise_rank("weights"),
        "inputs": lambda case: resize(case, "weights", 1),
        "bias shape": lambda case: wrong_bias(case, case.tensors["weights"].shape[0]),
    }

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        s = settings
        shapes = {"src": (s["batch"], s["inputs"]), "weights": (s["units"], s["inputs"])}
        biases = {"biases": (s["units"],)} if s["bias"] else {}
        return {
            name: TensorSpec(shape, s["dtype"]) for name, shape in (shapes | biases).items()
        }, activation_params(s)

    def measure(self, case: Case) -> Settings:
        (batch, inputs), (units, _) = dims(case.tensors["src"], 2), dims(case.tensors["weights"], 2)
        return {"batch": batch, "inputs": inputs, "units": units, "bias": "biases" in case.tensors}

    def own_flaws(self, case: Case) -> Iterator[str]:
        tensors = case.tensors
        units, inputs = dims(tensors["weights"], 2)
        if rank_of(tensors["src"]) > 2 or rank_of(tensors["weights"]) > 2:
            yield "rank"
        if inputs != self.terms(case):
            yield "inputs"
        if "biases" in tensors and not same_shape(tensors["biases"].shape, (units,)):
            yield "bias shape"

    def infer(self, case: Case) -> TensorSpec:
        settings = self.measure(case)
        return TensorSpec((settings["batch"], settings["units"]), case.tensors["src"].dtype)

    def terms(self, case: Case) -> int:
        return case.tensors["src"].shape[-1]

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, m = self.arithmetic(case, precision), _matrices(case, inputs)
        weights = m["weights"].moved(np.transpose)
        total = arithmetic.contract(np.matmul, m["src"], weights, self.terms(case), m.get("biases"))
        return {"dst": activate(arithmetic, total, case.params.get("activation"))}


@dataclass
class Scalars:
    alpha: float = 1.0
    beta: float = 1.0


def _wrong_addend(case: Case) -> Case:
    dst = case.tensors["dst"]
    return replace(case, tensors=case.tensors | {"c": replace(dst, shape=(dst.shape[0], dst.shape[1] + 1))})


class Gemm(Spec):
    ops: ClassVar = {"GEMM": 3}
    suite = "gemm"
    inputs: ClassVar = {"a": Role.DATA, "b": Role.WEIGHTS, "c": Role.BIAS}
    optional = ("c",)
    params = Scalars
    own_knobs: ClassVar = {
        "m": Size(),
        "k": Size(),
        "n": Size(),
        "addend": Knob({"none": 1, "row": 1, "matrix": 1}),
        "alpha": Knob({1.0: 4, 2.0: 1, -1.0: 1, 0.5: 1}),
        "beta": Knob({1.0: 4, 0.0: 1, 2.0: 1, -0.5: 1}),
    }
    own_breaks: ClassVar = {"inner size": lambda case: resize(case, "b", 0), "addend shape": _wrong_addend}

    def assemble(self, settings: Settings) -> tuple[dict[str, TensorSpec], dict[str, Any]]:
        m, k, n = settings["m"], settings["k"], settings["n"]
        addend = {"row": {"c": (n,)}, "matrix": {"c": (m, n)}}.get(settings["addend"], {})
        shapes = {"a": (m, k), "b": (k, n), **addend}  # type: ignore[dict-item]
        tensors = {name: TensorSpec(shape, settings["dtype"]) for name, shape in shapes.items()}
        return tensors, {"alpha": settings["alpha"], "beta": settings["beta"]}

    def measure(self, case: Case) -> Settings:
        (m, k), (_, n) = dims(case.tensors["a"], 2), dims(case.tensors["b"], 2)
        addend = (
            "none" if "c" not in case.tensors else "row" if len(case.tensors["c"].shape) == 1 else "matrix"
        )
        return {"m": m, "k": k, "n": n, "addend": addend, **case.params}

    def own_flaws(self, case: Case) -> Iterator[str]:
        tensors, (m, n) = case.tensors, self.infer(case).shape
        if rank_of(tensors["a"]) > 2 or rank_of(tensors["b"]) > 2:
            yield "rank"
        if dims(tensors["b"], 2)[0] != self.terms(case):
            yield "inner size"
        if "c" in tensors and not any(same_shape(tensors["c"].shape, shape) for shape in ((n,), (m, n))):
            yield "addend shape"

    def infer(self, case: Case) -> TensorSpec:
        settings = self.measure(case)
        return TensorSpec((settings["m"], settings["n"]), case.tensors["a"].dtype)

    def terms(self, case: Case) -> int:
        return case.tensors["a"].shape[-1]

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic, m = self.arithmetic(case, precision), _matrices(case, inputs)
        alpha, beta = (float(np.float32(case.params[name])) for name in ("alpha", "beta"))
        addend = arithmetic.store(arithmetic.read(m["c"]).scaled(beta)) if "c" in m else None
        weights = arithmetic.read(m["b"]).scaled(alpha)
        return {"dst": arithmetic.contract(np.matmul, m["a"], weights, self.terms(case), addend)}


def _matrices(case: Case, inputs: Mapping[str, Estimate]) -> dict[str, Estimate]:
    return {name: estimate.reshaped(dims(case.tensors[name], 2)) for name, estimate in inputs.items()}
