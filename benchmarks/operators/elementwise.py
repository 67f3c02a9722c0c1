"""Element-wise operators. Peers write into arrays that are made beforehand, where they can."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from acl_ops import ActivationInfo, HostTensor, QuantizationInfo
from benchmarks.operators import Contest, uniform

Peers = dict[str, Callable[[], Any]]
SCALE, OFFSET = 1 / 128, 120

UNARY = {
    "RsqrtLayer": (None, torch.rsqrt),
    "ExpLayer": (np.exp, torch.exp),
    "LogLayer": (np.log, torch.log),
    "SinLayer": (np.sin, torch.sin),
    "NegLayer": (np.negative, torch.neg),
    "AbsLayer": (np.abs, torch.abs),
    "RoundLayer": (np.rint, torch.round),
    "Floor": (np.floor, torch.floor),
}
BINARY = {
    "ArithmeticAddition": (np.add, torch.add),
    "ArithmeticSubtraction": (np.subtract, torch.sub),
    "PixelWiseMultiplication": (np.multiply, torch.mul),
    "ElementwiseDivision": (np.divide, torch.div),
    "ElementwiseMax": (np.maximum, torch.maximum),
    "ElementwiseMin": (np.minimum, torch.minimum),
    "ElementwisePower": (np.power, torch.pow),
    "ElementwiseSquaredDiff": (lambda a, b, out: np.square(np.subtract(a, b, out), out), None),
    "AbsoluteDifference": (lambda a, b, out: np.abs(np.subtract(a, b, out), out), None),
}
OF_BYTES = {
    "BitwiseAnd": (np.bitwise_and, torch.bitwise_and),
    "BitwiseOr": (np.bitwise_or, torch.bitwise_or),
    "BitwiseXor": (np.bitwise_xor, torch.bitwise_xor),
    "BitwiseNot": (np.invert, torch.bitwise_not),
    "LogicalAnd": (np.logical_and, torch.logical_and),
    "LogicalOr": (np.logical_or, torch.logical_or),
    "LogicalNot": (np.logical_not, torch.logical_not),
}


def _peers(functions: tuple[Any, Any], *arrays: np.ndarray, dtype: Any = np.float32) -> Peers:
    (in_numpy, in_torch), out = functions, np.empty(arrays[0].shape, dtype)
    *tensors, torch_out = map(torch.from_numpy, (*arrays, out))
    peers: Peers = {"numpy": lambda: in_numpy(*arrays, out=out)} if in_numpy else {}
    return peers | ({"torch": lambda: in_torch(*tensors, out=torch_out)} if in_torch else {})


def _assign(value: Any, out: np.ndarray) -> np.ndarray:
    out[...] = value
    return out


def contests(large: bool) -> Iterator[Contest]:
    shape = (2, 64, 112, 112) if large else (1, 8, 8, 16)
    a, b = (uniform(*shape, low=0.1, high=4, seed=seed) for seed in (0, 1))
    signed, row, channels = a - 2, uniform(shape[-1]), uniform(shape[1], low=0.5)
    p, q = ((x * 60).astype(np.uint8) * (x > 2) for x in (a, b))
    for op, functions in UNARY.items():
        yield Contest(op, [a], _peers(functions, a))
    for op, functions in BINARY.items():
        yield Contest(op, [a, b], _peers(functions, a, b))
    for op, functions in OF_BYTES.items():
        operands, dtype = [p] if op.endswith("Not") else [p, q], bool if "Logical" in op else np.uint8
        yield Contest(op, operands, _peers(functions, *operands, dtype=dtype))

    add, assign = BINARY["ArithmeticAddition"], (_assign, lambda x, out: out.copy_(x))
    yield Contest("ArithmeticAddition", [a, row], _peers(add, a, row), variant="broadcast")
    yield Contest("ArithmeticAddition", [p, q], _peers(add, p, q, dtype="u1"), {"policy": "wrap"}, "U8")
    yield Contest("Copy", [a], _peers(assign, a))
    yield Contest("Cast", [a], _peers(assign, a, dtype="f2"), {"dtype": "F16"}, "F32 to F16")
    yield Contest("Cast", [a], _peers(assign, a, dtype="i4"), {"dtype": "S32"}, "F32 to S32")
    yield Contest("Cast", [p], _peers(assign, p), {"dtype": "F32"}, "U8 to F32")
    yield Contest("DepthConvertLayer", [p], _peers(assign, p, dtype="i2"), {"dtype": "S16"})
    for name, functions in {
        "relu": (None, lambda x, out: torch.clamp_min(x, 0, out=out)),
        "logistic": (None, torch.sigmoid),
        "tanh": (np.tanh, torch.tanh),
        "gelu": (None, torch._C._nn.gelu),
    }.items():
        yield Contest(
            "ActivationLayer", [signed], _peers(functions, signed), {"activation": ActivationInfo(name)}, name
        )

    def greater(x: np.ndarray, y: np.ndarray, out: np.ndarray) -> np.ndarray:
        return np.negative(np.greater(x, y, out.view(bool)).view(np.uint8), out)

    yield Contest("Comparison", [a, b], _peers((greater, None), a, b, dtype="u1"), {"operation": "greater"})
    yield Contest(
        "Select", [p, a, b], _peers((None, lambda x, y, c, out: torch.where(c, x, y, out=out)), a, b, p > 0)
    )
    planes = channels.reshape(-1, 1, 1)
    yield Contest(
        "PReluLayer", [signed, planes], _peers((None, lambda x, w, out: torch.prelu(x, w)), signed, channels)
    )

    def add_mul_add(x: Any, y: Any, row: Any, total: Any, out: Any) -> Any:
        return torch.addcmul(row, torch.add(x, y, out=total), row, out=out)

    yield Contest("AddMulAdd", [a, b, row, row], _peers((None, add_mul_add), a, b, row, np.empty_like(a)))
    normalise = (
        lambda x, c, out: np.divide(np.subtract(x, c, out), c, out),
        lambda x, c, out: torch.sub(x, c, out=out).div_(c),
    )
    yield Contest("NormalizePlanarYUVLayer", [a, channels, channels], _peers(normalise, a, planes))
    mask = (b > 2).astype(np.float32)
    backward = (None, lambda x, m, out: torch.mul(x, m, out=out).mul_(2))
    yield Contest("DropoutLayer", [a, mask], _peers(backward, a, mask), variant="backward")
    fill = (lambda x, out: _assign(3, out), lambda x, out: out.fill_(3))
    yield Contest("Fill", [], _peers(fill, a), {"value": 3.0, "shape": shape})
    count = (None, lambda x, out: torch.arange(len(x), out=out))
    yield Contest("Range", [], _peers(count, a.ravel()), {"end": a.size})
    yield from _quantization(signed / 2)


def _quantization(reals: np.ndarray) -> Iterator[Contest]:
    def quantize() -> torch.Tensor:
        return torch.quantize_per_tensor(tensor, SCALE, OFFSET, torch.quint8)

    warnings.filterwarnings("ignore", ".*quantize")  # PyTorch's quantized tensors are deprecated
    tensor = torch.from_numpy(reals)
    stored = quantize()
    ours = HostTensor(
        stored.int_repr().numpy(), dtype="QASYMM8", quantization=QuantizationInfo(SCALE, OFFSET)
    )
    yield Contest("DequantizationLayer", [ours], {"torch": stored.dequantize})
    as_bytes = torch.empty(0, dtype=torch.uint8)
    yield Contest(
        "QuantizationLayer", [reals, ours], {"torch": lambda: as_bytes.set_(quantize().untyped_storage())}
    )
