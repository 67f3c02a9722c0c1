"""What an operator composes: its workspace, and the kernels of its prepare and run stages."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from acl_ops.activation import IDENTITY, ActivationInfo
from acl_ops.device import Device
from acl_ops.kernels import Bound, Contraction, Gather, Indirection, Kernel, Window
from acl_ops.memory import Lifetime, MemoryInfo
from acl_ops.tensor_info import DataType, Shape, ceil_div, dense_strides
from acl_ops.view import View

POINTWISE = Window()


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
    def preparing(self) -> Iterator[None]:
        """Kernels added inside run once, before the first run."""
        outer, self._stage = self._stage, self.prepare
        yield
        self._stage = outer

    def scratch(
        self, name: str, shape: Shape, dtype: DataType = DataType.F32, lifetime: Lifetime = Lifetime.TEMPORARY
    ) -> View:
        slot = f"{name}.{len(self.workspace)}"
        self.workspace.append(MemoryInfo(slot, lifetime, math.prod(shape) * dtype.size))
        return View(slot, dtype, shape, dense_strides(shape))

    def pack(self, matrix: View, constant: bool = True) -> View:
        """Lay out (groups, one to three axes of depth, columns) as the second operand of a contraction."""
        groups, *depth, columns = matrix.shape
        width = self.device.panel_width(columns)
        panels = ceil_div(columns, width)
        lifetime = Lifetime.PERSISTENT if constant else Lifetime.TEMPORARY
        packed = self.scratch("packed", (groups, panels, math.prod(depth), width), lifetime=lifetime)
        group_stride, *strides = matrix.strides
        src = matrix.restrided((groups, panels, *depth, width), (group_stride, width * strides[-1], *strides))
        within_columns = Bound(0, (0, width, *[0] * len(depth), 1), columns)
        (self.prepare if constant else self.run).append(
            Gather(src, packed.split(2, *depth), (within_columns,))
        )
        return packed

    def contract(
        self,
        a: View,
        packed: View,
        c: View | None,
        dst: View,
        window: Window = POINTWISE,
        alpha: float = 1.0,
        beta: float = 1.0,
        activation: ActivationInfo = IDENTITY,
        indirect: bool = False,
    ) -> None:
        """Add a `Contraction`, with whatever its operands and this device need first."""
        a, dst = a.with_rank(5), dst.with_rank(5)
        if a.dtype != DataType.F32 or min(a.strides) < 0 or (a.strides[4] != 1 and a.shape[4] > 1):
            given, a = a, self.scratch("widened", a.shape)
            self.add(Gather(given, a))
        table = self._indirection(a, dst, window) if indirect else None
        split = packed.shape[2] > self.device.limits.terms_per_launch
        partial = self.scratch("partial", dst.shape) if split else None
        c = c and c.broadcast(dst.shape)
        self.add(
            Contraction(a, packed, c, dst, window, float(alpha), float(beta), activation, table, partial)
        )

    def _indirection(self, a: View, dst: View, window: Window) -> View:
        rows = self.device.tile_rows
        shape = (ceil_div(math.prod(dst.shape[1:4]), rows), window.height * window.width, rows)
        table = self.scratch("indirection", shape, DataType.S32, Lifetime.PERSISTENT)
        self.prepare.append(Indirection(table, a.shape[1:4], a.strides[1:4], dst.shape[1:4], window))
        return table
