"""Spans that have been acknowledged and are not yet in the log. Every method blocks."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from backtrail.engine.importers.spans import Span
from backtrail.errors import ServerError

SUFFIX = "~trace"
"""Added to a trace's id where a run that the engine drives has taken it."""

_FILE = "spans.sqlite"
_SCHEMA = """
PRAGMA synchronous = EXTRA;
PRAGMA secure_delete = ON;  -- so that no copy of a run's content stays behind
CREATE TABLE IF NOT EXISTS spans (
    trace TEXT, id TEXT, is_entry INTEGER, received REAL, due REAL, span TEXT, UNIQUE (trace, id)
);
CREATE INDEX IF NOT EXISTS schedule ON spans (trace, due, received, is_entry);
"""


class Arrival(NamedTuple):
    """A span as it was received."""

    span: Span
    is_entry: bool
    """Its parent, if any, is in another process. Such a span ends after all below it."""


class Due(NamedTuple):
    """A trace whose buffered spans are due to be stored."""

    trace: str
    has_entry: bool
    last_received: float


class SpanBuffer:
    """Keeps received spans in a SQLite file in the home, until the log has them."""

    def __init__(self, home: Path) -> None:
        self._path = home / _FILE
        self._path.touch(0o600)

    def add(self, arrivals: Iterable[Arrival], now: float, due: float) -> None:
        rows = (
            (span.trace_id, span.id, is_entry, now, due, json.dumps(span._asdict()))
            for span, is_entry in arrivals
        )
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO spans VALUES (?, ?, ?, ?, ?, ?)", rows)

    def due(self, now: float, limit: int) -> list[Due]:
        """The traces whose latest span is due. SQLite takes `due` from the row with the maximum."""
        with self._transaction() as db:
            found = db.execute(
                "SELECT trace, sum(is_entry) > 0, max(received) FROM spans "
                "GROUP BY trace HAVING due <= ? LIMIT ?",
                (now, limit),
            )
            return [Due(*row) for row in found]

    def arrivals(self, trace: str) -> list[Arrival]:
        with self._transaction() as db:
            found = db.execute("SELECT span, is_entry FROM spans WHERE trace = ?", (trace,))
            return [Arrival(Span(**json.loads(span)), bool(entry)) for span, entry in found]

    def update(self, stored: Iterable[Span], postponed: Iterable[tuple[Due, float]]) -> None:
        with self._transaction() as db:
            db.executemany(
                "DELETE FROM spans WHERE trace = ? AND id = ?",
                ((span.trace_id, span.id) for span in stored),
            )
            # A span that has come meanwhile keeps its time: it may be the one that is waited for.
            db.executemany(
                "UPDATE spans SET due = ? WHERE trace = ? AND received = ?",
                ((until, due.trace, due.last_received) for due, until in postponed),
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=30)) as db, db:
                db.executescript(_SCHEMA)
                yield db
        except sqlite3.Error as error:
            raise ServerError(f"Spans cannot be kept in {self._path}: {error}.") from None


def erase(home: Path, run_id: str) -> None:
    """Overwrite the spans that still wait to be added to this run."""
    if (home / _FILE).exists():
        buffer = SpanBuffer(home)
        buffer.update((span for span, _ in buffer.arrivals(run_id.partition(SUFFIX)[0])), ())
