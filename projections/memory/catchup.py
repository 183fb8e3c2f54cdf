"""Brings the memory's cache up to the end of the log, a batch of commits at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeAlias
from zlib import crc32

from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events.commit import decode_commit
from backtrail.projections.analytics.catchup import CommitSource
from backtrail.projections.analytics.store import Cursor
from backtrail.projections.evolve import fold
from backtrail.projections.memory.decisions import decisions_in, outcome_of, scope_of
from backtrail.projections.memory.store import Episode, Outdated, Store, erase
from backtrail.projections.state import RunState

Load: TypeAlias = Callable[[str], Awaitable[RunState]]


async def catch_up(store: Store, log: CommitSource, load: Load) -> None:
    cursors = await asyncio.to_thread(store.cursors)
    for partition, end in enumerate(await log.ends()):
        cursor = cursors.get(partition, Cursor())
        if cursor.seq == end:
            continue
        if cursor.seq > end or not await _still_holds(log, partition, cursor):
            await asyncio.to_thread(erase, store.folder)
            raise Outdated
        reader = _Reader()
        async for commits in log.scan(partition, cursor.seq, end):
            if not commits:
                continue
            episodes, unseen = await asyncio.to_thread(reader.read, commits)
            for run_id in unseen:
                with suppress(DamagedLog, RunNotFound):
                    episodes.append(_episode(await load(run_id)))
            reached = Cursor(seq=commits[-1][0], checksum=crc32(commits[-1][1]))
            await asyncio.to_thread(store.add, partition, cursor, reached, episodes)
            cursor = reached


async def _still_holds(log: CommitSource, partition: int, cursor: Cursor) -> bool:
    if cursor.checksum is None:
        return True
    found = [c async for batch in log.scan(partition, cursor.seq - 1, cursor.seq) for c in batch]
    return all(crc32(commit) == cursor.checksum for _, commit in found)


class _Reader:
    """Folds the runs that it sees from their start, and holds only those that are still open."""

    def __init__(self) -> None:
        self._open: dict[str, RunState] = {}

    def read(self, commits: Sequence[tuple[int, bytes]]) -> tuple[list[Episode], list[str]]:
        """The runs that ended or were judged: those seen whole, and the ids of the others."""
        episodes, unseen = [], {}
        for _, data in commits:
            try:
                commit = decode_commit(data)
            except DamagedLog:
                continue  # its run has a gap now, and is never loaded
            if commit.space != "run":
                continue
            run = self._open.pop(commit.name, None) or RunState(commit.name)
            if run.events == commit.offset and not (run := fold(run, commit.events)).continues:
                if run.ended:
                    episodes.append(_episode(run))
                else:
                    self._open[run.id] = run
            elif any(event.type in ("run.ended", "verdict") for event in commit.events):
                unseen[run.id] = True
        return episodes, list(unseen)


def _episode(run: RunState) -> Episode:
    return Episode(run.id, scope_of(run), outcome_of(run), decisions_in(run))
