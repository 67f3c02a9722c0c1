import copy
import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from property_tests import Case, CaseError
from property_tests.operators import FAMILIES, SPECS, SUITES
from property_tests.schema import check_runnable
from property_tests.strategies import draw
from property_tests.trial import Trial

EXAMPLE = {
    "format": 1,
    "op": "ConvolutionLayer",
    "tensors": {
        "src": {"shape": [1, 9, 9, 6], "dtype": "F32", "layout": "NHWC"},
        "weights": {"shape": [4, 3, 3, 3], "dtype": "F32", "layout": "NHWC"},
        "biases": {"shape": [4], "dtype": "F32"},
    },
    "params": {
        "stride": [2, 1],
        "pad": [1, 1, 0, 2],
        "dilation": [1, 2],
        "groups": 2,
        "activation": {"function": "bounded_relu", "a": 6},
    },
    "data": {"fill": "uniform", "seed": 7},
}

# A family, and two of its rules of which the first is a special case of the second.
OVERLAPS = {("Dequantization", "scales", "quantization"), ("OutputStage", "dst shape", "shapes")}


def edited(path, value):
    data = place = copy.deepcopy(EXAMPLE)
    *parents, last = path.split(".")
    for name in parents:
        place = place[name]
    place[last] = value
    return data


@pytest.fixture(scope="module")
def drawn():
    return draw(SUITES["all"], 1, 2500)


def test_dst_and_defaults_are_filled_in():
    case = Case.from_dict(EXAMPLE)
    assert case.tensors["dst"].shape == (1, 5, 7, 4)
    assert (case.params["rounding"], case.params["fast_math"]) == ("floor", False)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("op", "convolutionlayer"),
        ("tensors.src.dtype", "f32 "),
        ("params.rounding", "FLOOR"),
        ("data.fill", "Uniform"),
    ],
)
def test_letter_case_does_not_matter(path, value):
    assert Case.from_dict(edited(path, value)) == Case.from_dict(EXAMPLE)


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("op", "Convolution", "op: .* did you mean 'ConvolutionLayer'"),
        ("params.strides", [1, 1], "params.strides: .* did you mean 'stride'"),
        ("params.stride", [1], r"params.stride.1: Field required"),
        ("params.stride", [1, 10**30], "params.stride: .* past the limit"),
        ("params.activation.a", float("nan"), "params.activation.a: .*finite"),
        ("params.activation.alpha", 1, "params.activation.alpha: "),
        ("tensors.src.shape", [1, -9], "tensors.src.shape.1: "),
        ("tensors.bias", {"shape": [4]}, "did you mean 'biases'"),
        ("tensors", {}, "tensors.src: this operator needs it"),
        ("format", 2, "newer than this release"),
    ],
)
def test_a_malformed_case_names_its_field(path, value, complaint):
    with pytest.raises(CaseError, match=complaint):
        Case.from_dict(edited(path, value))


def test_an_oversized_case_is_refused_from_its_shapes():
    with pytest.raises(CaseError, match="past the limit"):
        check_runnable(Case.from_dict(edited("tensors.src.shape", [10**6, 10**6, 9, 6])))


def test_drawn_cases_survive_json(drawn):
    assert all(Case.from_dict(json.loads(json.dumps(case.to_dict()))) == case for case in drawn)


@pytest.mark.parametrize("family", ["Convolution", "Recurrent"])
def test_every_rule_gets_broken(family):
    spec = FAMILIES[family]
    assert {spec.flaw(case) for case in draw(list(spec.ops), 1, 600)} == {None, *spec.breaks}


def test_a_quarter_break_exactly_one_rule(drawn):
    flaws = [set(SPECS[case.op].flaws(case)) for case in drawn]
    assert max(map(len, flaws)) == 1
    assert 0.22 < sum(map(len, flaws)) / len(drawn) < 0.28


@pytest.mark.parametrize("spec", FAMILIES.values(), ids=FAMILIES)
def test_each_break_breaks_its_own_rule(spec, drawn):
    for case in [case for case in drawn if SPECS[case.op] is spec and not spec.flaw(case)][:40]:
        is_quantized = any(tensor.is_quantized for tensor in case.tensors.values())
        for rule in spec.breaks:
            (flaw,) = set(spec.flaws(spec.build(spec.settings_of(case) | {"broken": rule})))
            expected = "dst shape" if rule == "quantization" and not is_quantized else rule
            assert flaw == expected or (spec.name, flaw, rule) in OVERLAPS


def test_settings_rebuild_a_well_formed_case(drawn):
    for case in drawn:
        spec = SPECS[case.op]
        assert spec.flaw(case) or spec.build(spec.settings_of(case)) == case


def test_configurations_are_rarely_drawn_twice():
    cases = [case for seed in range(20) for case in draw(SUITES["conv"], seed, 50)]
    shapes = Counter(repr((case.op, case.tensors, case.params)) for case in cases)
    assert len(shapes) >= 0.995 * len(cases)


def test_giant_twins_are_giant_and_as_well_formed(drawn):
    for case in (case for case in drawn if case.giant and case.op in SUITES["conv"]):
        spec = SPECS[case.op]
        twin = spec.twin(case)
        assert spec.flaw(twin) == spec.flaw(case)
        assert max(tensor.size for tensor in twin.tensors.values()) >= 2**case.giant


def test_a_seed_gives_the_same_cases_in_another_process_and_under_ci():
    code = "from property_tests.strategies import draw; print(*(c.digest() for c in draw(['GEMM'], 5, 20)))"
    env = os.environ | {"CI": "true", "PYTHONHASHSEED": "7"}
    there = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True)
    assert there.stdout.split() == [case.digest() for case in draw(["GEMM"], 5, 20)]
    assert draw(["GEMM"], 6, 20) != draw(["GEMM"], 5, 20)


def test_input_bytes_are_pinned():
    """Stored cases mean these bytes, in every release."""
    src = Trial.of(Case.from_dict(EXAMPLE)).steps[0]["src"]
    assert src.ravel()[:2].tobytes().hex() == "428480be141f14bf"
