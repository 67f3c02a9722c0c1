"""What an operator composes: its workspace, and the kernels of its prepare and run stages."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import ArrayLike

from acl_ops.device import Device
from acl_ops.formula import Formula
from acl_ops.kernels import Constant, Kernel
from acl_ops.memory import Lifetime, MemoryInfo
from acl_ops.rules import unsupported
from acl_ops.tensor_info import MAX_RANK, DataType, Shape, dense_strides, round_up, with_rank
from acl_ops.view import View, in_memory_order, merge_axes

SHORT_ROW = 8
MAX_LAUNCHES = 2**14


class Plan:
    """Built from metadata alone, in a time that does not depend on the sizes."""

    def __init__(self, device: Device, method: str) -> None:
        self.device = device
        self.method = method
        self.workspace: list[MemoryInfo] = []
        self.prepare: list[Kernel] = []
        self.run: list[Kernel] = []
        self._stage = self.run

    def add(self, kernel: Kernel) -> None:
        self._stage.append(kernel)

    @contextmanager
    def preparing(self, only_once: bool = True) -> Iterator[None]:
        """Kernels added inside run once, before the first run."""
        outer = self._stage
        self._stage = self.prepare if only_once else outer
        yield
        self._stage = outer

    def scratch(
        self, name: str, shape: Shape, dtype: DataType = DataType.F32, lifetime: Lifetime | None = None
    ) -> View:
        """By default it is persistent if made while preparing, and else temporary."""
        if lifetime is None:
            lifetime = Lifetime.PERSISTENT if self._stage is self.prepare else Lifetime.TEMPORARY
        slot = f"{name}.{len(self.workspace)}"
        self.workspace.append(MemoryInfo(slot, lifetime, math.prod(shape) * dtype.size, dtype.size))
        return View(slot, dtype, shape, dense_strides(shape))

    def scratch_like(self, name: str, shape: Shape, model: View) -> View:
        return self.scratch(name, shape, model.dtype)._replace(quantization=model.quantization)

    def constant(self, name: str, shape: Shape, dtype: DataType, values: Callable[[], ArrayLike]) -> View:
        with self.preparing():
            view = self.scratch(name, shape, dtype)
            self.add(Constant(view, values))
        return view

    def launch(
        self,
        function: Callable[..., None],
        shape: Shape,
        *arguments: Any,
        rounds: int = 1,
        **constants: Hashable,
    ) -> None:
        """Add a `Formula`. The CPU runs the last axis of `shape` in vectors, so it should be adjacent."""
        if rounds > self.device.limits.rounds:
            unsupported(f"one output takes {rounds} steps, and the device allows {self.device.limits.rounds}")
        self.add(Formula(function, shape, arguments, tuple(constants.items()), rounds))

    def require_launches(self, count: int) -> None:
        """Call it before a loop that adds kernels, whose length depends on the sizes."""
        if count > MAX_LAUNCHES:
            unsupported(f"it would take {count} launches, and the limit is {MAX_LAUNCHES}")

    def map(self, function: Callable[..., None], *arguments: Any, **constants: Any) -> None:
        """Launch a formula that only takes views at its own index. They broadcast to the last of them."""
        places = [n for n, argument in enumerate(arguments) if type(argument) is View]
        last = arguments[places[-1]]
        strides = [arguments[n].broadcast(last.shape).strides for n in places]
        shape, *strides = self.merged(*in_memory_order(last, last.shape, *strides))
        merged = list(arguments)
        for n, steps in zip(places, strides, strict=True):
            merged[n] = merged[n].restrided(shape, steps)
        self.launch(function, shape, *merged, **constants)

    def merged(self, shape: Shape, *strides: Shape) -> list[Shape]:
        """The same walk with a last axis as long as can be, at one of the few ranks that are compiled."""
        walks = merge_axes(shape, *strides)
        if walks[0][-1] < SHORT_ROW and self.device.backend == "cpu":
            longest = walks[0].index(max(walks[0]))
            walks = [(*axes[:longest], *axes[longest + 1 :], axes[longest]) for axes in walks]
        rank = round_up(len(walks[0]), MAX_RANK)
        return [with_rank(walks[0], rank), *[with_rank(steps, rank, 0) for steps in walks[1:]]]
