"""Reductions along the last axis, across rows, and of one long row."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.operators import Contest, uniform

FUNCTIONS = {
    "sum": (np.sum, torch.sum),
    "mean_sum": (np.mean, torch.mean),
    "prod": (np.prod, torch.prod),
    "max": (np.max, torch.amax),
    "arg_idx_max": (np.argmax, torch.argmax),
}


def _contest(op: str, operation: str, src: np.ndarray, axis: int | tuple[int, ...], variant: str) -> Contest:
    of_numpy, of_torch = FUNCTIONS[operation]
    out = of_numpy(src, axis, keepdims=True)
    peers = {
        "numpy": partial(of_numpy, src, axis, keepdims=True, out=out),
        "torch": partial(of_torch, torch.from_numpy(src), axis, keepdim=True, out=torch.tensor(out)),
    }
    params = {"axes": axis} if op == "ReduceMean" else {"axis": axis, "operation": operation}
    return Contest(op, [src], peers, params, f"{operation} {variant}", tolerance=1e-3)


def contests(large: bool) -> Iterator[Contest]:
    shape = (1000, 2000) if large else (8, 32)
    matrix, factors = uniform(*shape), uniform(*shape, low=0.99, high=1.01)
    for axis, variant in ((1, "along rows"), (0, "across rows")):
        for operation in ("sum", "max", "prod"):
            src = factors if operation == "prod" else matrix
            yield _contest("ReductionOperation", operation, src, axis, variant)
        yield _contest("ArgMinMaxLayer", "arg_idx_max", matrix, axis, variant)
    yield _contest("ReductionOperation", "sum", matrix.ravel(), 0, "of one row")
    image = uniform(*((4, 56, 56, 128) if large else (1, 4, 4, 16)))
    yield _contest("ReduceMean", "mean_sum", image, (1, 2), "of planes")
