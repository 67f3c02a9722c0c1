"""Comparisons, truth values and bits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from property_tests.case import Case
from property_tests.estimate import Estimate, either
from property_tests.fills import Role
from property_tests.knobs import Knob
from property_tests.pointwise import (
    ANY,
    INTEGERS,
    PAIR,
    REALS,
    Broadcasting,
    Pointwise,
    broadcast_knob,
    fitted,
    whole,
)
from property_tests.precision import Precision

Outputs = dict[str, Estimate]
RELATIONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")  # also numpy's names
TRUTHS = {"U8": 1.0}
WORDS = {"U8": 4.0, "S8": 1, "U16": 1, "S16": 1, "U32": 1, "S32": 1}
FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "BitwiseNot": np.invert,
}


@dataclass
class ComparisonParams:
    operation: Literal["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"] = "equal"


class Comparison(Broadcasting):
    ops: ClassVar = {"Comparison": 2}
    params = ComparisonParams
    dtypes: ClassVar = REALS | INTEGERS
    own_knobs: ClassVar = PAIR | {"operation": Knob(dict.fromkeys(RELATIONS, 1))}

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return ("U8",) if name == "dst" else super().types(case, name)

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        a, b = map(self.arithmetic(case, precision).read, self.operands(case, inputs))
        if case.tensors["src0"].is_quantized and case.tensors["src0"].scale == case.tensors["src1"].scale:
            a, b = Estimate.exactly(a.value), Estimate.exactly(b.value)  # both round alike
        relation, nearest = getattr(np, case.params["operation"]), np.clip(b.low, a.low, a.high)
        pairs = (a.low, b.high), (a.high, b.low), (nearest, np.clip(nearest, b.low, b.high))
        possible = 255.0 * np.stack([relation(*pair) for pair in pairs])
        value = 255.0 * relation(a.value, b.value)
        return {"dst": Estimate(value, possible.min(axis=0), possible.max(axis=0), np.zeros(value.shape))}


def _half_false(filled: np.ndarray) -> np.ndarray:
    """What is left has any bits, and often not the lowest."""
    return filled * ((filled ^ filled >> 1) & 1)


class OfBits(Pointwise, abstract=True):
    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        return _half_false(filled) if case.op.startswith("Logical") else filled

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        result = FUNCTIONS[case.op](*(whole(inputs[name]) for name in self.inputs))
        return {"dst": fitted(result.astype(np.int64), self.lead(case).dtype, "wrap")}


class LogicalPair(OfBits, Broadcasting):
    ops: ClassVar = {"LogicalAnd": 0.5, "LogicalOr": 0.5}
    dtypes: ClassVar = TRUTHS


class LogicalNot(OfBits):
    ops: ClassVar = {"LogicalNot": 0.5}
    dtypes: ClassVar = TRUTHS


class BitwisePair(OfBits, Broadcasting):
    ops: ClassVar = {"BitwiseAnd": 0.5, "BitwiseOr": 0.5, "BitwiseXor": 0.5}
    dtypes: ClassVar = WORDS


class BitwiseNot(OfBits):
    ops: ClassVar = {"BitwiseNot": 0.5}
    dtypes: ClassVar = WORDS


class Select(Broadcasting):
    ops: ClassVar = {"Select": 1}
    inputs: ClassVar = dict.fromkeys(("src0", "src1", "condition"), Role.DATA)
    dtypes: ClassVar = ANY
    own_knobs: ClassVar = PAIR | {"broadcast_condition": broadcast_knob(0.4)}

    def types(self, case: Case, name: str) -> tuple[str, ...]:
        return ("U8",) if name == "condition" else super().types(case, name)

    def data(self, case: Case, name: str, filled: np.ndarray) -> np.ndarray:
        return _half_false(filled) if name == "condition" else filled

    def reference(self, case: Case, inputs: Mapping[str, Estimate], precision: Precision) -> Outputs:
        is_real = self.lead(case).is_quantized
        a, b, condition = self.operands(case, inputs) if is_real else (inputs[name] for name in self.inputs)
        return {"dst": self.stored(case, either(condition.value != 0, a, b))}
