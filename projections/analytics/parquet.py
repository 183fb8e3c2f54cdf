"""Reads and writes the segments' Parquet files."""

from collections.abc import Iterable

from backtrail.projections.analytics.database import Database, parquet, quoted
from backtrail.projections.analytics.store import Segment, Store


def scan(store: Store, segments: Iterable[Segment], table: str) -> str:
    """Return the SQL that reads one table from these segments."""
    return parquet(store.data / segment.file(table) for segment in segments)


def write(db: Database, store: Store, segment: Segment, table: str, query: str) -> None:
    """Store a query's rows as one table of a segment."""
    db.execute(f"COPY ({query}) TO {quoted(store.data / segment.file(table))}")
