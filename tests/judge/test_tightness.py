"""Slightly wrong operators must fail. Each is the real one, given other parameters or other inputs."""

from dataclasses import replace

import numpy as np
import pytest

import acl_ops
from farm.workers.library import LibraryTarget
from property_tests.operators import SPECS, SUITES
from property_tests.properties import check
from property_tests.strategies import draw
from property_tests.trial import Trial

CASES = 40


class Slip(LibraryTarget):
    """`changes` gives each parameter's wrong value from its right one."""

    def __init__(self, drops_a_term=False, **changes):
        super().__init__("cpu", next(iter(acl_ops.find_devices("cpu"))))
        self.drops_a_term, self.changes = drops_a_term, changes

    def configure(self, case, tensors):
        wrong = case.with_params(**{name: change(case.params[name]) for name, change in self.changes.items()})
        run = super().configure(wrong, tensors | {"src": (src := tensors["src"].copy())})

        def slip():
            src[...] = tensors["src"]
            if self.drops_a_term:
                src.flat[-1] = 0
            run()

        return slip


def trials(op, count=CASES, **params):
    """Well-formed, in F32 and with these parameters."""
    spec, found = SPECS[op], []
    for drawn in draw([op], 1, count):
        if drawn.tensors["dst"].dtype == "F32" and not spec.flaw(drawn):
            case = drawn.with_params(**params)
            inputs = {name: tensor for name, tensor in case.tensors.items() if name in spec.inputs}
            found.append(
                Trial.of(replace(case, tensors=inputs | spec.infer_outputs(case)) if params else case)
            )
    return [trial for trial in found if not trial.flaw]


def a_thousandth_more(number):
    return number * 1.001


AVERAGE = {"pool_type": "avg", "with_indices": False, "is_global": False}
PADDED = {"pad": [1, 1, 1, 1], "exclude_padding": True}
SLIPS = [
    ("PoolingLayer", AVERAGE | PADDED, {"exclude_padding": lambda _: False}),
    ("PoolingLayer", AVERAGE | {"is_global": True}, {"drops_a_term": True}),
    ("ReductionOperation", {"operation": "sum"}, {"drops_a_term": True}),
    ("ReduceMean", {}, {"drops_a_term": True}),
    ("SoftmaxLayer", {}, {"beta": a_thousandth_more}),
    ("NormalizationLayer", {}, {"kappa": a_thousandth_more}),
    ("L2NormalizeLayer", {"epsilon": 1e3}, {"epsilon": a_thousandth_more}),
    ("MeanStdDevNormalizationLayer", {"epsilon": 1e-3}, {"epsilon": lambda _: 1e-5}),
    ("InstanceNormalizationLayer", {"epsilon": 1e-3}, {"epsilon": lambda _: 1e-5}),
    ("BatchNormalizationLayer", {"epsilon": 1e-3}, {"epsilon": lambda _: 1e-5}),
    ("Scale", {"sampling": "center", "interpolation": "bilinear"}, {"sampling": lambda _: "top_left"}),
]


@pytest.mark.parametrize(("op", "params", "slip"), SLIPS, ids=[row[0] for row in SLIPS])
def test_a_slip_fails_half_the_cases_that_the_real_operator_passes(op, params, slip):
    drawn, real, wrong = trials(op, **params), Slip(), Slip(**slip)
    assert not any(check(real, trial).fault for trial in drawn)
    assert sum(bool(check(wrong, trial).fault) for trial in drawn) >= len(drawn) / 2 > 2


@pytest.mark.parametrize("suite", ["elementwise", "pooling", "normalization", "reduction", "detection"])
def test_a_result_that_is_off_by_a_thousandth_is_mostly_out_of_bounds(suite):
    for op in SUITES[suite]:
        results = [t.expected(t.spec.default_precision(t.case))[0]["dst"] for t in trials(op, 20)]
        with np.errstate(over="ignore"):
            caught = [dst.outside(dst.value * 1.001).any() for dst in results if dst.value.any()]
        assert sum(caught) >= 0.7 * len(caught), op
