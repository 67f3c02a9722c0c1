"""Data movement. Where a peer would return a view, it copies that into memory that is already there."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from acl_ops import DataLayout, HostTensor
from benchmarks.operators import Contest, uniform

Peers = dict[str, Callable[[], Any]]


def _copying(view: np.ndarray) -> Peers:
    out = np.empty(view.shape, view.dtype)
    peers: Peers = {"numpy": lambda: (np.copyto(out, view), out)[1]}
    if min(view.strides) > 0:
        source, target = torch.from_numpy(view), torch.from_numpy(out)
        peers["torch"] = lambda: target.copy_(source)
    return peers


def _into(shape: tuple[int, ...], by_numpy: Any, by_torch: Any) -> Peers:
    out = np.empty(shape, np.float32)
    target = torch.from_numpy(out)
    return {"numpy": lambda: by_numpy(out), "torch": lambda: by_torch(target)}


def _parting(views: list[np.ndarray]) -> Peers:
    parts = [_copying(view) for view in views]
    return {name: (lambda name=name: [part[name]() for part in parts][0]) for name in parts[0]}  # type: ignore[misc]  # noqa: RUF015


def _shapes(x: np.ndarray, matrix: np.ndarray) -> Iterator[Contest]:
    (n, c, h, w), (rows, columns) = x.shape, matrix.shape
    yield Contest("ReshapeLayer", [x], _copying(x), {"shape": (c, n * h * w)})
    yield Contest("FlattenLayer", [x], _copying(x))
    for name, a in (("F32", matrix), ("U8", (matrix * 100 + 100).astype(np.uint8))):
        yield Contest("Transpose", [a], _copying(a.T), variant=name)
    for name, a, order in (
        ("to NHWC", x, (0, 2, 3, 1)),
        ("to NCHW", uniform(n, h, w, c), (0, 3, 1, 2)),
        ("RGB to NHWC", uniform(n, 3, 4 * h, 4 * w), (0, 2, 3, 1)),
        ("RGB to NCHW", uniform(n, 4 * h, 4 * w, 3), (0, 3, 1, 2)),
    ):
        yield Contest("Permute", [a], _copying(a.transpose(order)), {"permutation": order}, name)
    t = torch.from_numpy(x)
    yield Contest("Reverse", [x], _copying(x[..., ::-1]) | {"torch": lambda: t.flip(3)}, {"axes": (3,)})
    yield Contest("Slice", [x], _copying(x[:, 1:, 1:, 1:]), {"starts": (0, 1, 1, 1)})
    yield Contest("StridedSlice", [x], _copying(x[..., ::2, ::2]), {"strides": (1, 1, 2, 2)})
    repeated = np.broadcast_to(x[:, :, None, :, None], (n, c, 2, h, 2, w))
    yield Contest("Tile", [x], _copying(repeated) | {"torch": lambda: t.tile(2, 2)}, {"multiples": (2, 2)})
    fours = _copying(matrix.reshape(-1, 4, columns).swapaxes(1, 2))
    yield Contest("GEMMInterleave4x4", [matrix], fours)
    yield Contest("ReorderLayer", [matrix], fours)
    yield Contest("GEMMTranspose1xW", [matrix], _copying(matrix.reshape(rows, -1, 4).swapaxes(0, 1)))


def _blocks(x: np.ndarray) -> Iterator[Contest]:
    (n, c, h, w), y = x.shape, np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    to_depth = x.reshape(n, c, h // 2, 2, w // 2, 2).transpose(0, 3, 5, 1, 2, 4)
    planar = {
        "DepthToSpaceLayer": x.reshape(n, 2, 2, c // 4, h, w).transpose(0, 3, 4, 1, 5, 2),
        "SpaceToDepthLayer": to_depth,
        "ReorgLayer": to_depth,
        "BatchToSpaceLayer": x.reshape(2, 2, n // 4, c, h, w).transpose(2, 3, 4, 0, 5, 1),
        "SpaceToBatchLayer": to_depth.transpose(1, 2, 0, 3, 4, 5),
        "ChannelShuffleLayer": x.reshape(n, 2, c // 2, h, w).swapaxes(1, 2),
    }
    interleaved = {
        "DepthToSpaceLayer": y.reshape(n, h, w, 2, 2, c // 4).swapaxes(2, 3),
        "SpaceToBatchLayer": y.reshape(n, h // 2, 2, w // 2, 2, c).transpose(2, 4, 0, 1, 3, 5),
        "ChannelShuffleLayer": y.reshape(n, h, w, 2, c // 2).swapaxes(3, 4),
    }
    for src, layout, views in ((x, DataLayout.NCHW, planar), (y, DataLayout.NHWC, interleaved)):
        for op, view in views.items():
            yield Contest(op, [HostTensor(src, layout)], _copying(view), variant=layout)


def _lists(x: np.ndarray) -> Iterator[Contest]:
    (n, c, h, w), parts = x.shape, [x, -x]
    tensors = [torch.from_numpy(part) for part in parts]
    yield Contest(
        "ConcatenateLayer",
        [parts],
        _into(
            (n, 2 * c, h, w), lambda o: np.concatenate(parts, 1, o), lambda o: torch.cat(tensors, 1, out=o)
        ),
        {"axis": 1},
    )
    peers = _into((2, *x.shape), lambda o: np.stack(parts, 0, o), lambda o: torch.stack(tensors, out=o))
    yield Contest("StackLayer", [parts], peers)
    yield Contest("Split", [x], _parting(np.split(x, 2, 1)), {"axis": 1, "sizes": (c // 2, c // 2)})
    yield Contest("Unstack", [x], _parting(list(x)))


def _borders(x: np.ndarray) -> Iterator[Contest]:
    t = torch.from_numpy(x)

    def padding(numpy_mode: Any, torch_mode: str) -> Peers:
        return {
            "numpy": lambda: np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], numpy_mode),
            "torch": lambda: functional.pad(t, (1, 1, 1, 1), torch_mode),
        }

    for mode in ("constant", "reflect"):
        yield Contest("PadLayer", [x], padding(mode, mode), {"padding": [(1, 1)] * 2, "mode": mode}, mode)
    yield Contest("FillBorder", [x], padding("edge", "replicate"), {"border_mode": "replicate"})
    out = np.empty_like(x)

    def shifted() -> np.ndarray:
        out[..., 1:], out[..., 0] = x[..., :-1], 0
        return out

    yield Contest("TensorShift", [x], {"numpy": shifted, "torch": lambda: functional.pad(t, (1, -1))})


def _indexing(matrix: np.ndarray) -> Iterator[Contest]:
    t, random = torch.from_numpy(matrix), np.random.default_rng(0)
    for axis, name in enumerate(("rows", "columns")):
        wide = random.integers(0, matrix.shape[axis], matrix.shape[axis])
        peers = _into(
            matrix.shape,
            lambda out, i=wide, axis=axis: np.take(matrix, i, axis, out, "clip"),
            lambda out, i=torch.from_numpy(wide), axis=axis: torch.index_select(t, axis, i, out=out),  # noqa: B008
        )
        yield Contest("Gather", [matrix, wide.astype(np.int32)], peers, {"axis": axis}, name)
    for name, src in (("rows", matrix), ("elements", matrix.ravel())):
        yield _scattering(name, src, random.integers(0, len(src), len(src) // 2))


def _scattering(variant: str, src: np.ndarray, indices: np.ndarray) -> Contest:
    updates = uniform(len(indices), *src.shape[1:], seed=1)
    t, i, u = map(torch.from_numpy, (src, indices, updates))

    def by_numpy(out: np.ndarray) -> np.ndarray:
        np.copyto(out, src)
        np.add.at(out, indices, updates)
        return out

    peers = _into(src.shape, by_numpy, lambda out: torch.index_add(t, 0, i, u, out=out))
    return Contest(
        "Scatter", [src, updates, indices.astype(np.int32)[:, None]], peers, {"function": "add"}, variant
    )


def contests(large: bool) -> Iterator[Contest]:
    x, matrix = (
        (uniform(4, 64, 56, 56), uniform(1000, 1024)) if large else (uniform(4, 8, 8, 8), uniform(32, 48))
    )
    for family in (_shapes(x, matrix), _blocks(x), _lists(x), _borders(x), _indexing(matrix)):
        yield from family
