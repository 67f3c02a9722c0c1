"""Baselines and earlier runs, over several nights."""

import tomllib

import pytest

WAIVED = ("--baseline", "baseline.toml")


def standings(summary):
    return sorted(
        (finding["standing"], *finding["region"]) for finding in summary["findings"] + summary["fixed"]
    )


@pytest.fixture
def waived(farm):
    farm.switch("rare")
    (finding,) = farm.check("Switched", exits=1, out="first")["findings"]
    farm("baseline", "first", "--reason", 'ticket "41"', exits=0)
    return finding


def test_a_waiver_holds_for_other_seeds_hides_nothing_else_and_ends_with_the_fault(farm, waived):
    (known,) = farm.check("Switched", seed=2, more=WAIVED, exits=0, out="second")["findings"]
    assert (known["id"], known["standing"], known["reason"]) == (waived["id"], "known", 'ticket "41"')
    assert known["failures"] > 0

    farm.switch("common")
    third = farm.check("Switched", seed=3, more=WAIVED, exits=1, out="third")
    assert standings(third) == [("known", *waived["region"]), ("new", "stride_x > 1")]

    farm.switch(off=("common", "rare"))
    fourth = farm.check("Switched", cases=50, seed=4, more=WAIVED, exits=0, out="fourth")
    assert standings(fourth) == [("fixed", *waived["region"])]
    assert "1 dropped as fixed" in farm("baseline", "fourth", exits=0)
    assert "waiver" not in tomllib.loads((farm.folder / "baseline.toml").read_text())


def test_a_waived_fault_that_spreads_or_reaches_another_device_is_new(farm, waived):
    other = "--target=other=tests.runs.targets:Switched"
    (finding,) = farm.check("Switched", cases=50, more=(*WAIVED, other), exits=1, out="second")["findings"]
    assert (finding["id"], len(finding["devices"])) == (waived["id"], 2)
    farm.switch("wider")
    farm.check("Switched", seed=2, more=WAIVED, exits=1)


def test_declining_what_was_accepted_is_a_regression(farm):
    farm.check("Switched", cases=100, exits=0, out="first")
    farm("baseline", "first", exits=0)
    farm.switch("declines")
    for out, option in (("a", WAIVED), ("b", ("--earlier", "first"))):
        (finding,) = farm.check("Switched", cases=50, seed=2, more=option, exits=1, out=out)["findings"]
        assert "used to accept: no more groups" in finding["summary"]
    farm("baseline", "a", exits=0)
    farm.check("Switched", cases=50, seed=3, more=WAIVED, exits=0)


def test_earlier_failures_are_replayed_and_dated(farm):
    nights = ("--earlier", "nights")
    (farm.folder / "nights").mkdir()
    farm.check("Switched", cases=50, more=nights, exits=0, out="nights/1")
    farm.switch("rare", "new-driver")
    bad = farm.check("Switched", seed=2, more=nights, exits=1, out="nights/2")
    (finding,) = farm.check("Switched", cases=farm.widths(1), more=nights, exits=1, out="nights/3")[
        "findings"
    ]
    assert (finding["id"], finding["failures"]) == (bad["findings"][0]["id"], 0)
    assert (finding["since"], finding["changed"]) == (bad["started"], ["driver: r1 → r2"])


def test_a_waived_flaky_fault_is_not_called_fixed_on_a_quiet_night(farm):
    farm.check("Flaky", cases=100, exits=1, out="first")
    farm("baseline", "first", exits=0)
    assert [
        f["standing"] for f in farm.check("Flaky", cases=100, seed=2, more=WAIVED, exits=0)["findings"]
    ] == ["flaky"]
    quiet = ("--target=Flaky=tests.runs.targets:Model", *WAIVED)
    assert farm.check(cases=farm.widths(1), more=quiet, exits=0, out="quiet")["fixed"] == []
