"""The commands that docs/targets.md gives."""

import json
import os
import subprocess
import sys
import tomllib

from .support import CONVOLUTION, ROOT, farm

EXAMPLE = ROOT / "examples/custom_target"


def install(folder, source):
    """What pip would leave of the example: its module, and the entry points of its pyproject.toml."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    (folder / "my_target.py").write_text(source)
    metadata = folder / "my_target-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 1.0\n")
    ((group, points),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    return os.environ | {"PYTHONPATH": str(folder)}


def run_example(folder, source):
    options = [
        "--suite",
        "gemm",
        "--op",
        "GEMM",
        "--target",
        "mine",
        "--device",
        "*/mine",
        "--cases",
        150,
        "--seed",
        1,
    ]
    result = farm("run", *options, "--no-ray", "--out", folder / "report", env=install(folder, source))
    return result, json.loads((folder / "report/summary.json").read_text())


def test_the_docs_quote_the_example_in_under_40_lines():
    docs = (ROOT / "docs/targets.md").read_text()
    files = [(EXAMPLE / name).read_text() for name in ("my_target.py", "pyproject.toml")]
    assert all(text in docs for text in files)
    commands = 2
    assert sum(len(text.splitlines()) for text in files) + commands < 40


def test_the_example_target_gets_a_clean_report(tmp_path):
    result, summary = run_example(tmp_path, (EXAMPLE / "my_target.py").read_text())
    assert result.returncode == 0, result.stdout
    (device,) = summary["devices"]
    assert device["counts"]["pass"] > 0
    assert (tmp_path / "report/report.html").exists()


def test_the_example_target_is_caught_when_it_forgets_alpha(tmp_path):
    result, summary = run_example(tmp_path, (EXAMPLE / "my_target.py").read_text().replace("alpha * ", ""))
    assert result.returncode == 1, result.stdout
    assert [(f["kind"], "alpha" in f["summary"]) for f in summary["findings"]] == [("wrong_result", True)]


def test_onnx_runtime_passes_a_short_conv_suite(tmp_path):
    config = ROOT / "examples/onnxruntime.toml"
    options = ["--suite", "conv", "--cases", 300, "--seed", 1, "--no-ray"]
    result = farm("run", *options, "--config", config, "--out", tmp_path / "run")
    assert result.returncode == 0, result.stdout
    devices = json.loads((tmp_path / "run/summary.json").read_text())["devices"]
    assert [device["counts"]["pass"] > 100 for device in devices] == [True, True]


def test_repro_exports_a_model_that_runs(tmp_path):
    (tmp_path / "case.json").write_text(json.dumps(CONVOLUTION.to_dict()))
    device = ["--config", ROOT / "examples/onnxruntime.toml", "--device", "*/cpu"]
    result = farm("repro", tmp_path / "case.json", *device, "--export", tmp_path / "out")
    assert result.returncode == 0, result.stdout
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"model.onnx", "repro.py", "data.npz"}
    assert subprocess.run([sys.executable, tmp_path / "out/repro.py"]).returncode == 0
