"""Convolution in groups so small that a vector holds several, where a tile would leave most lanes idle."""

import math
from typing import Any

from acl_ops.activation import Clamp
from acl_ops.device import WORK_PER_ELEMENT, Device
from acl_ops.fixed_point import OutputStage
from acl_ops.formula import Array, Index, Value, Variable, loop, specialised, when, within
from acl_ops.formula.value import apply
from acl_ops.operators.direct_convolution import Depthwise, finisher, tap_of
from acl_ops.plan import Plan
from acl_ops.tensor_info import DataLayout, ceil_div, round_up
from acl_ops.view import View

DEPTHS = (2, 4, 8)
PIXELS_AT_ONCE = 4


class Bundled(Depthwise, abstract=True):
    """The method, for groups with as many filters as channels."""

    backends = ("cpu",)
    layouts = (DataLayout.NHWC,)

    def declined(self, weights: View) -> str | None:
        fits = weights.shape[3] in DEPTHS and weights.shape[0] == self.info.groups * weights.shape[3]
        return None if fits else "weights: a group needs 2, 4 or 8 channels, and as many filters"

    def cost(self, device: Device, src: View, weights: View, dst: View) -> float:
        outputs = math.prod(dst.shape[:3]) * round_up(dst.shape[3], device.lanes)
        fits = weights.shape[3] < device.lanes and self.info.groups > 1
        return outputs * (1.5 * math.prod(weights.shape[1:]) + WORK_PER_ELEMENT) if fits else math.inf

    def launch(self, plan: Plan, operands: tuple[Any, ...], window: Any, src: View) -> None:
        batch, height, width, filters = operands[2].shape
        shape, depth = (batch, height, ceil_div(width, PIXELS_AT_ONCE), filters), filters // self.info.groups
        plan.method = f"Bundled {depth}"
        plan.launch(
            bundled, shape, *operands, window, rounds=depth * window.height * window.width, depth=depth
        )


@specialised(vectors=2)
def bundled(
    at: Index,
    src: Array,
    packed: Array,
    dst: Array,
    offset: Value | None,
    finish: Clamp | OutputStage,
    window: Any,
    *,
    depth: int,
) -> None:
    """A lane loads one channel, and takes the rest of its group's from its neighbours."""
    n, y, block, o = at
    xs = [block * PIXELS_AT_ONCE + i for i in range(PIXELS_AT_ONCE)]
    sums = [Variable(0.0 if offset is None else 0) for _ in xs]
    for ky in loop(window.height):
        for kx in loop(window.width):
            weights = [packed[ky, kx * depth + channel, o] for channel in range(depth)]
            for x, total in zip(xs, sums, strict=True):
                row, column = tap_of(y, x, ky, kx, window)
                with when(within(row, src.shape[1]) & within(column, src.shape[2])):
                    own = src[n, row, column, o] if offset is None else src[n, row, column, o] - offset
                    terms = (apply(f"spread {c} {depth}", own.kind, own) * w for c, w in enumerate(weights))
                    total.set(sum(terms, total.now()))
    finished = finisher(packed, o, finish)
    for x, total in zip(xs, sums, strict=True):
        with when(x < dst.shape[2]):
            dst[n, y, x, o] = finished(total.now())
