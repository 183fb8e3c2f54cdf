"""Fills an empty log from a backup. Runs that can go on come last, after all that they rely on."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pydantic_core import from_json, to_json

from backtrail.engine.engine import Engine
from backtrail.engine.importers.span_buffer import Arrival, SpanBuffer
from backtrail.engine.importers.spans import Span
from backtrail.engine.log import catalog
from backtrail.engine.log.commit_file import CommitFile
from backtrail.engine.log.protocol import Conflict, Log, Stored, Wake, WasForgotten, digest
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.engine.nats.names import address
from backtrail.engine.retention.archiving import archive
from backtrail.engine.retention.locking import exclusive, no_progress, whole_log
from backtrail.engine.runtime.concurrency import for_each
from backtrail.engine.runtime.definitions import Definitions
from backtrail.errors import DamagedLog, InvalidInput
from backtrail.events import START, Event, Journal, KeyReserved, Notice, Paused, Position
from backtrail.events.commit import decode_commit, decode_header, encode_event
from backtrail.events.retention import Restoring
from backtrail.projections.analytics.catchup import Progress
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState

_SOURCE = Journal("restoring", "log")
_JOURNALS_PER_READ, _BYTES_PER_READ = 512, 16 * 2**20
_LOST = 2**53
"""A sequence that no commit has."""
_WHY_HELD = "Restored from a backup. It does nothing until a person answers or resumes it."
_WHY_PAUSED = "See what it did after the backup was made, then resume it."


@dataclass
class RestoreSummary:
    """What a restore brought back, and which runs need a person's attention."""

    made_at: datetime
    runs: int = 0
    paused: list[str] = field(default_factory=list)
    """Runs that would go on by themselves, and might repeat a write made after the backup."""
    waiting: list[str] = field(default_factory=list)
    """Runs that wait for a person, who may have answered once already."""
    clashes: list[str] = field(default_factory=list)
    """Journals that someone began in this log during the restore, and that were left alone."""


async def restore(
    engine: Engine, path: str | Path, pause: bool, progress: Progress
) -> RestoreSummary:
    """Fill an empty log and the span buffer from a backup, and archive what was archived."""
    file = CommitFile(Path(path).expanduser(), "Name a file that `backtrail backup` made.")
    about = await asyncio.to_thread(file.about)
    if about["kind"] != "backup":
        raise file.unusable("it is an archive, which holds only part of a log")
    await asyncio.to_thread(file.verify, about["checksum"])
    summary = RestoreSummary(datetime.fromtimestamp(about["at"], UTC))
    async with exclusive(engine.log) as log:
        await _claim(log, about["id"])
        await log.audit.inherit(about.get("losses", ()))
        await _Restorer(log, file, pause, summary).fill(progress)
    if about["archived"]:
        was_archived = catalog.listed_in(about["archived"])
        await archive(log, lambda run_id, _: was_archived(digest(run_id)), progress=progress)
    if arrivals := [Arrival(Span(**span), is_entry) for span, is_entry in about["extras"]["spans"]]:
        now = engine.services.clock()
        await asyncio.to_thread(SpanBuffer(engine.home).add, arrivals, now, now)
    return summary


async def _claim(log: Log, backup_id: str) -> None:
    """Reserve the log for this backup. It must be empty, or hold an earlier try at the same one."""
    if not (await log.read(_SOURCE)).events and await _is_empty(log):
        with suppress(Conflict):
            restoring = Restoring(at=time.time(), backup=backup_id)
            await log.append(_SOURCE, START, [encode_event(restoring)])
    sources = (await log.read(_SOURCE)).events
    if not any(isinstance(each, Restoring) and each.backup == backup_id for each in sources):
        raise InvalidInput(
            "This log is in use, and a restore never replaces or merges. Nothing was changed. "
            "Set BACKTRAIL_HOME to a new folder, or BACKTRAIL_NATS_URL to an empty server."
        )


async def _is_empty(log: Log) -> bool:
    async for _, batch in whole_log(log, None, await log.ends()):
        if any(decode_header(data).space not in ("log", "definition") for _, data in batch):
            return False
    return True


class _Restorer:
    def __init__(
        self, log: ArchivedLog, file: CommitFile, pause: bool, summary: RestoreSummary
    ) -> None:
        self._log, self._file, self._pause, self._summary = log, file, pause, summary
        self._journals: dict[str, list[int]] = {}
        self._open_runs: list[str] = []

    async def fill(self, progress: Progress) -> None:
        self._journals = await asyncio.to_thread(self._file.journals)
        await self._in_batches(list(self._journals), self._restore, progress)
        await self._in_batches(self._open_runs, self._restore_open_run, no_progress)

    async def _in_batches(
        self,
        names: list[str],
        restore: Callable[[list[Stored]], Awaitable[None]],
        progress: Progress,
    ) -> None:
        done = 0
        while some := names[done : done + _JOURNALS_PER_READ]:
            journals = await asyncio.to_thread(self._file.of_journals, some, _BYTES_PER_READ)
            await for_each(journals, restore)
            progress(done := done + len(journals), len(names))

    async def _restore(self, stored: list[Stored]) -> None:
        head = decode_header(stored[0][1])
        journal = Journal(head.name, head.space)
        self._summary.runs += journal.space == "run"
        if not (events := _events(stored)):
            return await self._restore_damaged(journal, stored)
        last = events[-1]
        if isinstance(last, KeyReserved) and address(Journal(last.run_id)) not in self._journals:
            return None  # its run began while the backup was being made, and is not in it
        if journal.space == "run" and not any(event.type == "run.ended" for event in events):
            return self._open_runs.append(address(journal))
        return await self._put(journal, events)

    async def _restore_open_run(self, stored: list[Stored]) -> None:
        journal, events = Journal(decode_header(stored[0][1]).name), _events(stored)
        try:
            run = fold(RunState(journal.name), events)
        except (LookupError, AssertionError):  # its events do not follow from one another
            return await self._restore_damaged(journal, stored)
        if hold := self._pause and not run.imported and await self._can_write(run):
            events.append(Notice(at=time.time(), topic="restored", text=_WHY_HELD, for_model=False))
        if any(wait.reason != "timer" and wait.until is None for wait in run.waiting):
            self._summary.waiting.append(run.id)
        elif hold:
            self._summary.paused.append(run.id)
            events += (
                [] if run.paused else [Paused(at=time.time(), by="restore", reason=_WHY_PAUSED)]
            )
        wake = Wake(run.agent, run.wake_at if run.status == "waiting" else None)
        return await self._put(journal, events, None if run.imported else wake)

    async def _can_write(self, run: RunState) -> bool:
        with suppress(DamagedLog):
            definition = await Definitions(self._log).load(run.definition)
            return any(tool.effect != "read" for tool in definition.tools)
        return True

    async def _put(self, journal: Journal, events: list[Event], wake: Wake | None = None) -> None:
        try:
            await self._log.append(journal, START, [encode_event(each) for each in events], wake)
        except Conflict:
            with suppress(WasForgotten):
                found = (await self._log.read(journal)).events
                if found[:1] != events[:1] and journal.space not in ("definition", "log"):
                    self._summary.clashes.append(str(journal))

    async def _restore_damaged(self, journal: Journal, stored: list[Stored]) -> None:
        """Copy a damaged journal as it is, so that its name is taken and no state is invented."""
        end = START
        with suppress(Conflict):
            for _, data in stored:
                offset = decode_header(data).offset
                after = end if offset == end.events else Position(_LOST, offset)
                events = [to_json(event) for event in from_json(data).get("events") or ()]
                end = await self._log.append_expecting(end.seq, journal, after, events)


def _events(stored: list[Stored]) -> list[Event]:
    """Return a journal's events, or none if a commit is missing or cannot be read."""
    events: list[Event] = []
    with suppress(DamagedLog):
        for _, data in stored:
            if (commit := decode_commit(data)).offset != len(events):
                return []
            events += commit.events
        return events
    return []
