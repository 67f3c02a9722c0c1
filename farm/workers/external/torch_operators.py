"""The operators in PyTorch. Reproducers quote these functions, so they use nothing but torch."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def activate(x: Tensor, function: str = "identity", a: float = 0, b: float = 0) -> Tensor:
    wide = x.float()  # for those of several steps, which would each round to F16
    return {
        "identity": lambda: x,
        "relu": lambda: F.relu(x),
        "bounded_relu": lambda: x.clamp(0, a),
        "lu_bounded_relu": lambda: x.clamp(b, a),
        "leaky_relu": lambda: F.leaky_relu(x, a),
        "abs": lambda: x.abs(),
        "linear": lambda: a * wide + b,
        "square": lambda: x.square(),
        "sqrt": lambda: x.sqrt(),
        "hard_swish": lambda: F.hardswish(x),
        "tanh": lambda: a * torch.tanh(b * wide),
        "logistic": lambda: torch.sigmoid(x),
        "elu": lambda: F.elu(x, a),
        "swish": lambda: F.silu(x) if a == 1 else wide * torch.sigmoid(a * wide),
        "soft_relu": lambda: F.softplus(x),
        "gelu": lambda: F.gelu(x),
    }[function]().to(x.dtype)


def convolution(
    src: Tensor,
    weights: Tensor,
    biases: Tensor | None = None,
    *,
    nhwc: bool,
    stride: Sequence[int],
    pad: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    depthwise: bool,
) -> Tensor:
    if nhwc:  # the same memory, which PyTorch calls channels-last
        src, weights = src.movedim(-1, -3), weights.movedim(-1, -3)
    if depthwise:  # its filters lie along the channels
        weights = weights.transpose(-4, -3)
    top, bottom, left, right = pad
    y, x = min(top, bottom), min(left, right)
    if top != bottom or left != right:  # conv2d pads both sides alike
        src = F.pad(src, (left - x, right - x, top - y, bottom - y))
    result = F.conv2d(src, weights, biases, stride, (y, x), dilation, groups)
    return result.movedim(-3, -1) if nhwc else result


def fully_connected(src: Tensor, weights: Tensor, biases: Tensor | None = None) -> Tensor:
    return F.linear(src, weights, biases)


def gemm(a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float) -> Tensor:
    if c is None:
        return torch.addmm(a.new_zeros(()), a, b, alpha=alpha, beta=0)
    return torch.addmm(c, a, b, alpha=alpha, beta=beta)


def rnn(
    src: Tensor, weights: Tensor, recurrent_weights: Tensor, biases: Tensor, hidden_state: Tensor
) -> Tensor:
    return torch.addmm(F.linear(src, weights, biases), hidden_state, recurrent_weights)


def add(src0: Tensor, src1: Tensor) -> Tensor:
    return src0 + src1


def copy(src: Tensor) -> Tensor:
    return src.clone()
