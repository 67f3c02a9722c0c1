"""farm.toml and baselines, as people save them and as they get them wrong."""

import tomllib
from pathlib import Path
from random import Random

import pytest
import tomli_w
from click.testing import CliRunner

from farm.cli import main
from farm.config import load_config
from farm.errors import UsageError
from farm.knowledge import load_baseline

from .spoiling import spoilt

ROOT = Path(__file__).parents[2]
READERS = pytest.mark.parametrize(
    ("load", "sample"),
    [
        (load_config, ROOT / "examples/software-drivers.toml"),
        (load_baseline, ROOT / "tests/stored/format-1/baseline.toml"),
    ],
    ids=["config", "baseline"],
)


@READERS
def test_a_file_from_windows_means_the_same(tmp_path, load, sample):
    (tmp_path / "file").write_bytes(("\ufeff\n" + sample.read_text()).replace("\n", " \r\n\r\n").encode())
    assert load(tmp_path / "file").model_dump() == load(sample).model_dump()


@READERS
def test_a_spoilt_file_is_read_or_refused_by_name(tmp_path, load, sample):
    data, random, path, refusals = tomllib.loads(sample.read_text()), Random(1), tmp_path / "file", 0
    for _ in range(300):
        try:
            text = tomli_w.dumps(spoilt(data, random))
        except TypeError:  # TOML has no null
            continue
        cut = random.randrange(4 * len(text) + 1)
        path.write_text(text[:cut] + text[cut + 1 :])
        try:
            load(path)
        except UsageError as error:
            assert str(error).startswith(f"{path}: ")
            refusals += 1
    assert 50 < refusals < 280


@pytest.mark.parametrize("text", ["a = " + "[" * 9999, "a = " + "9" * 9999, '"\\u001b[2J" = 1'], ids=len)
def test_an_awkward_file_gives_one_plain_line(tmp_path, text):
    (tmp_path / "file").write_text(text)
    result = CliRunner().invoke(main, ["devices", "--config", str(tmp_path / "file")], color=True)
    assert result.exit_code == 2 and result.output.removesuffix("\n").isprintable()
