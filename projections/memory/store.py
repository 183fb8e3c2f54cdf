"""The memory's cache on disk: a SQLite file for each embedding model.

Invariants:
- A file is open only under the folder's lock, so erasing it never pulls it from under anyone.
- Rows are written together with the log position that they cover, and only if that position has
  not moved. So two processes never add a run twice, or put an older view over a newer one.
- Each file has a random epoch. Work that began before an erasure cannot land after it.
"""

import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from filelock import FileLock

from backtrail.errors import BacktrailError
from backtrail.projections.analytics.store import Cursor
from backtrail.projections.memory.decisions import Decision

FORMAT = 1
"""Any change to the tables, or to what is derived for them, needs a new number."""

FOLDER = "memory"
_TABLES = """
BEGIN;
CREATE TABLE cursors (partition INTEGER PRIMARY KEY, seq INTEGER, checksum INTEGER);
CREATE TABLE triggers (
    id INTEGER PRIMARY KEY, scope TEXT, text TEXT, latest REAL, embedded INTEGER DEFAULT 0,
    UNIQUE (scope, text)
);
CREATE INDEX unembedded ON triggers (scope, latest) WHERE NOT embedded;
CREATE TABLE vectors (id INTEGER PRIMARY KEY, scope TEXT, trigger INTEGER UNIQUE, vector BLOB);
CREATE INDEX vectors_by_scope ON vectors (scope);
CREATE TABLE decisions (
    run_id TEXT, number INTEGER, run_outcome TEXT, trigger INTEGER,
    action TEXT, args TEXT, reason TEXT, result TEXT, succeeded INTEGER, at REAL,
    PRIMARY KEY (run_id, number)
);
CREATE INDEX decisions_by_trigger ON decisions (trigger, at, action, succeeded);
CREATE TABLE about (log TEXT, epoch TEXT);
"""


class Outdated(Exception):
    """Another caller erased or extended the cache meanwhile, so the work must start again."""


class Episode(NamedTuple):
    """What is remembered of one run."""

    run_id: str
    scope: str
    outcome: str
    decisions: Sequence[Decision]


def erase(home: Path) -> None:
    """Delete the cache of every memory in this home."""
    if (home / FOLDER).exists():
        with _locked(home / FOLDER) as data:
            shutil.rmtree(data)


@dataclass(frozen=True)
class Store:
    """One cache file, until it is erased. Every method blocks, and may raise `Outdated`."""

    folder: Path
    file: str
    epoch: str

    @classmethod
    def open(cls, folder: Path, model: str, log: str) -> "Store":
        """Open the cache, starting afresh if it is missing, damaged or from another log."""
        file = f"{FORMAT}-{sha256(model.encode()).hexdigest()[:16]}.sqlite"
        with _locked(folder) as data:
            known_log, epoch = _about(data / file)
            if known_log != log:
                (data / file).unlink(missing_ok=True)
                epoch = uuid4().hex
                with _transaction(data / file) as db:
                    db.executescript(_TABLES)
                    db.execute("INSERT INTO about VALUES (?, ?)", (log, epoch))
        return cls(folder, file, epoch)

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        with _locked(self.folder) as data:
            if _about(path := data / self.file)[1] != self.epoch:
                raise Outdated
            try:
                with _transaction(path) as db:
                    yield db
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
                    raise
                path.unlink()
                raise Outdated from error

    def cursors(self) -> dict[int, Cursor]:
        with self.connection() as db:
            return _cursors(db)

    def add(self, partition: int, old: Cursor, new: Cursor, episodes: Sequence[Episode]) -> None:
        with self.connection() as db:
            if _cursors(db).get(partition, Cursor()) != old:
                raise Outdated
            db.execute("REPLACE INTO cursors VALUES (?, ?, ?)", (partition, new.seq, new.checksum))
            for run_id, scope, outcome, decisions in episodes:
                db.execute("DELETE FROM decisions WHERE run_id = ?", (run_id,))
                for number, decision in enumerate(decisions):
                    [(trigger,)] = db.execute(
                        "INSERT INTO triggers (scope, text, latest) VALUES (?, ?, ?) "
                        "ON CONFLICT DO UPDATE SET latest = max(latest, excluded.latest) "
                        "RETURNING id",
                        (scope, decision.trigger, decision.at),
                    )
                    db.execute(
                        "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                        (run_id, number, outcome, trigger, *decision[1:]),
                    )

    def unembedded(self, scope: str, since: float, limit: int) -> dict[int, str]:
        with self.connection() as db:
            found = db.execute(
                "SELECT id, text FROM triggers INDEXED BY unembedded "
                "WHERE NOT embedded AND scope = ? AND latest >= ? LIMIT ?",
                (scope, since, limit),
            )
            return dict(found)

    def add_vectors(self, scope: str, vectors: dict[int, bytes]) -> None:
        with self.connection() as db:
            for trigger, vector in vectors.items():
                db.execute("UPDATE triggers SET embedded = 1 WHERE id = ?", (trigger,))
                db.execute(
                    "INSERT OR IGNORE INTO vectors VALUES (NULL, ?, ?, ?)", (scope, trigger, vector)
                )

    def vectors(self, scope: str, after: int) -> list[tuple[int, int, bytes]]:
        """Rows of (id, trigger, vector), in the order added."""
        with self.connection() as db:
            return db.execute(
                "SELECT id, trigger, vector FROM vectors WHERE scope = ? AND id > ? ORDER BY id",
                (scope, after),
            ).fetchall()


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            (data := folder / "data").mkdir(exist_ok=True)
            yield data
    except (OSError, sqlite3.OperationalError) as error:
        raise BacktrailError(
            f"The memory cache in {folder} cannot be used: {error}. The log is unharmed. "
            "See that the disk has room, or delete that folder."
        ) from error


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path)) as db, db:
        yield db


def _about(path: Path) -> tuple[str, str]:
    try:
        with _transaction(path) as db:
            log, epoch = db.execute("SELECT log, epoch FROM about").fetchone()
            return log, epoch
    except sqlite3.DatabaseError:
        return "", ""


def _cursors(db: sqlite3.Connection) -> dict[int, Cursor]:
    rows = db.execute("SELECT partition, seq, checksum FROM cursors")
    return {partition: Cursor(seq=seq, checksum=checksum) for partition, seq, checksum in rows}
