"""Commits in a SQLite file: the format of archives and of backups. Every method blocks."""

import hashlib
import math
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from backtrail.engine.log.protocol import Stored
from backtrail.errors import BacktrailError
from backtrail.events import Json

FORMAT = 1
_APPLICATION = int.from_bytes(b"BTrl")
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE about (json TEXT NOT NULL);
CREATE TABLE commits (seq INTEGER PRIMARY KEY, journal TEXT NOT NULL, data BLOB NOT NULL);
CREATE INDEX by_journal ON commits (journal);
"""
# A draft that fails is thrown away, and `finish` syncs one that does not.
_DRAFT = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
_WAIT_FOR_LOCK = 600


class UnusableFile(BacktrailError):
    """A file cannot be read. Unlike a `DamagedLog`, readers do not pass over it."""


class Row(NamedTuple):
    """One commit in the file."""

    seq: int
    journal: str
    """`<space>.<digest>`, as its subject ends."""
    data: bytes


class Checksum:
    """A checksum of a set of rows, in any order."""

    def __init__(self) -> None:
        self._sum = 0

    def add(self, rows: Iterable[Row]) -> None:
        for seq, journal, data in rows:
            hashed = hashlib.sha256(b"%d %b %b" % (seq, journal.encode(), data))
            self._sum += int.from_bytes(hashed.digest())

    def __str__(self) -> str:
        return f"{self._sum % 2**256:064x}"


class CommitFile:
    """Writes, verifies and reads one such file."""

    def __init__(self, path: Path, advice: str) -> None:
        """`advice` ends every error about the file."""
        self.path, self._advice = path, advice
        self._written = Checksum()

    def create(self) -> None:
        with self.explained():
            self.path.touch(0o600, exist_ok=False)
            with closing(sqlite3.connect(self.path)) as db:
                db.executescript(f"{_DRAFT} {_SCHEMA}")

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def add(self, rows: list[Row]) -> None:
        self._written.add(rows)
        with self._open(draft=True) as db:
            packed = ((seq, journal, zlib.compress(data)) for seq, journal, data in rows)
            db.executemany("INSERT INTO commits VALUES (?, ?, ?)", packed)

    def finish(self, about: dict[str, Json]) -> str:
        """Sync the file, read it back, and return its checksum."""
        checksum = str(self._written)
        with self._open(draft=True) as db:
            text = to_json(about | {"checksum": checksum}).decode()
            db.execute("INSERT INTO about VALUES (?)", (text,))
        with self.explained():
            sync(self.path)
        self.verify(checksum)
        return checksum

    def verify(self, checksum: str) -> None:
        found = Checksum()
        with self._open() as db:
            [(verdict,)] = db.execute("PRAGMA integrity_check(1)")
            rows = db.execute("SELECT seq, journal, data FROM commits")
            found.add(Row(seq, journal, zlib.decompress(data)) for seq, journal, data in rows)
        if verdict != "ok" or str(found) != checksum:
            raise self.unusable("it does not hold the commits that were written to it")

    def about(self) -> dict[str, Json]:
        with self._open() as db:
            [(text,)] = db.execute("SELECT json FROM about")
            return dict(from_json(text))

    def journals(self) -> dict[str, list[int]]:
        """The sequences of each journal, in order."""
        found: dict[str, list[int]] = {}
        with self._open() as db:
            for journal, seq in db.execute("SELECT journal, seq FROM commits ORDER BY 1, 2"):
                found.setdefault(journal, []).append(seq)
        return found

    def of_journals(self, journals: Iterable[str], size: float = math.inf) -> list[list[Stored]]:
        """The commits of each, in order. It stops after the journal that passes `size` bytes."""
        found = []
        query = "SELECT seq, data FROM commits WHERE journal = ? ORDER BY seq"
        with self._open() as db:
            for journal in journals:
                rows = db.execute(query, (journal,))
                found.append([(seq, zlib.decompress(data)) for seq, data in rows])
                if (size := size - sum(len(data) for _, data in found[-1])) <= 0:
                    break
        return found

    def between(self, after: int, until: int, size: int) -> tuple[list[Stored], int]:
        """About `size` bytes of commits, and the sequence up to which that is all of them."""
        found = []
        query = "SELECT seq, data FROM commits WHERE seq > ? AND seq <= ? ORDER BY seq"
        with self._open() as db:
            for seq, packed in db.execute(query, (after, until)):
                found.append((seq, data := zlib.decompress(packed)))
                if (size := size - len(data)) <= 0:
                    return found, seq
        return found, until

    def erase(self, journals: Iterable[str], after: int = 0) -> None:
        """Erase these journals' commits whose sequence is past `after`."""
        statement = "DELETE FROM commits WHERE journal = ? AND seq > ?"
        with self._open() as db:
            db.execute("PRAGMA synchronous = EXTRA")
            db.executemany(statement, ((journal, after) for journal in journals))
            db.commit()
            db.execute("VACUUM")  # a page that was once split may hold a stale copy of a row

    def unusable(self, cause: object) -> UnusableFile:
        return UnusableFile(f"{self.path} cannot be used: {cause}.").with_remedy(self._advice)

    @contextmanager
    def _open(self, draft: bool = False) -> Iterator[sqlite3.Connection]:
        # Writable even to read, so that SQLite can roll back an erasure that was killed.
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        with self.explained():
            self.path.stat()  # it says why, where SQLite only says that it cannot open the file
            with closing(sqlite3.connect(uri, timeout=_WAIT_FOR_LOCK, uri=True)) as db, db:
                self._check_format(db)
                db.execute("PRAGMA secure_delete = ON")
                if draft:
                    db.executescript(_DRAFT)
                yield db

    def _check_format(self, db: sqlite3.Connection) -> None:
        [(application,)] = db.execute("PRAGMA application_id")
        [(version,)] = db.execute("PRAGMA user_version")
        if application != _APPLICATION:
            raise self.unusable("Backtrail did not write it")
        if version != FORMAT:
            raise self.unusable(f"it has format {version}, and this release reads {FORMAT}")

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.unusable(error.strerror) from None
        except (sqlite3.Error, zlib.error) as error:
            raise self.unusable(error) from None


def sync(path: Path) -> None:
    """Flush a file's bytes, or a folder's names, to the disk."""
    if (is_folder := path.is_dir()) and os.name != "posix":
        return  # Windows cannot open a folder, and flushes only a file that is open for writing
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
