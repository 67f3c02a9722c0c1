"""Pooling and resizing in both layouts."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from acl_ops import DataLayout, HostTensor
from benchmarks.operators import Contest, uniform

LAYOUTS = ("NCHW", "NHWC")


def image_contest(
    op: str,
    layout: str,
    shape: tuple[int, ...],
    peer: Callable[..., Any],
    variant: str,
    *more: Any,
    **params: Any,
) -> Contest:
    """`shape` has the channels second, as PyTorch sees them. Its memory is in our layout."""
    stored = tuple(range(len(shape))) if layout == "NCHW" else (0, *range(2, len(shape)), 1)
    src = uniform(*[shape[axis] for axis in stored])
    theirs = torch.from_numpy(src.transpose(np.argsort(stored)))
    run = partial(peer, theirs, *map(torch.from_numpy, more))
    peers = {"torch": run if layout == "NCHW" else lambda: run().permute(stored)}
    return Contest(
        op, [HostTensor(src, DataLayout(layout)), *more], peers, params, f"{variant} {layout}".strip()
    )


def _unpooling(shape: tuple[int, ...]) -> Contest:
    pooled, in_plane = functional.max_pool2d(torch.from_numpy(uniform(*shape)), 2, return_indices=True)
    planes = np.arange(shape[1]).reshape(-1, 1, 1) * shape[2] * shape[3]
    tensors = [pooled.numpy(), (in_plane.numpy() + planes).astype(np.uint32)]
    peers = {"torch": lambda: functional.max_unpool2d(pooled, in_plane, 2)}
    return Contest("MaxUnpoolingLayer", tensors, peers, {"stride": (2, 2)})


def contests(large: bool) -> Iterator[Contest]:
    shape, volume = ((2, 64, 112, 112), (2, 32, 16, 56, 56)) if large else ((1, 8, 8, 8), (1, 8, 4, 4, 4))
    for layout in LAYOUTS:
        for kind, pool, stride in (("max", functional.max_pool2d, 2), ("avg", functional.avg_pool2d, 1)):
            peer = partial(pool, kernel_size=3, stride=stride, padding=1)
            window = {"pool_size": (3, 3), "stride": (stride, stride), "pad": (1, 1, 1, 1)}
            yield image_contest("PoolingLayer", layout, shape, peer, kind, pool_type=kind, **window)
        peer = partial(functional.adaptive_avg_pool2d, output_size=1)
        yield image_contest("PoolingLayer", layout, shape, peer, "global", pool_type="avg", is_global=True)
        size = (2 * shape[2], 2 * shape[3])
        for method in ("nearest", "bilinear"):
            peer = partial(functional.interpolate, size=size, mode=method)
            yield image_contest("Scale", layout, shape, peer, method, size=size, interpolation=method)
    peer = partial(functional.max_pool3d, kernel_size=2)
    yield image_contest("Pooling3dLayer", "NDHWC", volume, peer, "max", stride=(2, 2, 2))
    yield _unpooling(shape)
