import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from farm.cli import main


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """A run, a baseline and cases as format 1 stored them. Never write them anew: add a folder."""
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(Path(__file__).with_name("format-1"), "run"))


@pytest.fixture
def farm():
    return lambda line: CliRunner().invoke(main, line.split())
