"""Operators that put a border around a tensor."""

import operator
from dataclasses import dataclass

from acl_ops.borders import MIRRORS, pad
from acl_ops.movement import Movement, shaped
from acl_ops.plan import Plan
from acl_ops.rules import require
from acl_ops.tensor_info import Shape, TensorInfo, with_rank
from acl_ops.view import View


@dataclass(frozen=True)
class PadLayer(Movement):
    """Adds (before, after) elements to each of the last axes: a constant, a mirror image or the edge."""

    padding: tuple[Shape, ...] = ()
    constant_value: float = 0.0
    mode: str = "constant"

    def __post_init__(self) -> None:
        object.__setattr__(self, "padding", tuple(tuple(map(operator.index, pair)) for pair in self.padding))
        object.__setattr__(self, "constant_value", float(self.constant_value))

    def infer(self, src: TensorInfo) -> TensorInfo:
        require(
            self.mode in ("constant", *MIRRORS), f"mode: {self.mode!r} is not constant, {', '.join(MIRRORS)}"
        )
        widths = self._widths(src.shape)
        axes = list(zip(with_rank(src.shape, len(widths)), widths, strict=True))
        skip, step = MIRRORS.get(self.mode, (0, 0))
        for extent, pair in axes:
            require(len(pair) == 2 and min(pair) >= 0, f"padding: {pair} is not two widths")
            require(
                max(pair) * step <= extent - skip, f"padding: {pair} is too wide to mirror {extent} elements"
            )
        return shaped(src, *[extent + sum(pair) for extent, pair in axes])

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        rank = len(widths := self._widths(src.shape))
        pad(plan, src.with_rank(rank), dst.with_rank(rank), widths, self.mode, self.constant_value)

    def _widths(self, shape: Shape) -> tuple[Shape, ...]:
        return ((0, 0),) * (len(shape) - len(self.padding)) + self.padding


@dataclass(frozen=True)
class FillBorder(Movement):
    """dst is src inside a border around its last two axes."""

    border_width: int = 1
    border_mode: str = "constant"
    constant_border_value: float = 0.0

    def infer(self, src: TensorInfo) -> TensorInfo:
        require(self.border_width >= 0, f"border_width: {self.border_width} is negative")
        modes = ("constant", "replicate")
        require(self.border_mode in modes, f"border_mode: {self.border_mode!r} is not {' or '.join(modes)}")
        return self._padding().infer(src)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        self._padding().compose(plan, src, dst)

    def _padding(self) -> PadLayer:
        return PadLayer(((self.border_width,) * 2,) * 2, self.constant_border_value, self.border_mode)


@dataclass(frozen=True)
class TensorShift(Movement):
    """Moves each row `shift` elements to the right, with zeros coming in."""

    shift: int = 1

    def infer(self, src: TensorInfo) -> TensorInfo:
        columns = with_rank(src.shape, 1)[0]
        require(0 <= self.shift < columns, f"shift: {self.shift} is not from 0 to {columns - 1}")
        return shaped(src, *src.shape)

    def compose(self, plan: Plan, src: View, dst: View) -> None:
        src = src.with_rank(rank := max(1, len(src.shape)))
        PadLayer(((self.shift, 0),)).compose(plan, src.sliced(rank - 1, 0, src.shape[-1] - self.shift), dst)
