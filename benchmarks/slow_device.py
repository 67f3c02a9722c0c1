"""The simulated device of scale.py, apart from it so that its sandboxes import nothing else."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from property_tests import Case, Status


class SlowDevice:
    """Spends a fixed time on each case, and no CPU. It computes nothing, so it declines them all."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def validate(self, case: Case) -> Status:
        return Status.unsupported("simulated")

    def configure(self, case: Case, tensors: Mapping[str, np.ndarray]) -> Callable[[], None]:
        time.sleep(self._seconds)  # the check of a declined case comes here exactly once
        raise NotImplementedError
