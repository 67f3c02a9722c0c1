"""Functions of one number."""

import math
import operator
from dataclasses import dataclass

from acl_ops.elementary import accurate_sin
from acl_ops.formula import exp, floor, log, rint, rsqrt, select, sin
from acl_ops.plan import Plan
from acl_ops.pointwise import Elementwise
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

    # A device that reads a denormal as 0 may still hand its bits to the built-in.
    function = staticmethod(lambda x: select(x == 0, -math.inf, log(x)))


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
