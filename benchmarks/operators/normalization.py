"""Softmax and the normalisations."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks.operators import Contest, uniform
from benchmarks.operators.pooling import LAYOUTS, image_contest


def _statistics(channels: int) -> list[np.ndarray]:
    """Mean, var, beta and gamma."""
    return [uniform(channels, low=0.5, seed=seed) for seed in range(4)]


def _batch_norm(src: torch.Tensor, *statistics: torch.Tensor) -> torch.Tensor:
    mean, var, beta, gamma = statistics
    return functional.batch_norm(src, mean, var, gamma, beta, eps=0.001)


def _fusion(filters: int) -> Contest:
    weights, statistics = uniform(filters, filters, 3, 3), _statistics(filters)
    (mean, var, beta, gamma), out = statistics, np.empty_like(weights)

    def fuse() -> np.ndarray:
        factors = gamma / np.sqrt(var + 0.001)
        np.subtract(beta, mean * factors)
        return np.multiply(weights, factors[:, None, None, None], out=out)

    return Contest("FuseBatchNormalization", [weights, *statistics], {"numpy": fuse})


def contests(large: bool) -> Iterator[Contest]:
    matrix, shape = (uniform(1000, 1000), (4, 64, 56, 56)) if large else (uniform(4, 32), (1, 8, 8, 8))
    rows = torch.from_numpy(matrix)
    out = torch.empty_like(rows)
    for axis, variant in ((1, "along rows"), (0, "across rows")):
        for op, peer in (
            ("SoftmaxLayer", torch.softmax),
            ("LogSoftmaxLayer", torch.log_softmax),
            ("L2NormalizeLayer", functional.normalize),
        ):
            yield Contest(
                op, [matrix], {"torch": partial(peer, rows, dim=axis, out=out)}, {"axis": axis}, variant
            )
    layer_norm = partial(functional.layer_norm, rows, rows.shape[1:], eps=1e-8)
    yield Contest("MeanStdDevNormalizationLayer", [matrix], {"torch": layer_norm})
    for layout in LAYOUTS:
        yield image_contest("BatchNormalizationLayer", layout, shape, _batch_norm, "", *_statistics(shape[1]))
        yield image_contest(
            "InstanceNormalizationLayer", layout, shape, functional.instance_norm, "", epsilon=1e-5
        )
        local = partial(functional.local_response_norm, size=5, alpha=0.5, beta=0.75)
        yield image_contest("NormalizationLayer", layout, shape, local, "", alpha=0.5, beta=0.75)
    yield _fusion(384 if large else 8)
