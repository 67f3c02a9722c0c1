"""Deconvolution, Conv3D and the Fourier operators."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from acl_ops import Conv2dInfo, DataLayout, HostTensor, PadStrideInfo
from benchmarks.operators import Contest, uniform

METHODS = (
    "DeconvolutionLayer",
    "TransposedConvolution",
    "GEMMDeconvolutionLayer",
    "DirectDeconvolutionLayer",
)


def contests(large: bool) -> Iterator[Contest]:
    side, channels = (64, 64) if large else (8, 8)
    yield from _deconvolutions(side, channels)
    yield _upsampling(side, channels)
    yield _fft_convolution(side, channels // 2)
    yield _conv3d(side // 2, channels // 2)
    yield from _transforms(*((256, 1024) if large else (8, 32)))


def _nhwc(*arrays: np.ndarray) -> list[HostTensor]:
    return [HostTensor(array, DataLayout.NHWC) for array in arrays]


def _deconvolutions(side: int, channels: int) -> Iterator[Contest]:
    src, weights = uniform(1, side, side, channels), uniform(channels, 4, 4, channels)
    x = torch.from_numpy(src).permute(0, 3, 1, 2)
    w = torch.from_numpy(weights).permute(3, 0, 1, 2).contiguous(memory_format=torch.channels_last)
    peers = {"torch": lambda: functional.conv_transpose2d(x, w, stride=2, padding=1).permute(0, 2, 3, 1)}
    for op in METHODS:
        yield Contest(op, _nhwc(src, weights), peers, {"stride": (2, 2), "pad": (1, 1, 1, 1)}, "4x4 stride 2")


def _upsampling(side: int, channels: int) -> Contest:
    src, out = (
        uniform(1, side, side, channels),
        np.empty((1, 2 * side - 1, 2 * side - 1, channels), np.float32),
    )

    def spread() -> np.ndarray:
        out.fill(0)
        out[:, ::2, ::2] = src
        return out

    return Contest("DeconvolutionLayerUpsample", _nhwc(src), {"numpy": spread}, {"stride": (2, 2)})


def _fft_convolution(side: int, channels: int) -> Contest:
    src, weights = uniform(1, side, side, channels), uniform(channels, 9, 9, channels)
    x, w = (torch.from_numpy(array).permute(0, 3, 1, 2) for array in (src, weights))
    peers = {"torch": lambda: functional.conv2d(x, w, padding=4).permute(0, 2, 3, 1)}
    return Contest(
        "FFTConvolutionLayer",
        _nhwc(src, weights),
        peers,
        {"info": Conv2dInfo(PadStrideInfo(pad=(4, 4, 4, 4)))},
        "9x9",
    )


def _conv3d(side: int, channels: int) -> Contest:
    src, weights = uniform(1, side // 2, side, side, channels), uniform(3, 3, 3, channels, channels)
    x = torch.from_numpy(src).permute(0, 4, 1, 2, 3)
    w = torch.from_numpy(weights).permute(4, 3, 0, 1, 2).contiguous(memory_format=torch.channels_last_3d)
    peers = {"torch": lambda: functional.conv3d(x, w, padding=1).permute(0, 2, 3, 4, 1)}
    return Contest("Conv3D", (src, weights), peers, {"pad": (1,) * 6}, "3x3x3")


def _transforms(rows: int, columns: int) -> Iterator[Contest]:
    src = uniform(rows, columns, 2)
    points = src.view(np.complex64)[..., 0]
    out, x = np.empty_like(points), torch.from_numpy(points)
    for op, axes in (("FFT1D", (1,)), ("FFT2D", (0, 1))):
        by_numpy, by_torch = (
            partial(np.fft.fftn, points, axes=axes, out=out),
            partial(torch.fft.fftn, x, dim=axes),
        )
        peers = {
            "numpy": lambda fft=by_numpy: fft().view(np.float32),
            "torch": lambda fft=by_torch: torch.view_as_real(fft()),
        }
        yield Contest(op, (src,), peers)
