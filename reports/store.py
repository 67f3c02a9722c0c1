"""run.sqlite: every case and result of a run. Each write is one transaction, so a killed run loses none."""

import json
import sqlite3
import threading
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from property_tests.case import Case
from property_tests.operators import SPECS
from property_tests.outcome import Fault, Kind, Outcome, Verdict
from property_tests.trial import aspect_of
from reports.coverage import classes_of
from reports.errors import StoreError
from reports.findings import encodable

FORMAT = 1
FILE_NAME = "run.sqlite"
BATCH = 50  # cases
VERDICTS = (Verdict.PASS, Verdict.REJECTED, Verdict.UNSUPPORTED, Verdict.FAIL)  # stored as their positions
MAX_MESSAGE = 1500
MAX_BATCH_BYTES = 2**26

_SCHEMA = f"""
PRAGMA page_size = 1024;  -- a batch would take a larger page to itself, and leave a third of it empty
PRAGMA user_version = {FORMAT};
CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE labels (id INTEGER PRIMARY KEY, text TEXT UNIQUE NOT NULL);
CREATE TABLE batches (number INTEGER PRIMARY KEY, zlib_json BLOB NOT NULL);
CREATE TABLE cases (number INTEGER PRIMARY KEY, digest INTEGER, stratum INTEGER, classes BLOB);
CREATE TABLE results (device INTEGER, number INTEGER, verdict INTEGER, setup INTEGER, method INTEGER,
                      rms REAL, bias REAL, PRIMARY KEY (device, number)) WITHOUT ROWID;
CREATE TABLE failures (device INTEGER, number INTEGER, age INTEGER, kind TEXT, symptom TEXT, message TEXT,
                       PRIMARY KEY (device, number)) WITHOUT ROWID;
"""
CASE_ROW = np.dtype([("digest", "i8"), ("stratum", "i4"), ("classes", "S32")])
RESULT_ROW = np.dtype([("verdict", "u1"), ("method", "i4"), ("rms", "f4"), ("bias", "f4")])


@dataclass(frozen=True)
class CaseBatch:
    """Cases made ready for the store. That is work for whoever draws them, not for the coordinator."""

    packed: bytes
    rows: list[tuple[int, str, bytes]]

    @staticmethod
    def of(cases: Sequence[Case]) -> "CaseBatch":
        rows = [
            (
                key_of(c),
                f"{c.op} {SPECS[c.op].lead(c).dtype} {aspect_of(c) or '-'}",
                classes_of(c),
            )
            for c in cases
        ]
        return CaseBatch(zlib.compress(json.dumps([case.to_dict() for case in cases]).encode()), rows)


def key_of(case: Case) -> int:
    return int(case.digest()[:15], 16)


def unpack(packed: bytes) -> list[Case]:
    text = zlib.decompressobj().decompress(packed, MAX_BATCH_BYTES)
    return [Case.from_trusted(data) for data in json.loads(text)]


def _layout(db: sqlite3.Connection) -> list[Any]:
    """The columns of each table. A view, a trigger or a computed column, which are code, would change it."""
    things = db.execute("SELECT type, name FROM sqlite_master ORDER BY name").fetchall()
    columns = "SELECT name, hidden FROM pragma_table_xinfo(?)"
    return [(name, kind == "table" and db.execute(columns, [name]).fetchall()) for kind, name in things]


@cache
def _own_layout() -> list[Any]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(_SCHEMA)
        return _layout(db)


class Failure(NamedTuple):
    device: str
    number: int
    age: int  # the cases just before it that ran in the same process
    method: str
    fault: Fault


class Store:
    """A device's results are always those of cases 0 to n - 1. Safe to share between threads."""

    def __init__(self, folder: Path, *, writable: bool = False) -> None:
        self.folder, path = folder, folder / FILE_NAME
        self._lock = threading.RLock()
        self._writable, is_new = writable, writable and not path.exists()
        if not is_new and not path.is_file():
            raise StoreError(f"{folder}: not a run directory; it has no {FILE_NAME}")
        if writable and path.is_symlink():
            raise StoreError(f"{path}: is a link, and a run writes nothing outside its directory")
        try:
            uri = f"{path.resolve().as_uri()}?mode={'rwc' if writable else 'ro'}"
            self._db = sqlite3.connect(uri, uri=True, check_same_thread=False)
            if is_new:
                self._db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
            if (found := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise StoreError(
                    f"{path}: format {found} is newer than this release reads ({FORMAT}); upgrade it"
                )
            if _layout(self._db) != _own_layout():
                raise StoreError(f"{path}: its tables are not those of a run")
            self._labels: dict[str, int] = dict(self._db.execute("SELECT text, id FROM labels"))
            if max(self._labels.values(), default=0) > len(self._labels):  # arrays are indexed by them
                raise StoreError(f"{path}: the stored run is damaged: labels are missing")
            if writable:
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        except sqlite3.DatabaseError as error:
            raise StoreError(f"{path}: {error}") from None
        self._cases_of = lru_cache(16)(lambda batch: unpack(self.batch(batch) or b""))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            try:
                if self._writable:  # leaves one file, which also opens on a read-only disk
                    self._db.execute("PRAGMA journal_mode = DELETE")
            except sqlite3.OperationalError:  # a full disk or another reader; the log stays, and is as good
                pass
            self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with self._db:
                    yield self._db
            except BaseException:
                self._labels = dict(self._db.execute("SELECT text, id FROM labels"))
                raise

    def _all(self, query: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def _label(self, text: str) -> int:
        if text not in self._labels:
            self._labels[text] = (
                self._db.execute("INSERT INTO labels (text) VALUES (?)", [text]).lastrowid or 0
            )
        return self._labels[text]

    def labels(self) -> dict[int, str]:
        return dict(self._all("SELECT id, text FROM labels"))

    def note(self, name: str, default: Any = None) -> Any:
        rows = self._all("SELECT json FROM notes WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else default

    def set_note(self, name: str, value: Any) -> None:
        with self._transaction() as db:
            db.execute("REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value)])

    def devices(self) -> dict[str, dict[str, Any]]:
        rows = self._all("SELECT name, json FROM notes WHERE name GLOB 'device *' ORDER BY name")
        return {name.removeprefix("device "): json.loads(text) for name, text in rows}

    def update_device(self, device: str, **facts: Any) -> None:
        with self._lock:
            self.set_note(f"device {device}", self.note(f"device {device}", {}) | facts)

    def add_batch(self, number: int, batch: CaseBatch) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO batches VALUES (?, ?)", [number, batch.packed])
            rows = [
                (number * BATCH + i, digest, self._label(stratum), classes)
                for i, (digest, stratum, classes) in enumerate(batch.rows)
            ]
            db.executemany("INSERT OR IGNORE INTO cases VALUES (?, ?, ?, ?)", rows)

    def batch(self, number: int) -> bytes | None:
        rows = self._all("SELECT zlib_json FROM batches WHERE number = ?", number)
        return rows[0][0] if rows else None

    def case(self, number: int) -> Case:
        return self._cases_of(number // BATCH)[number % BATCH]

    def add_results(
        self, device: str, first: int, identity: dict[str, str], results: Sequence[tuple[Outcome, int]]
    ) -> None:
        """Outcomes of consecutive cases, each with the age of the process that ran it."""
        with self._transaction() as db:
            key, setup = self._label(device), self._label(json.dumps(identity, sort_keys=True))
            rows = [
                (
                    key,
                    number,
                    VERDICTS.index(o.verdict),
                    setup,
                    self._label(o.method),
                    *(o.errors or (None, None)),
                )
                for number, (o, _) in enumerate(results, first)
            ]
            db.executemany("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
            failures = [
                (key, number, age, o.fault.kind, o.fault.symptom, encodable(o.fault.message[:MAX_MESSAGE]))
                for number, (o, age) in enumerate(results, first)
                if o.fault
            ]
            db.executemany("INSERT INTO failures VALUES (?, ?, ?, ?, ?, ?)", failures)
            if variants := Counter(name for outcome, _ in results for name in outcome.variants):
                variants.update(self.note(f"variants {device}", {}))
                db.execute("REPLACE INTO notes VALUES (?, ?)", [f"variants {device}", json.dumps(variants)])

    def withdraw(self, device: str, first: int) -> None:
        """Forget results from `first` on: the device was sick, so they say nothing of any operator."""
        with self._transaction() as db:
            for table in ("results", "failures"):
                db.execute(
                    f"DELETE FROM {table} WHERE device = ? AND number >= ?", [self._label(device), first]
                )

    def done(self, device: str) -> int:
        query = "SELECT ifnull(max(number) + 1, 0) FROM results WHERE device = ?"
        return self._all(query, self._labels.get(device))[0][0]

    def last_pass(self, device: str) -> int | None:
        query = "SELECT number FROM results WHERE device = ? AND verdict = 0 ORDER BY number DESC LIMIT 1"
        return next((number for (number,) in self._all(query, self._labels.get(device))), None)

    def results(self, device: str) -> np.ndarray:
        """By case number. `rms` is negative where errors were not measured."""
        query = "SELECT verdict, method, ifnull(rms, -1), ifnull(bias, 0) FROM results"
        query += " WHERE device = ? ORDER BY number"
        with self._lock:
            return np.fromiter(self._db.execute(query, [self._labels.get(device)]), RESULT_ROW)

    def cases(self, count: int) -> np.ndarray:
        query = "SELECT digest, stratum, classes FROM cases WHERE number < ? ORDER BY number"
        with self._lock:
            return np.fromiter(self._db.execute(query, [count]), CASE_ROW)

    def failures(self) -> list[Failure]:
        """With the start of each message only."""
        labels = self.labels()
        rows = self._all(
            "SELECT device, number, age, method, kind, symptom, substr(message, 1, 400)"
            " FROM failures JOIN results USING (device, number) ORDER BY number, device"
        )
        return [
            Failure(labels[device], number, age, labels[method], Fault(Kind(kind), symptom, message))
            for device, number, age, method, kind, symptom, message in rows
        ]
