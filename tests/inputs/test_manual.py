"""The examples of the pages on running the farm."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from farm.cli import main
from farm.knowledge import load_baseline
from property_tests.operators import SUITES

ROOT = Path(__file__).parents[2]
PAGES = ("running", "findings", "nightly", "fleet", "verdicts", "adding-an-operator")


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(name, language):
    return re.findall(f"```{language}\n(.*?)```", page(name), re.DOTALL)


def commands(name):
    text = "".join(blocks(name, "(?:sh|text)")).replace("\\\n", "").replace("$(date +%F)", "today")
    return [shlex.split(line, comments=True) for line in re.findall(r"^ *farm (.*)", text, re.MULTILINE)]


@pytest.mark.parametrize("words", [words for name in PAGES for words in commands(name)], ids=" ".join)
def test_a_command_is_understood(words):
    name, *arguments = words
    assert main.commands[name].make_context(name, arguments).params


def test_every_option_and_suite_of_a_run_is_described():
    words = {param.opts[0] for param in main.commands["run"].params} | set(SUITES)
    assert not {word for word in words if not re.search(f"`{word}[ `]", page("running"))}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for file, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page(name)):
        headings = re.findall("^#+ (.*)", (ROOT / "docs" / file).read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_case_passes(tmp_path):
    (tmp_path / "case.json").write_text(*blocks("running", "json"))
    result = CliRunner().invoke(main, ["repro", str(tmp_path / "case.json"), "--device", "cpu"])
    assert result.exit_code == 0 and ": pass" in result.output, result.output


def test_the_waiver_covers_its_case(tmp_path):
    (tmp_path / "baseline.toml").write_text(*blocks("nightly", "toml"))
    (waiver,) = load_baseline(tmp_path / "baseline.toml").waiver
    assert waiver.as_finding().covers(waiver.symptom, waiver.case)


def test_the_new_operator_passes(tmp_path):
    for package in ("acl_ops", "farm", "property_tests", "reports"):
        shutil.copytree(ROOT / package, tmp_path / package)
    for source in blocks("adding-an-operator", "python"):
        (tmp_path / source.splitlines()[0].removeprefix("# ")).write_text(source)
    (words,) = commands("adding-an-operator")
    command = [sys.executable, "-m", "farm", *words, "--seed", "1", "--out", "out"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""}, check=True, timeout=600)
    (device,) = json.loads((tmp_path / "out/summary.json").read_text())["devices"]
    assert device["counts"]["pass"] > 25 and device["counts"]["rejected"] > 0
