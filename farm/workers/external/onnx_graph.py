"""A case as an ONNX model, with its weights as constants, as in a model that people ship."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from farm.workers.external.framework import CONVOLUTIONS, DEPTHWISE, groups_of, input_shapes, window_pads
from property_tests.case import STORAGE, Case, TensorSpec
from property_tests.fills import Role
from property_tests.operators import SPECS
from property_tests.quantization import CLAMPS, clamp_limits

OPSET, IR_VERSION = 20, 9  # the first with Gelu


class Graph:
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def __call__(self, op: str, *inputs: str | float | np.ndarray, **attributes: Any) -> str:
        """Add a node and give its output's name. Numbers and arrays become constants."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in inputs]
        output = f"{op.lower()}_{len(self.nodes)}"
        outputs = ["", output] if op == "RNN" else [output]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return output

    def _constant(self, value: float | np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = value if isinstance(value, np.ndarray) else np.array(value, self.dtype)
        return name


ACTIVATIONS: dict[str, Callable[[Graph, str, float, float], str]] = {
    "identity": lambda g, x, a, b: g("Identity", x),
    "relu": lambda g, x, a, b: g("Relu", x),
    "bounded_relu": lambda g, x, a, b: g("Clip", x, 0, a),
    "lu_bounded_relu": lambda g, x, a, b: g("Clip", x, b, a),
    "leaky_relu": lambda g, x, a, b: g("LeakyRelu", x, alpha=a),
    "abs": lambda g, x, a, b: g("Abs", x),
    "linear": lambda g, x, a, b: g("Add", g("Mul", x, a), b),
    "square": lambda g, x, a, b: g("Mul", x, x),
    "sqrt": lambda g, x, a, b: g("Sqrt", x),
    "hard_swish": lambda g, x, a, b: g("HardSwish", x),
    "tanh": lambda g, x, a, b: g("Tanh", x) if a == b == 1 else g("Mul", g("Tanh", g("Mul", x, b)), a),
    "logistic": lambda g, x, a, b: g("Sigmoid", x),
    "elu": lambda g, x, a, b: g("Elu", x, alpha=a),
    "swish": lambda g, x, a, b: g("Mul", x, g("Sigmoid", x if a == 1 else g("Mul", x, a))),
    "soft_relu": lambda g, x, a, b: g("Softplus", x),
    "gelu": lambda g, x, a, b: g("Gelu", x),
}
SEVERAL_STEPS = ("linear", "tanh", "swish")  # worked in F32, or each step would round to F16


def fed_inputs(case: Case) -> list[str]:
    spec = SPECS[case.op]
    return [name for name in spec.inputs if spec.role(case, name) in (Role.DATA, Role.STATE, Role.FACTOR)]


def build_model(case: Case, inputs: Mapping[str, np.ndarray]) -> ModelProto:
    graph, fed = Graph(STORAGE[SPECS[case.op].lead(case).dtype]), fed_inputs(case)
    graph.constants = {name: array for name, array in inputs.items() if name not in fed}
    output = (_convolution if case.op in CONVOLUTIONS else OPERATORS[case.op])(graph, case)

    def describe(name: str, dtype: np.dtype, shape: tuple[int, ...] | None) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    proto = helper.make_graph(
        graph.nodes,
        case.op,
        [describe(name, inputs[name].dtype, inputs[name].shape) for name in fed],
        [describe(output, graph.dtype, None)],
        [numpy_helper.from_array(array, name) for name, array in graph.constants.items()],
    )
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _activate(g: Graph, x: str, case: Case) -> str:
    if not (act := case.params.get("activation")):
        return x
    function, a, b = act["function"], float(act.get("a", 0)), float(act.get("b", 0))

    def in_f32(wide: str) -> str:
        stored, g.dtype = g.dtype, np.dtype(np.float32)
        result, g.dtype = ACTIVATIONS[function](g, wide, a, b), stored
        return result

    if (dst := case.tensors["dst"]).is_quantized:
        if function in CLAMPS:
            return g("Clip", x, *clamp_limits(dst, act))
        return g("QuantizeLinear", in_f32(g("DequantizeLinear", x, *_steps(dst))), *_steps(dst))
    if g.dtype == np.float16 and function in SEVERAL_STEPS:
        return g("Cast", in_f32(g("Cast", x, to=TensorProto.FLOAT)), to=TensorProto.FLOAT16)
    return ACTIVATIONS[function](g, x, a, b)


def _steps(tensor: TensorSpec) -> tuple[np.ndarray, np.ndarray]:
    """The scale and the zero point."""
    scale = np.array(tensor.scale, np.float32).squeeze()
    return scale, np.full(scale.shape, tensor.offset).astype(STORAGE[tensor.dtype])


def _present(case: Case, name: str) -> list[str]:
    return [name] if name in case.tensors else []


def _channels_first(g: Graph, case: Case, name: str) -> str:
    """Holds for a wrong rank too, so that it is the convolution that must refuse it."""
    axes = list(range(len(input_shapes(case)[name])))
    if case.tensors["src"].layout == "NHWC":
        axes.insert(1, axes.pop())
    if name == "weights" and case.op == DEPTHWISE:  # its filters lie along the channels
        axes[:2] = axes[1::-1]
    return name if axes == sorted(axes) else g("Transpose", name, perm=axes)


def _convolution(g: Graph, case: Case) -> str:
    params, nhwc = case.params, case.tensors["src"].layout == "NHWC"
    src, weights = (_channels_first(g, case, name) for name in ("src", "weights"))
    top, bottom, left, right = window_pads(case)
    window = {
        "strides": params["stride"],
        "dilations": params["dilation"],
        "pads": [top, left, bottom, right],
        "group": groups_of(case),
    }
    if case.tensors["src"].is_quantized:
        x, w, dst = (_steps(case.tensors[name]) for name in ("src", "weights", "dst"))
        y = g("QLinearConv", src, *x, weights, *w, *dst, *_present(case, "biases"), **window)
    else:
        y = g("Conv", src, weights, *_present(case, "biases"), **window)
    y = _activate(g, y, case)
    return g("Transpose", y, perm=[0, 2, 3, 1]) if nhwc else y


def _rnn(g: Graph, case: Case) -> str:
    """ONNX's RNN has an axis for time or direction on everything, two biases, and R transposed."""
    x, w, r, bias, h = (
        g("Unsqueeze", name, np.array([0], np.int64))
        for name in ("src", "weights", g("Transpose", "recurrent_weights"), "biases", "hidden_state")
    )
    biases = g("Concat", bias, np.zeros((1, *g.constants["biases"].shape), g.dtype), axis=1)
    units = g.constants["recurrent_weights"].shape[-1]
    act = case.params.get("activation", {})
    own = {"relu": "Relu", "logistic": "Sigmoid"} | (
        {"tanh": "Tanh"} if act.get("a") == act.get("b") == 1 else {}
    )
    if name := own.get(act.get("function", "")):
        return g("RNN", x, w, r, biases, "", h, hidden_size=units, activations=[name])
    identity = {"activations": ["Affine"], "activation_alpha": [1.0], "activation_beta": [0.0]}
    return _activate(g, g("RNN", x, w, r, biases, "", h, hidden_size=units, **identity), case)


def _gemm(g: Graph, case: Case) -> str:
    return g("Gemm", "a", "b", *_present(case, "c"), **{k: float(case.params[k]) for k in ("alpha", "beta")})


OPERATORS: dict[str, Callable[[Graph, Case], str]] = {
    "RNNLayer": _rnn,
    "GEMM": _gemm,
    "FullyConnectedLayer": lambda g, case: _activate(
        g, g("Gemm", "src", "weights", *_present(case, "biases"), transB=1), case
    ),
    "ArithmeticAddition": lambda g, case: g("Add", "src0", "src1"),
    "ActivationLayer": lambda g, case: _activate(g, g("Identity", "src"), case),
    "Copy": lambda g, case: g("Identity", "src"),
}
