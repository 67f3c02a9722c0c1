"""A case in ACL's terms: reversed shapes, (x, y) pairs, and only what its signatures can express."""

from collections.abc import Sequence

from acl_ops.rules import unsupported
from property_tests.case import Case, TensorSpec

MAX_RANK = 6
SHARED = {"ConvolutionLayer", "GEMMConvolutionLayer", "WeightsReshape", "RNNLayer", "FullyConnectedLayer"}
SHARED |= {"GEMM", "ArithmeticAddition", "ActivationLayer", "Copy"}
OPERATORS = {"NE": SHARED | {"GEMMConv2d"}, "CL": SHARED | {"IndirectConvolutionLayer"}}

# Parameters that a function has no argument for, with the values that it assumes.
FIXED: dict[str, dict[str, object]] = {
    "CLIndirectConvolutionLayer": {"dilation": [1, 1], "groups": 1},
    "NEWeightsReshape": {"groups": 1},
}


def dimensions(spec: TensorSpec) -> list[int]:
    return list(reversed(spec.shape)) or [1]


def parameters(case: Case, prefix: str) -> dict[str, Sequence[object]]:
    """Raises `ConfigurationError` for a case that cannot be put to the function `prefix + case.op`."""
    function, params = prefix + case.op, case.params
    if case.op not in OPERATORS[prefix]:
        unsupported(f"the adapter has no {function}")
    for name, value in FIXED.get(function, {}).items():
        if params[name] != value:
            unsupported(f"{function} takes no {name}")
    for name, spec in case.tensors.items():
        if len(spec.shape) > MAX_RANK or spec.size == 0:
            unsupported(f"{name}: ACL's tensors have 1 to {MAX_RANK} dimensions, and size 0 means unset")

    counts: dict[str, Sequence[int]] = {}
    if "stride" in params:
        top, bottom, left, right = params["pad"]
        counts = {"stride": params["stride"][::-1], "dilation": params["dilation"][::-1]}
        counts |= {"pad": [left, right, top, bottom], "fast_math": [int(params["fast_math"])]}
    if "groups" in params:
        counts["groups"] = [params["groups"]]
    for name, values in counts.items():
        if not all(0 <= value < 2**32 for value in values):
            unsupported(f"{name} is an unsigned int in ACL")

    result: dict[str, Sequence[object]] = dict(counts)
    if "rounding" in params:
        result["rounding"] = [params["rounding"].upper()]
    # These two read the function even of a disabled ActivationLayerInfo.
    identity = {"function": "identity"} if case.op in ("RNNLayer", "ActivationLayer") else None
    if act := params.get("activation", identity):
        result["activation"] = [act["function"].upper(), float(act.get("a", 0)), float(act.get("b", 0))]
    if case.op == "GEMM":
        c, dst = case.tensors.get("c"), case.tensors["dst"]
        result["broadcast_bias"] = [int(c is not None and c.size == dimensions(c)[0] < dst.size)]
        result |= {"alpha": [float(params["alpha"])], "beta": [float(params["beta"])]}
    return result
