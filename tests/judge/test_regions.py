import pytest

from property_tests.operators import SPECS, features_of
from property_tests.regions import Condition, Region, learn
from property_tests.shrinking import shrink
from property_tests.strategies import draw
from tests.model import convolution


@pytest.fixture(scope="module")
def cases():
    return [case for case in draw(["ConvolutionLayer"], 3, 1500) if not SPECS[case.op].flaw(case)]


@pytest.mark.parametrize(
    "conditions",
    [
        ["channels % 4 = 3", "dilation > 1"],
        ["dtype = F16", "layout = NCHW", "bias = true"],
        ["out_width % 8 > 4"],
        [],
    ],
)
def test_a_region_is_learnt_in_spite_of_lucky_passes(cases, conditions):
    samples, region = [features_of(case) for case in cases], Region.parse(conditions)
    failed = [sample in region and i % 20 > 0 for i, sample in enumerate(samples)]
    learnt = learn(samples, failed, [samples[failed.index(True)]], crisp=True)
    assert sorted(learnt.to_list()) == sorted(conditions)


@pytest.mark.parametrize("text", ["channels", "layout > NCHW", "channels % 0 = 1", "dtype % 2 = F16"])
def test_a_bad_condition_is_refused(text):
    with pytest.raises(ValueError, match=text):
        Condition.parse(text)


def test_shrinking_keeps_only_what_the_fault_needs(cases):
    region = Region.parse(["group_channels % 4 = 3", "dilation_x > 1", "batch > 1"])
    for case in [case for case in cases if features_of(case) in region][:3]:
        smallest = shrink(case, lambda candidate: features_of(candidate) in region, seconds=60)
        assert smallest == convolution(group_channels=3, dilation_x=2, batch=2)


def test_shrinking_gives_up_when_time_is_out(cases):
    assert shrink(cases[0], lambda candidate: True, seconds=-1) == cases[0]


def test_shrinking_finds_a_small_size_far_below_a_large_one():
    smallest = shrink(convolution(group_channels=31), lambda case: features_of(case)["channels"] % 4 == 3, 60)
    assert smallest == convolution(group_channels=3)


def test_the_simplest_case_stays():
    assert shrink(convolution(), lambda candidate: True, 60) == convolution()
