"""What ONNX Runtime and PyTorch share: they have no validate(), and return a result instead of taking dst."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

import jinja2
import numpy as np

from acl_ops.rules import unsupported
from acl_ops.status import ConfigurationError, Status
from farm.workers.external.signature import FLOATS, LAYER, RECURRENT_LAYER, Signature
from farm.workers.external.steps import replay
from property_tests.case import MAX_ELEMENTS, STORAGE, Case, Shape
from property_tests.operators import SPECS
from property_tests.reproducer import Expectation
from property_tests.spec import dims, rank_of

DEPTHWISE = "DepthwiseConvolutionLayer"
CONVOLUTIONS = (
    "ConvolutionLayer",
    "GEMMConvolutionLayer",
    "GEMMConv2d",
    "IndirectConvolutionLayer",
    "DirectConvolutionLayer",
    "WinogradConvolutionLayer",
    DEPTHWISE,
)
WINDOW = "stride pad dilation rounding activation fast_math"
SIGNATURES = dict.fromkeys(CONVOLUTIONS, Signature(LAYER, f"{WINDOW} groups", rank=4)) | {
    DEPTHWISE: Signature(LAYER, f"{WINDOW} depth_multiplier", rank=4),
    "FullyConnectedLayer": Signature(LAYER, "activation", rank=2),
    "GEMM": Signature("a b c dst", "alpha beta reshape_b_only_on_first_run", rank=2),
    "RNNLayer": Signature(RECURRENT_LAYER, "activation", rank=2),
    "ArithmeticAddition": Signature("src0 src1 dst"),
    "ActivationLayer": Signature("src dst", "activation"),
    "Copy": Signature("src dst"),
}
ELEMENTWISE = ("ArithmeticAddition", "ActivationLayer", "Copy")

# The rules that a framework is held to. Its API has no place for the others, or gives them a meaning.
THEIR_RULES = {"rank", "data types", "bias shape", "broadcast", "inputs", "inner size", "addend shape"}
THEIR_RULES |= {"channels", "filters per group", "groups", "kernel fits", "stride", "dilation"}
THEIR_RULES |= {"recurrent weights shape", "hidden state shape"}

Arrays = Mapping[str, np.ndarray]


class FrameworkTarget(ABC):
    """A clean error on building the operator and trying it on zeros counts as a refusal."""

    refusals: tuple[type[Exception], ...]
    signatures: Mapping[str, Signature] = SIGNATURES
    promotes_types = False

    def __init__(self) -> None:
        self._last: tuple[Case, Status] | None = None

    @abstractmethod
    def identity(self) -> dict[str, str]: ...

    @abstractmethod
    def bind(self, case: Case, inputs: Arrays, dst: np.ndarray | None) -> Callable[[], np.ndarray]:
        """Build the operator on filled inputs. A run gives the result, which may lie in `dst`."""

    def validate(self, case: Case) -> Status:
        if self._last is None or self._last[0] != case:
            try:
                self._try(case)
                self._last = case, Status.ok()
            except ConfigurationError as error:
                self._last = case, error.status
        return self._last[1]

    def configure(self, case: Case, tensors: Arrays) -> Callable[[], None]:
        self.validate(case).raise_if_error()
        inputs = {name: tensors[name].reshape(shape) for name, shape in input_shapes(case).items()}
        operators: list[Callable[[], np.ndarray]] = []

        def run() -> None:
            if not operators:  # the weights are there only now
                operators.append(self.bind(case, inputs, tensors["dst"]))
            result = operators[0]()
            if not _fits(result, case):
                raise ValueError(f"the result is {result.dtype} {result.shape}, which does not fit dst")
            for name in SPECS[case.op].written(case):
                tensors[name][...] = result.reshape(tensors[name].shape)

        return run

    def _try(self, case: Case) -> None:
        if case.op not in self.signatures:
            unsupported(f"this target has no {case.op}")
        self.signatures[case.op].require(case, case.op)
        if sum(spec.size for spec in case.tensors.values()) > MAX_ELEMENTS:
            unsupported("too large to try, and it cannot be asked without running")
        flaw = SPECS[case.op].flaw(case)
        if flaw and flaw not in THEIR_RULES:
            unsupported(f"it has no rule on {flaw}")
        if not _has_plain_types(case, well_formed=not flaw):
            unsupported("this target does not mix these types")
        if (
            case.op == DEPTHWISE
            and _channels(case, "weights") != groups_of(case) * case.params["depth_multiplier"]
        ):
            unsupported("the depth multiplier is not an argument")
        if flaw == "data types" and self.promotes_types:
            unsupported("mixed types are promoted")
        if flaw == "bias shape" and case.op not in CONVOLUTIONS and _broadcasts(case):
            unsupported("such a bias is broadcast")
        zeros = {
            name: np.zeros(shape, STORAGE[case.tensors[name].dtype])
            for name, shape in input_shapes(case).items()
        }
        try:
            result = self.bind(case, zeros, None)()
        except self.refusals as error:
            unsupported(" ".join(str(error).split()))
        if flaw and not _fits(result, case):
            unsupported("it reads these arguments as another operation, whose result does not fit dst")

    def script(self, case: Case, expected: Expectation, operator: str) -> dict[str, bytes]:
        """A reproducer around `operator`: Python that defines `build(inputs)`, which gives a callable."""
        shapes, runs = input_shapes(case), replay(expected)
        arrays = {}
        if not runs:
            arrays = {
                f"0/{n}": np.zeros(shape, STORAGE[case.tensors[n].dtype]) for n, shape in shapes.items()
            }
        for i, run in enumerate(runs):
            arrays |= {f"{i}/{name}": values.reshape(shapes[name]) for name, values in run.inputs.items()}
            if run.bounds:
                arrays[f"{i}/low"], arrays[f"{i}/high"] = run.bounds["dst"]
        data = io.BytesIO()
        np.savez_compressed(data, allow_pickle=False, **arrays)
        template = jinja2.Template(Path(__file__).with_name("repro.py.j2").read_text(), trim_blocks=True)
        text = template.render(
            repr=repr,
            title=f"{case.op} in {self.identity()['driver']}: {expected.symptom}",
            flaw=expected.flaw,
            operator=operator.strip(),
            paddings={name: case.tensors[name].padding for name in shapes if any(case.tensors[name].padding)},
            repeats=[run.repeats for run in runs],
        )
        return {"repro.py": f"{text}\n".encode(), "data.npz": data.getvalue()}


def input_shapes(case: Case) -> dict[str, Shape]:
    """Leading 1s mean nothing in a case, but a framework counts them."""
    rank = 1 if case.op in ELEMENTWISE else SIGNATURES[case.op].rank
    return {
        name: dims(spec, max(rank_of(spec), 1 if name in ("biases", "c") else rank))
        for name, spec in case.tensors.items()
        if name != "dst"
    }


def window_pads(case: Case) -> list[int]:
    """(top, bottom, left, right). Neither convolution can round up, so the last window gets more padding."""
    params, src, weights = case.params, dims(case.tensors["src"], 4), dims(case.tensors["weights"], 4)
    pads, first = list(params["pad"]), 1 if case.tensors["src"].layout == "NHWC" else 2
    for axis, (stride, dilation) in enumerate(zip(params["stride"], params["dilation"], strict=True)):
        padded = src[first + axis] + pads[2 * axis] + pads[2 * axis + 1]
        slack = padded - dilation * (weights[first + axis] - 1) - 1
        if params["rounding"] == "ceil" and stride > 0 and slack > 0:
            pads[2 * axis + 1] += -slack % stride
    return pads


def groups_of(case: Case) -> int:
    return _channels(case, "src") if case.op == DEPTHWISE else case.params["groups"]


def _channels(case: Case, name: str) -> int:
    return dims(case.tensors[name], 4)[3 if case.tensors["src"].layout == "NHWC" else 1]


def _has_plain_types(case: Case, well_formed: bool) -> bool:
    """One float type, or 8 bits from end to end. A mixture of floats is tried only to be refused."""
    lead, types = SPECS[case.op].lead(case), {spec.dtype for spec in case.tensors.values()}
    if lead.is_quantized:
        return case.tensors["dst"].dtype == lead.dtype and "BF16" not in types
    return types <= ({lead.dtype} if well_formed else set(FLOATS))


def _fits(result: np.ndarray, case: Case) -> bool:
    dst = case.tensors["dst"]
    rank = max(result.ndim, len(dst.shape))
    return result.dtype == STORAGE[dst.dtype] and (1,) * (rank - result.ndim) + result.shape == dims(
        dst, rank
    )


def _broadcasts(case: Case) -> bool:
    rank = max(len(case.tensors[name].shape) for name in ("biases", "dst"))
    pairs = zip(dims(case.tensors["biases"], rank), dims(case.tensors["dst"], rank), strict=True)
    return all(bias in (1, length) for bias, length in pairs)
