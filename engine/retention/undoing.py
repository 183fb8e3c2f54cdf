"""Takes an import back: erases the runs that it added, and what it added to other runs."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial

from pydantic_core import from_json

from backtrail.engine.engine import Engine
from backtrail.engine.importers.history import JOURNAL, STAMP, STAMP_KEY, record
from backtrail.engine.log.protocol import Log, Stored
from backtrail.engine.retention.forgetting import ForgetSummary, Undo, erase_runs, erasing
from backtrail.engine.retention.locking import whole_log
from backtrail.engine.retention.trimming import refuse_if_built_on
from backtrail.engine.runtime.concurrency import for_each
from backtrail.errors import InvalidInput
from backtrail.events.retention import Imported
from backtrail.projections.analytics.catchup import Progress

LAST = "last"
_LISTED = 5

_Changes = defaultdict[str, dict[str, bool]]
"""For each import, the runs that it changed, and whether it added the whole run."""


async def undo_import(
    engine: Engine, import_id: str, cascade: bool, dry_run: bool, progress: Progress
) -> ForgetSummary:
    """Erase what an import added, as `Retention.undo_import` describes."""
    async with erasing(engine, dry_run) as (log, finished):
        if finished and finished.import_id and import_id in (LAST, finished.import_id):
            return ForgetSummary.of(finished, log)
        changes = await _changes(log, progress)
        import_id = max(changes, default=LAST) if import_id == LAST else import_id
        if (runs := changes.get(import_id)) is None:
            raise InvalidInput(f"There is no import {import_id!r} to take back. {_latest(changes)}")
        if not runs:  # they have been forgotten since
            if not dry_run:
                await record(log, import_id, undone=True)
            return ForgetSummary([])
        added = [run_id for run_id, is_whole in runs.items() if is_whole]
        undo = Undo(import_id, [run_id for run_id, is_whole in runs.items() if not is_whole])
        await for_each(undo.trimmed, partial(refuse_if_built_on, log, import_id=import_id))
        return await erase_runs(
            engine, log, added, undo=undo, cascade=cascade, dry_run=dry_run, progress=progress
        )


async def _changes(log: Log, progress: Progress) -> _Changes:
    """Find the imports by their stamps, since one that was killed has recorded nothing else."""
    records = [event for event in (await log.read(JOURNAL)).events if isinstance(event, Imported)]
    standing = {each.id for each in records} - {each.id for each in records if each.undone}
    changes: _Changes = defaultdict(dict, {import_id: {} for import_id in standing})
    async for _, batch in whole_log(log, None, await log.ends(), progress):
        await asyncio.to_thread(_add_changes, changes, batch)
    return changes


def _add_changes(changes: _Changes, batch: list[Stored]) -> None:
    for data in (data for _, data in batch if STAMP_KEY in data):
        with suppress(ValueError):  # a damaged commit
            for event in (commit := from_json(data))["events"]:
                if STAMP in event:
                    changes[event[STAMP]].setdefault(commit["name"], event["type"] == "run.started")


def _latest(changes: _Changes) -> str:
    latest = sorted(changes, reverse=True)[:_LISTED]
    listed = ", ".join(f"{name} (runs: {len(changes[name]):,})" for name in latest)
    return f"The latest are {listed}." if listed else "This log has none."
