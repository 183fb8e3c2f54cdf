"""Removes from a run the events that an import added to it, and keeps all others."""

import asyncio
from typing import NamedTuple

from pydantic_core import from_json, to_json

from backtrail.engine.importers.history import STAMP
from backtrail.engine.log.protocol import digest
from backtrail.engine.nats import fetch
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.engine.nats.erasing import erase
from backtrail.engine.nats.names import address
from backtrail.errors import DamagedLog, InvalidInput
from backtrail.events import Journal, Json, Position

_OPINIONS = "verdict", "finding"
"""Events that no later one builds on, and that build on no turn."""


class _Commit(NamedTuple):
    events: list[dict[str, Json]]
    end: Position


async def refuse_if_built_on(log: ArchivedLog, run_id: str, import_id: str) -> None:
    """Raise if the run has turns that follow those which the import added."""
    has_added = False
    for commit in await _history(log, await _stored(log, Journal(run_id))):
        for event in (each for each in commit.events if each["type"] not in _OPINIONS):
            if has_added and (other := event.get(STAMP)) != import_id:
                advice = f"Take the import {other} back" if other else "Forget that run"
                raise InvalidInput(
                    f"Run {run_id!r} has grown since the import {import_id} added to it. "
                    f"Nothing was erased. {advice} first."
                )
            has_added = event.get(STAMP) == import_id


async def trim(log: ArchivedLog, run_id: str, import_id: str, tombstone: int) -> None:
    """Trim a run whose writers are held off by a tombstone. It can be repeated."""
    journal = Journal(run_id)
    stored = await _stored(log, journal)
    history = await _history(log, stored)
    stamps = ({event.get(STAMP) for event in commit.events} for commit in history)
    cut = next((number for number, ids in enumerate(stamps) if import_id in ids), len(history))
    later = (event for commit in history[cut:] for event in commit.events)
    kept = [to_json(event) for event in later if event.get(STAMP) != import_id]
    # This commit is written even if it is empty: once its newest message is erased, nats-server
    # 2.10 takes a subject to have none.
    await log.append_expecting(tombstone, journal, history[cut - 1].end, kept)

    stays = {commit.end.seq for commit in history[:cut]}
    gone = {seq: fields for seq, fields in stored if seq not in stays}
    for blob in filter(None, (fields.get("blob") for fields in gone.values())):
        await log.blobs.erase(blob)
    archived = {seq for seq, _ in await log.archived(journal)}
    for archive in log.catalog.holding(digest(run_id)) if archived - stays else ():
        file = log.file(archive.file)
        await asyncio.to_thread(file.erase, [address(journal)], after=max(archived & stays))
    await erase(log.requester, log.names.locate(journal)[0], *sorted(gone.keys() - archived))


async def _stored(log: ArchivedLog, journal: Journal) -> list[tuple[int, Json]]:
    """Return each message under the run's name, oldest first, as JSON with its stamps."""
    stream, subject = log.names.locate(journal)
    stored = await log.archived(journal)
    after = stored[-1][0] if stored else 0
    while found := await fetch.get(log.requester, stream, seq=after + 1, next_by_subj=subject):
        stored.append(found)
        after = found[0]
    return [(seq, from_json(data)) for seq, data in stored]


async def _history(log: ArchivedLog, stored: list[tuple[int, Json]]) -> list[_Commit]:
    """Return the newest commit and those that it follows. An interrupted trim leaves others."""
    found: list[_Commit] = []
    wanted = None
    for seq, fields in reversed(stored):
        if fields["space"] == "run" and wanted in (None, seq):
            wanted, blob = fields["prev"], fields.get("blob")
            events = (from_json(await log.blobs.get(blob)) if blob else fields)["events"]
            found.append(_Commit(events, Position(seq, fields["offset"] + len(events))))
    if wanted != 0:
        raise DamagedLog(f"Run {stored[0][1]['name']!r} has a gap. `backtrail forget` it first.")
    return found[::-1]
