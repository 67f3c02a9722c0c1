"""What the farm asks of anything that implements operators."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from acl_ops.status import Status
from property_tests.case import Case


class Target(Protocol):
    """These two methods are enough. A target may also have:

    - `identity() -> dict[str, str]`: facts for the report; `driver` is the version that drift is blamed on.
    - `method(case) -> str`: the algorithm that it picks for an accepted case.
    - `precision(case) -> Precision`: the arithmetic that it promises for an accepted case.
    - `variants(case) -> Iterable[str]`: the tuned code that an accepted case runs. With a list of all in
      `identity()["variants"]`, parted by semicolons, the report shows which never ran.
    - `support_column: str`: the column of the `acl_ops` support table that it must honour.
    """

    def validate(self, case: Case) -> Status:
        """Judge the case from its metadata alone."""

    def configure(self, case: Case, tensors: Mapping[str, np.ndarray]) -> Callable[[], None]:
        """Bind the tensors, which are not filled yet, or raise if `validate` refuses the case.

        The callable reads the inputs as they are when it is called and writes the outputs in place.
        It may keep the weights and biases of its first call.
        """


class StrayWriteError(Exception):
    """Raised by a run that finds damage to guards which only the target can see, as around a workspace."""
