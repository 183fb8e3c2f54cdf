"""The segments' files, as DuckDB reads and writes them."""

from collections.abc import Iterable

from backtrail.projections.analytics.database import Database, parquet, quoted
from backtrail.projections.analytics.store import Segment, Store


def scan(store: Store, segments: Iterable[Segment], table: str) -> str:
    return parquet(store.data / segment.file(table) for segment in segments)


def write(db: Database, store: Store, segment: Segment, table: str, query: str) -> None:
    db.execute(f"COPY ({query}) TO {quoted(store.data / segment.file(table))}")
