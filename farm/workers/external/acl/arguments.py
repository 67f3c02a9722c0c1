"""A case in ACL's terms: reversed shapes, (x, y) pairs, and only what its signatures can express."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from acl_ops.rules import unsupported
from farm.workers.external.signature import EIGHT_BITS, FLOATS, LAYER, RECURRENT_LAYER, Signature
from property_tests.case import Case, TensorSpec

MAX_RANK = 6
LAYOUTS = ("NCHW", "NHWC")
ELEMENTS = {"F32": "float", "F16": "half", "BF16": "uint16_t", "S32": "int32_t", "U8": "uint8_t"}
ELEMENTS |= {"QASYMM8": "uint8_t", "QASYMM8_SIGNED": "int8_t", "QSYMM8_PER_CHANNEL": "int8_t"}
WEIGHTED = (*FLOATS, *EIGHT_BITS)


@dataclass(frozen=True)
class Function(Signature):
    arguments: str = ""  # in C++, after the tensors


def _convolution(params: str, arguments: str, dtypes: tuple[str, ...] = WEIGHTED) -> Function:
    """`fast_math` only permits, so a function without it loses nothing."""
    return Function(LAYER, f"stride pad rounding fast_math {params}", dtypes, arguments=arguments)


_GENERAL = _convolution(
    "dilation activation groups", "window, WeightsInfo(), dilation, activation, fast_math, groups"
)
_DIRECT = _convolution("activation", "window, activation")

# By ACL's name, which lacks its prefix where NEON and OpenCL agree.
FUNCTIONS = {
    "ConvolutionLayer": _GENERAL,
    "NEGEMMConvolutionLayer": _GENERAL,
    "CLGEMMConvolutionLayer": _convolution(
        "dilation activation groups", "window, WeightsInfo(), dilation, activation, groups"
    ),
    "NEGEMMConv2d": _convolution(
        "dilation activation groups",
        "Conv2dInfo(window, dilation, activation, fast_math, groups)",
        (*WEIGHTED, "BF16"),
    ),
    "CLIndirectConvolutionLayer": _DIRECT,
    "DirectConvolutionLayer": _DIRECT,
    "WinogradConvolutionLayer": _convolution("activation", "window, activation, fast_math"),
    "DepthwiseConvolutionLayer": _convolution(
        "depth_multiplier activation dilation", "window, depth_multiplier, activation, dilation"
    ),
    "DeconvolutionLayer": _convolution("", "window"),
    "NEWeightsReshape": Function("src biases dst"),
    "CLWeightsReshape": Function("src biases dst", "groups", arguments="groups"),
    "RNNLayer": Function(RECURRENT_LAYER, "activation", rank=2, arguments="activation"),
    "FullyConnectedLayer": Function(LAYER, "activation", rank=2, arguments="layer_info"),
    "GEMM": Function(
        "a b c dst", "alpha beta reshape_b_only_on_first_run", rank=2, arguments="alpha, beta, gemm_info"
    ),
    "ArithmeticAddition": Function("src0 src1 dst", arguments="ConvertPolicy::SATURATE"),
    "ActivationLayer": Function("src dst", "activation", arguments="activation"),
    "Copy": Function("src dst"),
}
# The adapter reads these of every case.
PLAIN = {"dilation": [1, 1], "groups": 1, "rounding": "floor", "fast_math": False}


def function_of(case: Case, prefix: str) -> Function:
    """Raises `ConfigurationError` for a case that cannot be put to `prefix + case.op`."""
    function = FUNCTIONS.get(prefix + case.op) or FUNCTIONS.get(case.op)
    if function is None:
        unsupported(f"the adapter has no {prefix}{case.op}")
    function.require(case, prefix + case.op)
    for name, spec in case.tensors.items():
        if len(spec.shape) > MAX_RANK or spec.size == 0:
            unsupported(f"{name}: ACL's tensors have 1 to {MAX_RANK} dimensions, and size 0 means unset")
        if spec.dtype not in ELEMENTS or spec.layout not in LAYOUTS or abs(spec.offset) >= 2**31:
            unsupported(f"{name}: the adapter has no such type, layout or offset")
    return function


def dimensions(spec: TensorSpec) -> list[int]:
    return list(reversed(spec.shape)) or [1]


def quantization(spec: TensorSpec) -> tuple[Sequence[float], Sequence[int]]:
    """The scales and offsets of its QuantizationInfo."""
    if not spec.is_quantized:
        return [], []
    return spec.scale, [spec.offset] if spec.offset or spec.dtype in EIGHT_BITS else []


def parameters(case: Case, prefix: str) -> dict[str, Sequence[object]]:
    """Raises `ConfigurationError` as `function_of` does."""
    function_of(case, prefix)
    params: dict[str, Any] = PLAIN | case.params
    counts: dict[str, Sequence[int]] = {
        name: [int(params[name])] for name in ("groups", "depth_multiplier", "fast_math") if name in params
    }
    if "stride" in params:
        top, bottom, left, right = params["pad"]
        counts |= {"stride": params["stride"][::-1], "dilation": params["dilation"][::-1]}
        counts |= {"pad": [left, right, top, bottom]}
    for name, values in counts.items():
        if not all(0 <= value < 2**32 for value in values):
            unsupported(f"{name} is an unsigned int in ACL")

    result: dict[str, Sequence[object]] = {**counts, "rounding": [params["rounding"].upper()]}
    # These two read the function even of a disabled ActivationLayerInfo.
    identity = {"function": "identity"} if case.op in ("RNNLayer", "ActivationLayer") else None
    if act := params.get("activation", identity):
        result["activation"] = [act["function"].upper(), float(act.get("a", 0)), float(act.get("b", 0))]
    if case.op == "GEMM":
        c, dst = case.tensors.get("c"), case.tensors["dst"]
        result["broadcast_bias"] = [int(c is not None and c.size == dimensions(c)[0] < dst.size)]
        result["constant_b"] = [int(params["reshape_b_only_on_first_run"])]
        result |= {"alpha": [float(params["alpha"])], "beta": [float(params["beta"])]}
    return result
