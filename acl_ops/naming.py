"""ACL's class names, which follow from the registry."""

from typing import Any

from acl_ops.function import Function
from acl_ops.operators import OPERATORS
from acl_ops.stateless import Operator

PREFIXES = {"cpu": ("NE", "Cpu"), "cl": ("CL", "Cl"), "gles": ("GC", "Gles")}  # function, operator
IRREGULAR = {  # ACL's name for what the rule above calls otherwise
    "ClWeightsReshape": "ClWeightsReshapeKernel",
    "CpuWeightsReshape": "CpuWeightsReshapeKernel",
    "GCWeightsReshape": "GCConvolutionLayerReshapeWeights",
}
ALIASES = {"ArithmeticDivision": "ElementwiseDivision", "ElementwiseComparison": "Comparison"}


def classes(backend: str) -> dict[str, Any]:
    exported = {}
    for name, definition in OPERATORS.items():
        if backend in definition.backends:
            members = {"definition": definition, "backend": backend}
            about = {"__doc__": definition.__doc__, "__module__": f"acl_ops.{backend}"}
            for prefix, level in zip(PREFIXES[backend], (Function, Operator), strict=True):
                exported[prefix + name] = type(prefix + name, (level,), members | about)
    for prefix in PREFIXES[backend]:
        exported |= {prefix + alias: exported[prefix + name] for alias, name in ALIASES.items()}
    return exported | {alias: exported[name] for name, alias in IRREGULAR.items() if name in exported}
