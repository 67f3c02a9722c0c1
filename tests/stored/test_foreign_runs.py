"""A run directory may come from anyone. Opening it runs no code and writes nothing outside it."""

import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import pytest

from farm.knowledge import starting_notes
from reports.errors import StoreError
from reports.store import MAX_BATCH_BYTES
from tests.inputs.spoiling import places, spoilt

HOSTILE = "</script><img src=x onerror=f()>]]>\x1b]0;title\x07`[link](x)`"


def execute(sample, statement, *values):
    with closing(sqlite3.connect(sample / "run.sqlite")) as db, db:
        return db.execute(statement, values).fetchall()


def notes_of(sample):
    return {name: json.loads(text) for name, text in execute(sample, "SELECT * FROM notes")}


def write_notes(sample, notes):
    with closing(sqlite3.connect(sample / "run.sqlite")) as db, db:
        db.execute("DELETE FROM notes")
        db.executemany("INSERT INTO notes VALUES (?, ?)", [(n, json.dumps(v)) for n, v in notes.items()])


def outside(sample):
    return {p: p.is_file() and p.read_bytes() for p in Path().rglob("*") if sample not in p.parents}


def test_links_are_not_followed(sample, farm):
    Path("victim").write_text("precious")
    Path("elsewhere").mkdir()
    (sample / "cases").symlink_to("../elsewhere")
    for name in ("report.html", "summary.json", "junit.xml", ".summary.md.part"):
        (sample / name).symlink_to("../victim")
    before = outside(sample)
    assert "cases: is a link" in farm("report run").output
    (sample / "cases").unlink()
    assert farm("report run").exit_code == 1
    assert outside(sample) == before


def test_a_case_file_that_never_ends_is_refused(sample, farm):
    (sample / "case.json").symlink_to("/dev/zero")
    assert "a device, not a file" in farm("repro run/case.json").output


def test_an_id_cannot_name_another_folder(sample, farm):
    notes, before = notes_of(sample), outside(sample)
    notes["findings"][0]["id"] = "../../escaped"
    write_notes(sample, notes)
    result = farm("report run")
    assert result.exit_code == 2 and "is no finding id" in result.output
    assert outside(sample) == before


def test_the_targets_of_a_run_are_not_loaded(sample, farm):
    (sample / "trap.py").write_text("open('sprung', 'w')")
    notes = notes_of(sample)
    notes["plan"] |= {"targets": ["x=trap:make"], "cwd": str(sample.resolve())}
    write_notes(sample, notes)
    assert (farm("report run").exit_code, farm("baseline run").exit_code) == (1, 0)
    result = farm("run --resume run")
    assert result.exit_code == 2 and "would run code through --target ['x=trap:make'] and" in result.output
    assert not list(Path().rglob("sprung"))


@pytest.mark.parametrize(
    "statements",
    [
        ["DROP TABLE labels", "CREATE VIEW labels AS SELECT 1 AS id, 'x' AS text"],
        ["CREATE TRIGGER again AFTER INSERT ON notes BEGIN DELETE FROM results; END"],
        ["INSERT INTO labels VALUES (1 << 40, 'far')"],
        ["UPDATE results SET method = (1 << 31) - 1"],
        ["UPDATE notes SET json = '{' WHERE name = 'plan'"],
        ["UPDATE batches SET zlib_json = x'00'"],
    ],
    ids=lambda statements: statements[-1][:24],
)
def test_a_tampered_store_is_refused(sample, farm, statements):
    for statement in statements:
        execute(sample, statement)
    result = farm("baseline run")
    assert result.exit_code == 2 and result.output.startswith("farm: run")


def test_a_batch_is_unpacked_only_so_far(sample, farm):
    ((packed,),) = execute(sample, "SELECT zlib_json FROM batches")
    bomb = zlib.compress(b" " * MAX_BATCH_BYTES + zlib.decompress(packed), 1)
    execute(sample, "UPDATE batches SET zlib_json = ?", bomb)
    assert "damaged" in farm("baseline run").output


def test_a_huge_finding_of_an_earlier_run_is_not_replayed(sample):
    notes = notes_of(sample)
    notes["findings"][0]["case"]["tensors"]["src"]["shape"][0] = 2**40
    write_notes(sample, notes)
    with pytest.raises(StoreError, match="past the limit"):
        starting_notes(["ConvolutionLayer"], None, [sample])


def test_spoilt_notes_give_a_report_or_a_message(sample, farm):
    notes, before, random, statuses = notes_of(sample), outside(sample), Random(1), set()
    for _ in range(40):
        name = random.choice([name for name in notes if notes[name]])
        write_notes(
            sample, {n: v for n, v in notes.items() if n != name} | spoilt({name: notes[name]}, random)
        )
        result = farm("report run")
        assert "Traceback" not in result.output, result.output
        statuses.add(result.exit_code)
    assert statuses >= {1, 2} and outside(sample) == before


def test_text_stays_text(sample, farm):
    notes = notes_of(sample)
    free = (
        "title",
        "message",
        "symptom",
        "driver",
        "problem",
        "stopped",
        "backend",
        "reason",
        "F32 rounding",
    )
    for container, key in list(places(notes)):
        if key in free:
            container[key] = HOSTILE
    write_notes(sample, notes)
    result = farm("report run")
    assert result.exit_code == 1 and "onerror" in result.output and "\x1b" not in result.output
    page, summary = ((sample / name).read_text() for name in ("report.html", "summary.md"))
    assert "&lt;img src=x" in page and "<img src=x" not in page
    assert "onerror" in summary and not any("onerror" in plain for plain in summary.split("``")[::2])
    assert "onerror" in "".join(ElementTree.parse(sample / "junit.xml").getroot().itertext())
