"""Functions of one number."""

import math
import operator
from dataclasses import dataclass

from acl_ops.elementary import accurate_sin
from acl_ops.formula import Value, exp, floor, log, rint, rsqrt, select, sin
from acl_ops.plan import Plan
from acl_ops.pointwise import Elementwise, apply
from acl_ops.tensor_info import FLOATS, DataType
from acl_ops.view import View

SIGNED = (*FLOATS, DataType.S32)


@dataclass(frozen=True)
class Unary(Elementwise, abstract=True):
    pass


class RsqrtLayer(Unary):
    """dst = 1 / √src"""

    function = rsqrt


class ExpLayer(Unary):
    """dst = e^src"""

    function = exp


class LogLayer(Unary):
    """dst = ln(src)"""

    def compose(self, plan: Plan, *views: View) -> None:
        apply(plan, _log_of_any if plan.device.relaxed_math else log, *views)


def _log_of_any(x: Value) -> Value:
    """A relaxed built-in may misread a subnormal number, whether or not the device flushes those."""
    is_tiny = x < 2.0**-126
    normal = select(is_tiny, x * 2.0**24, x)
    return select(normal == 0, -math.inf, log(normal) - select(is_tiny, 24 * math.log(2), 0.0))


class NegLayer(Unary):
    """dst = -src"""

    dtypes, function = SIGNED, operator.neg


class AbsLayer(Unary):
    """dst = abs(src)"""

    dtypes, function = SIGNED, operator.abs


class RoundLayer(Unary):
    """dst = the integer nearest to src, with ties to even"""

    function = rint


class Floor(Unary):
    """dst = ⌊src⌋"""

    function = floor


class SinLayer(Unary):
    """dst = sin(src)"""

    function = sin

    def compose(self, plan: Plan, *views: View) -> None:
        if plan.device.relaxed_math:
            accurate_sin(plan, *views)
        else:
            super().compose(plan, *views)
