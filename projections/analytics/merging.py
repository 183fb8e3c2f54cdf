"""Merges the newest segments, since each file adds to the time of every query that reads it."""

from collections.abc import Sequence

from backtrail.projections.analytics.database import Database
from backtrail.projections.analytics.parquet import scan, write
from backtrail.projections.analytics.store import DERIVED_TABLES, FACT_TABLES, Segment, Store

_FULL_OF_FACTS, _FULL_OF_EVENTS = 700_000, 100_000
"""A segment that stands for this many events is never written again."""
_TINY = 2000
_AT_ONCE = 3

Segments = tuple[Segment, ...]


def merged_facts(db: Database, store: Store, segments: Segments) -> Segments:
    """Merge the newest segments' derived tables if it is due, and return the segments left."""
    kept, parts = _split(segments, _FULL_OF_FACTS)
    if not parts:
        return segments
    whole = _joined(parts)
    for table in DERIVED_TABLES:
        query = f"FROM {scan(store, parts, table)}"
        if table in FACT_TABLES:
            query += f" ANTI JOIN {scan(store, parts, 'replaced')} AS old USING (key)"
        elif table == "replaced":
            query += f" ANTI JOIN {scan(store, parts, 'runs')} AS merged USING (key)"
        write(db, store, whole, table, query)
    return *kept, whole


def merged_events(db: Database, store: Store, segments: Segments) -> Segments:
    """Merge the newest segments' events if it is due, and return the segments left."""
    kept, parts = _split(segments, _FULL_OF_EVENTS)
    if not parts:
        return segments
    write(db, store, whole := _joined(parts), "events", f"FROM {scan(store, parts, 'events')}")
    return *kept, whole


def _split(segments: Segments, full: int) -> tuple[Segments, Segments]:
    """Return the segments to keep, and those to merge. One far larger than all after it stays."""
    start, newer = len(segments), 0
    for index in reversed(range(len(segments))):
        if (events := segments[index].events) >= full:
            break
        if events <= max(4 * newer, _TINY) or not newer:
            start = index
        newer += events
    if len(segments) - start < _AT_ONCE:
        return segments, ()
    return segments[:start], segments[start:]


def _joined(parts: Sequence[Segment]) -> Segment:
    return Segment(
        first_batch=parts[0].first_batch,
        last_batch=parts[-1].last_batch,
        events=sum(part.events for part in parts),
    )
