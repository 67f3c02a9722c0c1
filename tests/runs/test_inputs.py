"""Bad input gets exit status 2 and a message with the cause, and loses nothing."""

import json
import sqlite3

import pytest
from click.testing import CliRunner

from farm.cli import main
from farm.files import read_cases
from tests.model import convolution

CASE = json.dumps(convolution(width=3).to_dict())
WAIVER = (
    f"[[waiver]]\nid = 'a1'\nreason = 'r'\ndevices = ['*']\nkind = 'crash'\nsymptom = 's'\ncase = '{CASE}'\n"
)


@pytest.fixture
def refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(line, content=None):
        if content is not None:
            (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        before = set(tmp_path.iterdir())
        result = CliRunner().invoke(main, line.split())
        assert result.exit_code == 2, result.output
        assert set(tmp_path.iterdir()) == before
        return result.output

    return invoke


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run", "say what to run"),
        ("run --suite covn", "did you mean 'conv'"),
        ("run --op ConvLayer", "did you mean 'ConvolutionLayer'"),
        ("run --suite conv --cases 0", "--cases"),
        ("run --suite conv --duration soon", "no length of time"),
        ("run --suite conv --cases 5 --duration 1h", "--cases and --duration exclude each other"),
        ("run --suite conv --no-ray --device target/x", "matches no device"),
        ("run --suite conv --no-ray --target x=nowhere:make", "No module named 'nowhere'"),
        ("run --suite conv --no-ray --target x=broken", "NAME=MODULE:FACTORY"),
        ("run --from absent.jsonl", "absent.jsonl: No such file"),
        ("run --resume absent", "not a run directory"),
        ("report absent", "not a run directory"),
        ("repro 0badc0de", "neither a file nor a finding"),
    ],
)
def test_bad_options(refused, line, words):
    assert words in refused(line)


@pytest.mark.parametrize(
    ("option", "content", "words"),
    [
        ("--from", "\n", "file: holds no case"),
        ("--from", f"{CASE}\n\n{CASE[:-9]}", "file, line 3: not valid JSON"),
        ("--from", f"{CASE}\n{CASE.replace('F32', 'F23')}", "file, line 2: tensors.src.dtype: "),
        ("--from", CASE.replace('"seed"', '"seed": 1, "seed"'), "seed: given twice"),
        ("--from", CASE.replace("[1, 1, 3, 1]", "[9999, 9999, 3, 1]"), "past the limit"),
        ("--from", CASE.replace("F32", "U8"), "no reference"),
        ("--from", CASE.encode("utf-16"), "not UTF-8"),
        ("--from", "[" * 10**5, "file, line 1: "),
        ("--config", "[[device]", "file: not valid TOML"),
        ("--config", "[[device]]\nname = 'x'\nbakend = 'cl'", "did you mean 'backend'"),
        ("--config", "[[device]]\nname = 'x'\nbackend = 'vulkan'", "file: backend: 'vulkan' is not known"),
        ("--config", "[[device]]\nname = 'x'", "either a backend or a target"),
        ("--baseline", "format = 2", "file: format: "),
        ("--baseline", WAIVER.replace("reason = 'r'", "reason = ' '"), "waiver.0.reason"),
        ("--baseline", WAIVER + "region = ['channels is 3']", "is no condition"),
        ("--baseline", WAIVER + "region = ['chanels > 3']", "did you mean 'channels'"),
        ("--baseline", WAIVER + "region = ['layout > 3']", "layout > 3"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_files(refused, option, content, words):
    assert words in refused(f"run --suite conv --no-ray {option} file", content)


@pytest.mark.parametrize(
    "text",
    [f"\ufeff{CASE}\r\n\r\n{CASE}", 2 * json.dumps(json.loads(CASE), indent=2), f"[{CASE},\n {CASE}]\n"],
)
def test_case_files_as_people_save_them(tmp_path, text):
    (tmp_path / "file").write_bytes(text.encode())
    assert list(read_cases(tmp_path / "file")) == [convolution(width=3)] * 2


def test_a_run_is_never_overwritten_and_a_newer_one_is_refused(farm, refused):
    summary = farm.check("Model", cases=farm.widths(1), exits=0)
    assert "holds a run already" in refused("run --suite conv --out out")
    assert "--seed 9: the run to resume has 1" in refused("run --resume out --seed 9")
    assert farm.summary() == summary
    with sqlite3.connect(farm.folder / "out/run.sqlite") as db:
        db.execute("PRAGMA user_version = 2")
    assert "newer than this release" in refused("report out")
    (farm.folder / "out/run.sqlite").write_text("no database at all" * 100)
    assert "run.sqlite: " in refused("report out")
