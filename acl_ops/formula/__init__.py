"""The language in which kernels are written once for every back end.

A formula is a Python function that says what happens at one index of an index space. It is run once, on
symbols, and a back end turns what it did into vector code, OpenCL C or GLSL. See docs/formulas.md.
"""

from acl_ops.formula.array import Array
from acl_ops.formula.control import Variable, fold, loop, sum_of, sweep, when
from acl_ops.formula.functions import (
    ceil,
    clamp,
    erf,
    exp,
    floor,
    halved_high_product,
    is_nan,
    log,
    log1p,
    maximum,
    minimum,
    polynomial,
    power,
    rint,
    rounding_high_product,
    rsqrt,
    select,
    sin,
    sqrt,
    tanh,
    to_int,
    unravel,
    within,
)
from acl_ops.formula.tracing import Formula, Index, specialised
from acl_ops.formula.value import Kind, Operand, Value

__all__ = [
    "Array",
    "Formula",
    "Index",
    "Kind",
    "Operand",
    "Value",
    "Variable",
    "ceil",
    "clamp",
    "erf",
    "exp",
    "floor",
    "fold",
    "halved_high_product",
    "is_nan",
    "log",
    "log1p",
    "loop",
    "maximum",
    "minimum",
    "polynomial",
    "power",
    "rint",
    "rounding_high_product",
    "rsqrt",
    "select",
    "sin",
    "specialised",
    "sqrt",
    "sum_of",
    "sweep",
    "tanh",
    "to_int",
    "unravel",
    "when",
    "within",
]
