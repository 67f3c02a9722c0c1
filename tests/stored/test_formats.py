"""What earlier releases stored still opens, and what later ones store is refused."""

import hashlib
import html
import json
import re
import sqlite3
from contextlib import closing
from urllib.parse import unquote

import pytest

from farm.files import read_cases
from farm.knowledge import load_baseline, starting_notes
from property_tests.trial import Trial

FINDING = "14208c01"


def test_the_run_gives_its_report(sample, farm):
    assert farm("report run").exit_code == 1
    summary = json.loads((sample / "summary.json").read_text())
    assert [list(device["counts"].values()) for device in summary["devices"]] == [
        [25, 13, 9, 3, 0],
        [28, 13, 9, 0, 0],
    ]
    (finding,) = summary["findings"]
    assert (finding["id"], finding["region"]) == (FINDING, ["channels % 4 = 3", "dilation > 1"])
    assert next(read_cases(sample / finding["case"])) == next(read_cases(sample / "cases.jsonl"))


def test_the_page_alone_gives_the_case_file(sample, farm):
    farm("report run")
    page = (sample / "report.html").read_text()
    ((name, text),) = re.findall(r'download="(.*?)" href="data:application/json,(.*?)"', page)
    assert unquote(html.unescape(text)) == (sample / "cases" / name).read_text()


def test_the_run_serves_as_an_earlier_one(sample):
    notes = starting_notes(["ConvolutionLayer"], None, [sample])
    assert [finding["id"] for finding in notes["known"]] == [FINDING]
    assert notes["accepted"] and notes["earlier"][0]["point"]["failures"] == 3


def test_the_baseline_waives_the_finding(sample, farm):
    assert farm("report run --baseline run/baseline.toml").exit_code == 0
    assert len(load_baseline(sample / "baseline.toml").accepted) == 1


def test_the_cases_give_the_same_inputs(sample):
    trials = [Trial.of(case) for case in read_cases(sample / "cases.jsonl")]
    digests = [hashlib.sha256(trial.steps[0]["src"].tobytes()).hexdigest()[:8] for trial in trials]
    assert digests == ["69bfc9f4", "39c9bee3", "226ad041"]


@pytest.mark.parametrize(
    "line", ["report run", "baseline run", "run --resume run", "run --op Copy --earlier run"]
)
def test_a_newer_store_is_refused(sample, farm, line):
    with closing(sqlite3.connect(sample / "run.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    result = farm(line)
    assert result.exit_code == 2 and "format 2 is newer than this release" in result.output


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("report run --baseline run/file", "format = 2\nnovelty = 1"),
        ("baseline run --out run/file", "format = 2\nnovelty = 1"),
        ("repro run/file", '{"format": 2, "novelty": 1}'),
    ],
)
def test_a_newer_file_is_refused_and_kept(sample, farm, line, text):
    (sample / "file").write_text(text)
    result = farm(line)
    assert result.exit_code == 2 and "format: 2 is newer than this release" in result.output
    assert (sample / "file").read_text() == text
