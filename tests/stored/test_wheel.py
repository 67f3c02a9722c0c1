"""The wheel holds all that the farm needs, and the farm writes nothing where it is installed."""

import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

from farm.workers.sources import PACKAGES

ROOT = Path(__file__).parents[2]


def files(folder):
    found = (path for package in PACKAGES for path in (folder / package).rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in found if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def test_kernel_sources_the_adapter_and_report_assets_are_packaged(installed):
    assert files(installed) == files(ROOT)
    assert {path.suffix for path in files(installed)} >= {".h", ".cl", ".glsl", ".cpp", ".j2", ".css", ".js"}


def test_two_commands_share_a_cold_cache(installed, sample):
    (sample / "case.json").write_text((sample / "cases.jsonl").read_text().splitlines()[0])
    env = os.environ | {"PYTHONPATH": str(installed), "XDG_CACHE_HOME": str(Path("cache").resolve())}
    command = [sys.executable, "-m", "farm", "repro", "run/case.json", "--device", "cpu"]
    both = [subprocess.Popen(command, env=env) for _ in range(2)]
    assert [process.wait(timeout=600) for process in both] == [0, 0]
    assert any(Path("cache/acl_ops/cpu").iterdir())
    assert {link.resolve().parent for link in Path("cache/farm/imports").glob("*/*")} == {installed}
    assert files(installed) == files(ROOT) and sorted(map(str, Path().iterdir())) == ["cache", "run"]
