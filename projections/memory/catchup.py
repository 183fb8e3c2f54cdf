"""Brings the memory's cache up to the end of the log, a batch of commits at a time."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from zlib import crc32

from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events.commit import decode_commit
from backtrail.projections.analytics.catchup import CommitSource
from backtrail.projections.analytics.store import Cursor
from backtrail.projections.memory.decisions import decisions_in
from backtrail.projections.memory.scopes import Load, scope_of
from backtrail.projections.memory.store import Episode, Outdated, Store, erase
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState


async def catch_up(store: Store, log: CommitSource, load: Load) -> None:
    """Add the decisions of newly ended runs to the store. Raises `Outdated` to start again."""
    cursors = await asyncio.to_thread(store.cursors)
    for partition, end in enumerate(await log.ends()):
        cursor = cursors.get(partition, Cursor())
        if cursor.seq == end:
            continue
        if cursor.seq > end or not await _still_holds(log, partition, cursor):
            await asyncio.to_thread(erase, store.folder.parent)
            raise Outdated
        reader = _Reader()
        async for commits in log.scan(partition, cursor.seq, end):
            if not commits:
                continue
            episodes = []
            for run_id, run in (await asyncio.to_thread(reader.read, commits)).items():
                with suppress(DamagedLog, RunNotFound):
                    episodes.append(await _episode(run or await load(run_id), load))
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

    def read(self, commits: Sequence[tuple[int, bytes]]) -> dict[str, RunState | None]:
        """The runs that ended or were judged, by id. None for one that was not seen whole."""
        ended: dict[str, RunState | None] = {}
        for _, data in commits:
            try:
                commit = decode_commit(data)
            except DamagedLog:
                continue  # its run has a gap now, and is never loaded
            if commit.space != "run":
                continue
            run = self._open.pop(commit.name, None) or RunState(commit.name)
            if run.events == commit.offset:
                run = fold(run, commit.events)
                if run.ended:
                    ended[run.id] = run
                else:
                    self._open[run.id] = run
            elif any(event.type in ("run.ended", "verdict") for event in commit.events):
                ended[run.id] = None
        return ended


async def _episode(run: RunState, load: Load) -> Episode:
    return Episode(run.id, await scope_of(run, load), run.outcome, decisions_in(run))
