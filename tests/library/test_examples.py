import re
import runpy
import sys
from pathlib import Path

import acl_ops

from .conftest import open_or_skip

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/library.md").read_text()


def test_the_manuals_examples_run():
    open_or_skip("cl")
    exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), {"__name__": __name__})


def test_the_network_example_gives_the_same_on_every_back_end(monkeypatch, capsys):
    for backend in acl_ops.BACKENDS:
        open_or_skip(backend)
        monkeypatch.setattr(sys, "argv", ["library_network.py", backend])
        runpy.run_path(str(ROOT / "examples/library_network.py"))
    lines = capsys.readouterr().out.splitlines()
    assert lines[::2] == lines[:1] * 3
    for line in lines[1::2]:
        shared, apart = map(int, re.findall(r"\d+", line))
        assert shared < apart
