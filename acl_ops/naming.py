"""ACL's class names, which follow from the registry."""

from collections.abc import Callable
from functools import cache
from typing import Any

from acl_ops.definition import OPERATORS, Definition
from acl_ops.function import Function
from acl_ops.stateless import Operator

PREFIXES = {"cpu": ("NE", "Cpu"), "cl": ("CL", "Cl"), "gles": ("GC", "Gles")}  # function, operator
ALIASES = {"ArithmeticDivision": "ElementwiseDivision", "ElementwiseComparison": "Comparison"}
IRREGULAR = {  # ACL's names that do not follow from a prefix
    "ClWeightsReshapeKernel": "ClWeightsReshape",
    "CpuWeightsReshapeKernel": "CpuWeightsReshape",
    "GCConvolutionLayerReshapeWeights": "GCWeightsReshape",
}


@cache
def _class_of(definition: type[Definition], backend: str, prefix: str) -> type:
    level = Function if prefix == PREFIXES[backend][0] else Operator
    about = {"__doc__": definition.__doc__, "__module__": f"acl_ops.{backend}"}
    return type(
        prefix + definition.__name__, (level,), about | {"definition": definition, "backend": backend}
    )


def _find(backend: str, name: str) -> type | None:
    name = IRREGULAR.get(name, name)
    for prefix in filter(name.startswith, PREFIXES[backend]):
        op = name.removeprefix(prefix)
        if (definition := OPERATORS.get(ALIASES.get(op, op))) and backend in definition.backends:
            return _class_of(definition, backend, prefix)
    return None


def classes(backend: str) -> dict[str, Any]:
    """All of them, which imports every operator."""
    names = [prefix + op for op in (*OPERATORS, *ALIASES) for prefix in PREFIXES[backend]]
    return {name: found for name in (*names, *IRREGULAR) if (found := _find(backend, name))}


def exports(backend: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a back end's package."""

    def names() -> list[str]:
        return list(classes(backend))

    def attribute(name: str) -> Any:
        if found := names() if name == "__all__" else _find(backend, name):
            return found
        raise AttributeError(f"module 'acl_ops.{backend}' has no attribute {name!r}")

    return attribute, names
