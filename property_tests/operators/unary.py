"""Functions of one number."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from property_tests.activations import activate
from property_tests.case import Case
from property_tests.estimate import Arithmetic, Estimate
from property_tests.fills import INTEGER_FILLS
from property_tests.pointwise import FLOATS, Pointwise, fitted, rising, times, whole
from property_tests.precision import OPENCL, Precision

BUILTINS = {"RsqrtLayer": "rsqrt", "ExpLayer": "exp", "LogLayer": "log", "SinLayer": "sin"}
EXACT: dict[str, Callable[[Arithmetic, Estimate], Estimate]] = {
    "RoundLayer": lambda arithmetic, x: rising(np.rint, x),
    "Floor": lambda arithmetic, x: rising(np.floor, x),
    "NegLayer": lambda arithmetic, x: x.scaled(-1),
    "AbsLayer": lambda arithmetic, x: activate(arithmetic, x, {"function": "abs"}),
}


class BuiltinFunction(Pointwise):
    ops: ClassVar = dict.fromkeys(BUILTINS, 1)

    def builtin(self, case: Case) -> str:
        return BUILTINS[case.op]

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """GLSL defines neither log nor rsqrt unless x > 0."""
        return np.abs(filled) + (filled == 0) if case.op in ("RsqrtLayer", "LogLayer") else filled

    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        if case.op == "SinLayer":  # a relaxed sin is no use as an operator, so none may rely on it
            return {"dst": self.arithmetic(case, replace(precision, builtins=OPENCL)).sin(inputs["src"])}
        return {"dst": self.arithmetic(case, precision).builtin(BUILTINS[case.op], inputs["src"])}


class ExactFunction(Pointwise, abstract=True):
    def reference(
        self, case: Case, inputs: Mapping[str, Estimate], precision: Precision
    ) -> dict[str, Estimate]:
        arithmetic = self.arithmetic(case, precision)
        result = EXACT[case.op](arithmetic, arithmetic.read(inputs["src"]))
        return {"dst": fitted(whole(result), "S32", "wrap") if self.lead(case).dtype == "S32" else result}


class ToWholeNumber(ExactFunction):
    ops: ClassVar = {"RoundLayer": 0.7, "Floor": 0.7}

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        """Halves are ties, and other fractions get a whole part."""
        is_tie = case.fill in INTEGER_FILLS
        return times(filled, (0.5, 1.5)[case.seed % 2] if is_tie else 8) if case.fill != "tiny" else filled


class ChangeOfSign(ExactFunction):
    ops: ClassVar = {"NegLayer": 0.7, "AbsLayer": 0.7}
    dtypes: ClassVar = FLOATS | {"S32": 4.0}
