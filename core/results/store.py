"""The run history: one SQLite file, which several instances may share.

Every call is one transaction on a connection of its own. So any thread may call, and a crash or a full
disk loses at most that call's work. A store that is damaged anywhere is never written to.
"""

import contextlib
import json
import sqlite3
import uuid
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..system import paths
from ..system.decoding import decode, encode
from ..system.errors import UserError
from .records import Record, now

Document = TypeVar("Document")

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"LLSC")
_BUSY_S = 20
RUN_COLUMNS = ("id", "name", "started, UTC", "kind", "results", "models", "backends", "machine")
DOCUMENT_KINDS = ("lab", "quality")
"""These runs hold no `Record`s of generation speed. Each is one document, with its results in `rows`."""

# What brings a store from each version to the next. A released step never changes.
_STEPS = (
    (
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
            kind TEXT NOT NULL, host TEXT, started_at TEXT NOT NULL, n_results INTEGER NOT NULL DEFAULT 0,
            models TEXT NOT NULL DEFAULT '', backends TEXT NOT NULL DEFAULT '',
            machine TEXT NOT NULL DEFAULT '', command TEXT NOT NULL)""",
        """CREATE TABLE results (
            id INTEGER PRIMARY KEY, run_id INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            test_time TEXT NOT NULL, record TEXT NOT NULL)""",
        "CREATE INDEX results_of_run ON results (run_id)",
        "CREATE INDEX results_by_time ON results (test_time)",
        """CREATE TABLE profiles (
            run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE, document BLOB NOT NULL)""",
    ),
    (
        """CREATE TABLE documents (
            run_id INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE, topic TEXT NOT NULL,
            document BLOB NOT NULL)""",
    ),
)


class Heading(NamedTuple):
    """The fields of `Run` that the caller chooses."""

    uid: str
    name: str
    kind: str
    host: str | None
    command: str


class Contents(NamedTuple):
    """What a list of runs says of some results: each has one item for every result."""

    models: Sequence[str]  # or the lab's study
    backends: Sequence[str]  # or the lab's kernels
    machine: Sequence[str]  # This one may have more.


class Run(NamedTuple):
    """One sweep, `bench`, stretch of Live, profile, imported file, run of the lab or measure of quality."""

    id: int  # in this store; never given twice
    uid: str  # the same on every machine that it is imported on
    name: str
    kind: str  # "bench", "live", "profile", "import", or one of `DOCUMENT_KINDS`
    host: str | None
    started_at: str  # UTC
    n_results: int
    models: str  # this and the next two list their names, a line each
    backends: str
    machine: str
    command: str  # that repeats it, where one is known
    has_profile: bool

    @property
    def title(self) -> str:
        return f"#{self.id} {self.name}".strip()

    def cells(self) -> list[str]:
        """One cell for each of `RUN_COLUMNS`."""
        when = self.started_at[:16].replace("T", " ")
        lists = self.models, self.backends, self.host or self.machine
        what = [str(self.id), self.name, when, self.kind, str(self.n_results)]
        return [*what, *(names.replace("\n", ", ") for names in lists)]

    def matches(self, words: Iterable[str]) -> bool:
        text = "\n".join((*self.cells(), self.machine)).casefold()
        return all(word.casefold() in text for word in words)


def _text(words: str) -> str:
    """Without the lone surrogates of a file name that is not UTF-8, which SQLite refuses."""
    return words.encode(errors="replace").decode()


class Store:
    def __init__(self, path: Path | None = None) -> None:
        """Nothing is opened or made until it is needed."""
        self.path = path or paths.home() / "runs.sqlite"

    def runs(self, ids: Sequence[int] | None = None, every_kind: bool = False) -> list[Run]:
        """The runs with `ids`, in that order; or else all that hold records, the latest first."""
        with self._transaction() as db:
            if ids is not None:
                return [run for one in ids for run in _runs(db, "id = ?", _known(db, one))]
            return [run for run in _runs(db, "1") if every_kind or run.kind not in DOCUMENT_KINDS]

    def records(self, run_id: int) -> list[Record]:
        with self._transaction() as db:
            (run,) = _runs(db, "id = ?", _known(db, run_id))
            if run.kind in DOCUMENT_KINDS:
                raise UserError(
                    f"Run {run_id} is a {run.kind} run, which cannot be charted or compared with a "
                    f"benchmark. `llamascope runs show {run_id}` prints its results."
                )
            return _records(db, "run_id = ?", run_id)

    def document_runs(self, kind: str, topic: str | None = None) -> list[Run]:
        """The runs of one of `DOCUMENT_KINDS`, on `topic` or on any, the latest first."""
        condition = "kind = ? AND id IN (SELECT run_id FROM documents WHERE topic = coalesce(?, topic))"
        with self._transaction() as db:
            return _runs(db, condition, kind, topic and _text(topic))

    def document(self, run_id: int, form: type[Document]) -> Document:
        with self._transaction() as db:
            query = "SELECT document FROM documents WHERE run_id = ?"
            (packed,) = db.execute(query, [_known(db, run_id)]).fetchone()
            return decode(form, json.loads(zlib.decompress(packed)))

    def keep_document(self, heading: Heading, topic: str, document: object, contents: Contents) -> int:
        """Store a whole run of one of `DOCUMENT_KINDS`, and give its id. `document` is a dataclass."""
        with self._transaction(writing=True) as db:
            run_id = _list(db, heading, now(), contents)
            packed = zlib.compress(encode(document).encode())
            db.execute("INSERT INTO documents VALUES (?, ?, ?)", [run_id, _text(topic), packed])
        return run_id

    def profile(self, run_id: int) -> Any:
        """The document that was kept with the run, or None."""
        with self._transaction() as db:
            query = "SELECT document FROM profiles WHERE run_id = ?"
            row = db.execute(query, [_known(db, run_id)]).fetchone()
            return row and json.loads(zlib.decompress(row[0]))

    def keep(
        self,
        kind: str,
        records: Sequence[Record],
        name: str = "",
        host: str | None = None,
        profile: Any = None,
        uid: str | None = None,
        command: str = "",
    ) -> int:
        """Start a run, or add to the one with `uid`, and give its id. `profile` is anything JSON holds."""
        with self._transaction(writing=True) as db:
            run_id = _add(db, Heading(uid or new_uid(), name, kind, host, command), records)
            if profile is not None:
                document = zlib.compress(json.dumps(profile).encode())
                db.execute("REPLACE INTO profiles VALUES (?, ?)", [run_id, document])
        return run_id

    def merge(self, runs: Mapping[Heading, Sequence[Record]]) -> dict[int, int]:
        """Add the records that no run has yet, all or none. Gives, by run's id, how many were added."""
        with self._transaction(writing=True) as db:
            times = {record.test_time for records in runs.values() for record in records}
            known = defaultdict[Hashable, list[Record]](list)
            for time in times:
                for record in _records(db, "test_time = ?", time):
                    known[record.copy_key].append(record)
            texts, added = {_to_text(one) for alike in known.values() for one in alike}, {}
            for heading, records in runs.items():
                unique = {text: one for one in records if (text := _to_text(one)) not in texts}.values()
                if new := [one for one in unique if not any(map(one.is_copy_of, known[one.copy_key]))]:
                    run_id = _add(db, heading, new)
                    added[run_id] = added.get(run_id, 0) + len(new)
        return added

    def latest(self, count: int) -> list[Record]:
        """The records that were stored last, the latest last."""
        with self._transaction() as db:
            return _records(db, "id > (SELECT max(id) FROM results) - ?", count)

    def rename(self, run_id: int, name: str) -> None:
        with self._transaction(writing=True) as db:
            db.execute("UPDATE runs SET name = ? WHERE id = ?", [_text(name.strip()), _known(db, run_id)])

    def delete(self, ids: Iterable[int]) -> None:
        """If any of `ids` is unknown, nothing is deleted."""
        with self._transaction(writing=True) as db:
            db.executemany("DELETE FROM runs WHERE id = ?", [[_known(db, one)] for one in ids])

    @contextlib.contextmanager
    def _transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            if writing:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            place = self.path if writing or self.path.exists() else ":memory:"
            with contextlib.ExitStack() as stack:

                def connect(place: Path | str) -> sqlite3.Connection:
                    db = sqlite3.connect(place, _BUSY_S, isolation_level=None)
                    return stack.enter_context(contextlib.closing(db))

                db = connect(place)
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                outdated = self._version(db) < VERSION
                if writing:
                    _require_sound(db)
                elif outdated:  # Reading changes no file, which may be read-only, so a copy is upgraded.
                    db.backup(copy := connect(":memory:"))
                    db = copy
                    db.execute("BEGIN")
                if outdated:
                    self._upgrade(db)
                yield db
                db.execute("COMMIT")
        except OSError as error:
            raise UserError(f"Could not use {self.path}: {error.strerror}.") from error
        except (sqlite3.Error, zlib.error, ValueError, TypeError) as error:
            raise UserError(self._explain(error)) from error

    def _version(self, db: sqlite3.Connection) -> int:
        version, owner = (
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("user_version", "application_id")
        )
        if owner != _APPLICATION_ID and (version or db.execute("SELECT 1 FROM sqlite_master").fetchone()):
            raise sqlite3.DatabaseError("it is another program's database")
        if version > VERSION:
            raise UserError(
                f"{self.path} is from a later Llamascope: it has version {version}, and this one knows "
                f"{VERSION}. Upgrade, or set LLAMASCOPE_HOME to another folder."
            )
        return version

    def _upgrade(self, db: sqlite3.Connection) -> None:
        for step in _STEPS[self._version(db) :]:
            for statement in step:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {VERSION}")

    def _explain(self, error: Exception) -> str:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                cure = "Free some space on that disk; the runs that it held are safe"
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                cure = "Close the program that has it open, and try again"
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                cure = "Check its permissions and its disk's space, or set LLAMASCOPE_HOME to another folder"
            case _:
                return (
                    f"The run store {self.path} is damaged: {error}. It has been left as it is. Restore it "
                    "from a backup, or rename it to start a new one."
                )
        return f"Could not use the run store {self.path}: {error}. {cure}."


def new_uid() -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"r{uuid.uuid4().hex[:16]}"


def _known(db: sqlite3.Connection, run_id: int) -> int:
    if not (0 < run_id < 2**63 and db.execute("SELECT 1 FROM runs WHERE id = ?", [run_id]).fetchone()):
        raise UserError(f"There is no run {run_id}. `llamascope runs list` shows those that there are.")
    return run_id


def _to_text(record: Record) -> str:
    return json.dumps(vars(record))


def _require_sound(db: sqlite3.Connection) -> None:
    """A write reads only the pages that it changes, so by itself it would miss damage to the others."""
    (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict.splitlines()[-1])


def _runs(db: sqlite3.Connection, condition: str, *values: object) -> list[Run]:
    query = (
        "SELECT id, uid, name, kind, host, started_at, n_results, models, backends, machine, command, "
        f"id IN (SELECT run_id FROM profiles) FROM runs WHERE {condition} ORDER BY id DESC"
    )
    return [Run._make((*row[:-1], bool(row[-1]))) for row in db.execute(query, values)]


def _records(db: sqlite3.Connection, condition: str, value: object) -> list[Record]:
    rows = db.execute(f"SELECT record FROM results WHERE {condition} ORDER BY id", [value])
    return [decode(Record, json.loads(text)) for (text,) in rows]


def _list(db: sqlite3.Connection, heading: Heading, started_at: str, added: Contents) -> int:
    """Start the run if it is new, and count `added` among its results."""
    find = "SELECT id, models, backends, machine FROM runs WHERE uid = ?"
    if not db.execute(find, [heading.uid]).fetchone():
        db.execute(
            "INSERT INTO runs (uid, name, kind, host, command, started_at) VALUES (?, ?, ?, ?, ?, ?)",
            [*(text and _text(text) for text in heading), started_at],
        )
    run_id, *listed = db.execute(find, [heading.uid]).fetchone()
    lists = (
        "\n".join(dict.fromkeys(filter(None, [*old.split("\n"), *map(_text, new)])))
        for old, new in zip(listed, added, strict=True)
    )
    db.execute(
        "UPDATE runs SET n_results = n_results + ?, models = ?, backends = ?, machine = ? WHERE id = ?",
        [len(added.models), *lists, run_id],
    )
    return run_id


def _add(db: sqlite3.Connection, heading: Heading, records: Sequence[Record]) -> int:
    started_at = min((one.test_time for one in records if one.test_time), default=now())
    contents = Contents(
        [one.model for one in records],
        [one.backend for one in records],
        [name or "" for one in records for name in (one.cpu_info, one.gpu_info)],
    )
    run_id = _list(db, heading, started_at, contents)
    db.executemany(
        "INSERT INTO results (run_id, test_time, record) VALUES (?, ?, ?)",
        [(run_id, one.test_time, _to_text(one)) for one in records],
    )
    return run_id
