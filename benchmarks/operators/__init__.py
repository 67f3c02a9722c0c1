"""Each operator on the CPU beside numpy and PyTorch. Every module here has `contests(large)`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Contest:
    op: str
    tensors: Sequence[Any]  # as `configure` takes them
    peers: dict[str, Callable[[], Any]]  # each gives our first output, in any layout that has its shape
    params: dict[str, Any] = field(default_factory=dict)
    variant: str = ""
    tolerance: float = 1e-4  # of the check that all compute the same, relative to the largest output


def uniform(*shape: int, low: float = -1.0, high: float = 1.0, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)
