import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.model import convolution

ROOT = Path(__file__).parents[2]


class Farm:
    """Runs the real command in a folder of its own."""

    def __init__(self, folder):
        self.folder, self.env = folder, {"PYTHONPATH": str(ROOT), "COLUMNS": "200"}

    def __call__(self, *words, exits):
        command = [sys.executable, "-m", "farm", *map(str, words)]
        done = subprocess.run(
            command, cwd=self.folder, env=os.environ | self.env, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == exits, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def run(self, *words, exits, out="out"):
        self("run", "--out", out, *words, exits=exits)
        return self.summary(out)

    def check(self, *targets, cases=300, seed=1, more=(), exits, out="out"):
        """Only these of tests/runs/targets.py, without Ray, on drawn cases or on a file of them."""
        source = (
            ("--from", cases) if isinstance(cases, Path) else ("--op", "ConvolutionLayer", "--cases", cases)
        )
        return self.run(
            "--no-ray", *source, "--seed", seed, *self.only(*targets), *more, exits=exits, out=out
        )

    def only(self, *targets):
        return ["--device", "target/*", *(f"--target={name}=tests.runs.targets:{name}" for name in targets)]

    def summary(self, out="out"):
        summary = json.loads((self.folder / out / "summary.json").read_text())
        assert all(sum(device["counts"].values()) == summary["cases"] for device in summary["devices"])
        return summary

    def widths(self, *widths):
        """A case file of plain convolutions."""
        return self.write(
            "cases.jsonl", "".join(json.dumps(convolution(width=w).to_dict()) + "\n" for w in widths)
        )

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def switch(self, *names, off=()):
        for name in names:
            (self.folder / name).touch()
        for name in off:
            (self.folder / name).unlink()


@pytest.fixture
def farm(tmp_path):
    return Farm(tmp_path)
