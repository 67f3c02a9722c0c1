"""Each kind of misbehaviour is caught, and called by its name."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from property_tests import Status
from property_tests.operators import SPECS
from property_tests.probes import run_all
from property_tests.properties import check
from property_tests.trial import Trial
from tests.judge.test_bounds import Flushing, HalfAccumulator
from tests.model import Model, Sequential, Truncating, Wide, convolution

SIZES = {"height": 3, "width": 4, "group_channels": 3, "group_filters": 5, "kernel_x": 2}


def fault_of(target, **settings):
    return check(target, Trial.of(convolution(**SIZES | settings))).fault


def one_longer(array):
    """The last row, with the element after it."""
    row = array[-1, -1, -1]
    return as_strided(row, (len(row) + 1,))


def doing(action):
    target = Model()
    target.after = lambda features, tensors: action(tensors)
    return target


@pytest.mark.parametrize(
    ("action", "settings", "kind", "words"),
    [
        (lambda t: np.put(one_longer(t["dst"]), -1, 0), {}, "memory", "past the end of dst"),
        (lambda t: np.put(one_longer(t["dst"]), -1, 0), {"padded": "dst"}, "memory", "memory padding of dst"),
        (lambda t: t["weights"].fill(0), {}, "memory", "inside weights"),
        (
            lambda t: t["dst"].__iadd__(0 * one_longer(t["src"])[-1]),
            {},
            "memory",
            "memory outside the inputs",
        ),
        (lambda t: t["dst"].__imul__(2), {}, "wrong_result", "wrong result: "),
        (lambda t: t["dst"].__iadd__(np.random.rand()), {}, "nondeterministic", "two runs"),
        (lambda t: 1 / 0, {}, "contract", "run() raises ZeroDivisionError"),
    ],
)
def test_a_faulty_run(action, settings, kind, words):
    fault = fault_of(doing(action), **settings)
    assert (fault.kind, words in fault.message) == (kind, True), fault.message


@pytest.mark.parametrize("settings", [{}, {"activation": "sqrt", "fill": "uniform"}])
def test_an_unwritten_output_is_placed(settings):
    class SkipsAColumn(Model):
        def store(self, dst, values):
            dst[:, :, :-1] = values[:, :, :-1]

    fault = fault_of(SkipsAColumn(), **settings)
    assert (fault.kind, "unwritten" in fault.message) == ("memory", True)
    assert fault.evidence["plane"] == [[0, 0, 100]] * 3


@pytest.mark.parametrize(("name", "symptom"), [("src", "stale results"), ("weights", None)])
def test_only_weights_may_be_kept_from_the_first_run(name, symptom):
    class Keeps(Model):
        def configure(self, case, tensors):
            kept = {}
            return lambda: self.compute(case, tensors | {name: kept.setdefault(name, tensors[name].copy())})

    fault = fault_of(Keeps())
    assert (fault and fault.symptom) == symptom


def test_inputs_are_not_there_yet_in_configure():
    class Eager(Model):
        def configure(self, case, tensors):
            return super().configure(case, tensors | {"weights": tensors["weights"].copy()})

    assert fault_of(Eager()).symptom == "configure() reads the inputs"


@pytest.mark.parametrize("carries_over", [True, False])
def test_the_state_of_an_rnn_carries_over(carries_over):
    class Rnn:
        def validate(self, case):
            return Status.ok()

        def configure(self, case, t):
            first = {}

            def run():
                h = t["hidden_state"] if carries_over else first.setdefault("h", t["hidden_state"].copy())
                t["hidden_state"][...] = t["dst"][...] = np.tanh(
                    t["src"] @ t["weights"].T + t["biases"] + h @ t["recurrent_weights"]
                )

            return run

    case = SPECS["RNNLayer"].simplest(batch=2, inputs=3, units=4, activation="tanh", fill="uniform")
    assert check(Rnn(), Trial.of(case)).symptom == (None if carries_over else "stale results")


@pytest.mark.parametrize(
    ("validate", "settings", "symptom"),
    [
        (lambda case: Status.ok(), {"broken": "channels"}, "validate() accepts an ill-formed case"),
        (lambda case: Status.invalid("no"), {}, "validate() calls a well-formed case invalid"),
        (lambda case: [][0], {}, "validate() raises IndexError"),
        (lambda case: True, {}, "validate() returns no Status"),
        (lambda case: case.params["stride"].append(1), {}, "validate() changes its arguments"),
        (
            lambda case: Status.ok() if case.tensors["src"].size < 2**31 else Status.invalid("overflow"),
            {"giant": 31},
            "validate() calls a well-formed case invalid",
        ),
    ],
)
def test_a_faulty_validate(validate, settings, symptom):
    target = Model()
    target.validate = validate
    fault = fault_of(target, **settings)
    assert (fault.kind, fault.symptom) == ("contract", symptom)


def test_configure_must_refuse_what_validate_refuses():
    target = Model()
    target.configure = lambda case, tensors: lambda: None
    assert fault_of(target, broken="dst shape").symptom == "configure() accepts what validate() refuses"
    target.validate = lambda case: Status.unsupported("groups")
    assert fault_of(target).symptom == "configure() accepts what validate() refuses"


def test_the_library_may_decline_only_what_its_table_says():
    target = Model()
    target.validate = lambda case: Status.unsupported("not today")
    assert fault_of(target) is None
    target.support_column = "cpu"
    assert "support table" in fault_of(target).symptom
    assert fault_of(target, op="GEMMConv2d", layout="NCHW") is None


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (Sequential, {"fuses multiply-add": False, "F32 rounding": "nearest", "F32 accumulator bits": 24}),
        (Sequential, {"F32 flushes denormals": False, "F32 input bits": 24, "F16 accumulator bits": 24}),
        (Wide, {"fuses multiply-add": True, "F32 accumulator bits": 53}),
        (Truncating, {"F32 rounding": "toward zero"}),
        (Flushing, {"F32 flushes denormals": True, "F16 flushes denormals": True}),
        (HalfAccumulator, {"F16 accumulator bits": 11}),
    ],
)
def test_probes_reveal_the_arithmetic(target, expected):
    assert run_all(target()).items() >= expected.items()


def test_probes_say_nothing_of_a_target_that_is_simply_wrong():
    assert set(run_all(doing(lambda t: t["dst"].__iadd__(1))).values()) == {None}
