"""Each waiver of the example baseline is a fault of ACL, not of the adapter."""

import json
import re
import subprocess
import tomllib

import pytest

from .support import ROOT, farm

BASELINE, CONFIG = ROOT / "examples/acl-baseline.toml", ROOT / "examples/acl.toml"
WAIVERS = [waiver for waiver in tomllib.loads(BASELINE.read_text())["waiver"] if waiver["kind"] != "drift"]

# What a reproducer says of each symptom.
EVIDENCE = {
    "wrong values": r"outside \[",
    "stray write": "stray write at byte|wrote outside one of its own workspaces",
    "results that vary between runs": "differs from the last run",
    "validate() accepts an ill-formed case": r"validate\(\) accepts",
    "configure() raises RuntimeError": "clCreateKernel",
    "run() raises RuntimeError": "(?s)run 1.*std::runtime_error",
}


def test_the_listed_cases_are_in_the_baseline_and_in_the_docs():
    cases, docs = [json.loads(waiver["case"]) for waiver in WAIVERS], (ROOT / "docs/acl.md").read_text()
    files = list(ROOT.glob("examples/acl-findings/*.json"))
    assert files
    for file in files:
        assert json.loads(file.read_text()) in cases, file.name
        assert file.name in docs


@pytest.mark.acl
@pytest.mark.parametrize(
    ("waiver", "device"),
    [
        pytest.param(w, device, id=f"{w['id']}-{device.strip('*/')}")
        for w in WAIVERS
        for device in w["devices"]
    ],
)
def test_a_finding_shows_in_the_farm_and_without_it(waiver, device, tmp_path):
    (tmp_path / "case.json").write_text(waiver["case"])
    seen = farm(
        "repro", tmp_path / "case.json", "--config", CONFIG, "--device", device, "--export", tmp_path / "out"
    )
    assert seen.returncode == 1, seen.stdout
    alone = subprocess.run(["sh", tmp_path / "out/run.sh"], capture_output=True, text=True)
    if waiver["kind"] == "crash":
        # Whether a stray read faults or gives garbage depends on what is mapped beside it.
        garbage = "SIGSEGV" in waiver["symptom"] and re.search(EVIDENCE["wrong values"], alone.stdout)
        assert alone.returncode < 0 or garbage, alone.stdout
    else:
        assert alone.returncode != 0
        # Threads that race can go wrong in the same way on every run.
        symptoms = [waiver["symptom"], *["wrong values"] * waiver.get("flaky", False)]
        assert any(re.search(EVIDENCE[symptom], alone.stdout + alone.stderr) for symptom in symptoms)


@pytest.mark.acl
@pytest.mark.parametrize(
    ("device", "suite", "cases"),
    [("*/acl-neon/*", "conv", 1000), ("*/acl-cl/*", "conv", 100), ("*/acl-*/*", "all", 400)],
)
def test_the_baseline_leaves_nothing_new(device, suite, cases, tmp_path):
    options = ["--suite", suite, "--cases", cases, "--seed", 2, "--no-ray", "--device", device]
    result = farm("run", *options, "--config", CONFIG, "--baseline", BASELINE, "--out", tmp_path / "run")
    assert result.returncode == 0, result.stdout
