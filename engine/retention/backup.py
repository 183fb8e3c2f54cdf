"""Writes the whole log, with its archives, to one file."""

import asyncio
import math
import time
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

from backtrail.engine.engine import Engine
from backtrail.engine.importers.span_buffer import SpanBuffer
from backtrail.engine.log.commit_file import CommitFile, Row, sync
from backtrail.engine.log.protocol import PARTITIONS, Stored
from backtrail.engine.nats.names import address
from backtrail.engine.retention.locking import exclusive, refuse_while_forgetting, whole_log
from backtrail.engine.runtime.fingerprints import FINGERPRINTS
from backtrail.errors import BacktrailError, DamagedLog, InvalidInput
from backtrail.events import Journal, Json
from backtrail.events.commit import decode_header
from backtrail.projections.analytics.catchup import Progress


@dataclass
class BackupSummary:
    """The file that a backup wrote, and how much it holds."""

    file: Path
    runs: int = 0
    commits: int = 0
    unreadable: int = 0
    """Messages in the log's streams that are not commits, and were left out."""


async def backup(engine: Engine, path: str | Path, progress: Progress) -> BackupSummary:
    """Write the log, and the received spans that are not in it yet, to a new file."""
    # First, so that a span which moves to the log meanwhile is in both, rather than neither.
    extras = {"spans": await asyncio.to_thread(_buffered_spans, engine.home)}
    async with exclusive(engine.log) as log:
        home = server.home if (server := engine.backend.server) else engine.home
        summary = BackupSummary(_destination(Path(path), home))
        await refuse_while_forgetting(log)
        losses = await log.audit.unacknowledged()
        edition, now, ends = await log.edition(), time.time(), await log.ends()
        draft = CommitFile(Path(f"{summary.file}.partial"), "No backup was made.")
        try:
            await asyncio.to_thread(draft.discard)
            await asyncio.to_thread(draft.create)
            async for partition, batch in whole_log(log, None, ends, progress):
                await asyncio.to_thread(_add, draft, partition, batch, summary)
            await refuse_while_forgetting(log)
            if await log.edition() != edition:
                raise BacktrailError("A run was forgotten meanwhile. Run this again.")
            archived = [each.runs for each in log.catalog.archives]
            about = {"kind": "backup", "id": token_hex(16), "at": now, "archived": archived}
            await asyncio.to_thread(draft.finish, about | {"extras": extras, "losses": losses})
            with draft.explained():
                sync(draft.path.replace(summary.file).parent)
        finally:
            draft.discard()
    return summary


def _destination(path: Path, home: Path) -> Path:
    path = path.expanduser().resolve()
    if path.exists():
        raise InvalidInput(f"{path} exists, and a backup replaces nothing. Name a new file.")
    if path.is_relative_to(home):
        raise InvalidInput(f"{path} would be lost with the home, {home}. Name a file outside it.")
    return path


def _buffered_spans(home: Path) -> list[tuple[Json, bool]]:
    buffer = SpanBuffer(home)
    arrivals = (each for due in buffer.due(math.inf, -1) for each in buffer.arrivals(due.trace))
    return [(span._asdict(), is_entry) for span, is_entry in arrivals]


def _add(draft: CommitFile, partition: int, batch: list[Stored], summary: BackupSummary) -> None:
    rows = []
    for seq, data in batch:
        try:
            head = decode_header(data)
        except DamagedLog:
            summary.unreadable += 1
            continue
        if head.space != "log" or head.name.startswith(FINGERPRINTS):  # the rest is this log's own
            journal = address(Journal(head.name, head.space))
            rows.append(Row(seq * PARTITIONS + partition, journal, data))
            summary.runs += head.space == "run" and not head.offset
    summary.commits += len(rows)
    draft.add(rows)
