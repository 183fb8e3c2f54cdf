"""Brings the cache up to the end of the log. DuckDB works on a batch while the next is fetched."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager, contextmanager
from operator import ge
from pathlib import Path
from typing import Protocol, TypeAlias
from zlib import crc32

import duckdb

from backtrail.errors import BacktrailError, DamagedLog
from backtrail.events import Event, Journal, Position
from backtrail.events.review_journal import REVIEW_JOURNAL
from backtrail.projections.analytics.segments import Batch, SegmentWriter
from backtrail.projections.analytics.snapshot import Snapshot
from backtrail.projections.analytics.store import Cursor, Manifest, Store
from backtrail.projections.clustering import RULES_VERSION
from backtrail.projections.findings.effects import Declared, declared_writes

CACHE_FORMAT = 15
"""Any change to what the segments hold, or to how it is derived, needs a new number."""
BATCH_BYTES = 48 * 2**20

Progress: TypeAlias = Callable[[float, float], None]


class CommitSource(Protocol):
    """The part of a log that a cache reads."""

    async def edition(self) -> str: ...

    async def ends(self) -> list[int]: ...

    async def read(self, journal: Journal, /) -> tuple[Sequence[Event], Position]: ...

    def scan(
        self, partition: int, after: int, until: int
    ) -> AsyncIterator[list[tuple[int, bytes]]]: ...


@asynccontextmanager
async def caught_up(
    log: CommitSource, folder: Path, *, rebuild: bool = False, progress: Progress | None = None
) -> AsyncIterator[Snapshot]:
    """Update the cache, and yield a fixed view of at least all that the log held on entry.

    Callers that wait for the lock together share one update, even while the log goes on growing.
    """
    store, on_entry = Store(folder), await log.ends()
    with _explained(folder), ExitStack() as leases:
        async with store.locked():
            edition, ends, declared = await log.edition(), await log.ends(), await _declared(log)
            source = f"{edition} format {CACHE_FORMAT} rules {RULES_VERSION} writes {declared}"
            manifest = None if rebuild else await asyncio.to_thread(store.read)
            if not (
                manifest and manifest.source == source and await _matches_log(log, manifest, ends)
            ):
                manifest = Manifest(source=source, cursors=(Cursor(),) * len(ends))
            elif all(map(ge, reached := [cursor.seq for cursor in manifest.cursors], on_entry)):
                ends = reached
            with store.lease(manifest) as scratch:
                writer = SegmentWriter(store, scratch, declared)
                manifest = await _extend(log, store, writer, manifest, ends, scratch, progress)
            await asyncio.to_thread(store.sweep, manifest)
            scratch = leases.enter_context(store.lease(manifest))
        yield Snapshot(store, manifest, scratch)


async def _declared(log: CommitSource) -> Declared:
    try:
        return declared_writes((await log.read(REVIEW_JOURNAL))[0])
    except DamagedLog:  # a report says so when it reads the notes; a repair must still run
        return {}


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, duckdb.IOException, duckdb.InvalidInputException) as error:
        raise BacktrailError(
            f"The analytics cache in {folder} cannot be used: {error}. The log is unharmed."
        ).with_remedy("See that the disk has room, then run `backtrail rebuild`.") from error


async def _matches_log(log: CommitSource, manifest: Manifest, ends: list[int]) -> bool:
    async def holds(partition: int, cursor: Cursor) -> bool:
        if cursor.checksum is not None:
            async for commits in log.scan(partition, cursor.seq - 1, cursor.seq):
                if commits and crc32(commits[-1][1]) != cursor.checksum:
                    return False
        return cursor.seq <= ends[partition]

    return all(await asyncio.gather(*(holds(*each) for each in enumerate(manifest.cursors))))


async def _extend(
    log: CommitSource,
    store: Store,
    writer: SegmentWriter,
    manifest: Manifest,
    ends: list[int],
    scratch: Path,
    progress: Progress | None,
) -> Manifest:
    # Threads only write new files. Publishing stays in this task, so it ends with the lock.
    start = sum(cursor.seq for cursor in manifest.cursors)
    if start < sum(ends) or not manifest.segments:
        async with aclosing(_batches(log, manifest.cursors, ends, scratch)) as batches:
            batch = await anext(batches, None)
            while batch:
                writing = asyncio.create_task(asyncio.to_thread(writer.add, manifest, batch))
                try:
                    batch = await anext(batches, None)
                finally:
                    manifest = store.publish(await writing)
                if progress:
                    progress(sum(c.seq for c in manifest.cursors) - start, sum(ends) - start)
    if not manifest.families:
        manifest = store.publish(await asyncio.to_thread(writer.cluster, manifest))
    if manifest.comparison_is_due:
        manifest = store.publish(await asyncio.to_thread(writer.compare, manifest))
    return manifest


async def _batches(
    log: CommitSource, start: tuple[Cursor, ...], ends: list[int], scratch: Path
) -> AsyncGenerator[Batch]:
    cursors, count = list(start), len(ends)
    batch = Batch(scratch)
    for partition, end in enumerate(ends):
        async for commits in log.scan(partition, cursors[partition].seq, end):
            if not commits:
                continue
            numbered = [(seq * count + partition, commit) for seq, commit in commits]
            await asyncio.to_thread(batch.write, numbered)
            cursors[partition] = Cursor(seq=commits[-1][0], checksum=crc32(commits[-1][1]))
            if batch.size >= BATCH_BYTES:
                batch.cursors = tuple(cursors)
                yield batch
                batch = Batch(scratch)
        if cursors[partition].seq < end:  # the last commits have been erased
            cursors[partition] = Cursor(seq=end)
    batch.cursors = tuple(cursors)
    yield batch
