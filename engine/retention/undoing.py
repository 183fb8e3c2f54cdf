"""Takes an import back: erases the runs that it added, and frees their ids."""

import time
from collections.abc import Sequence

from backtrail.engine.engine import Engine
from backtrail.engine.importers.history import JOURNAL
from backtrail.engine.log.catalog import count, listed_in
from backtrail.engine.log.protocol import append_at_end, digest
from backtrail.engine.retention.forgetting import ForgetSummary, forget
from backtrail.engine.retention.lineage import Selection
from backtrail.errors import InvalidInput
from backtrail.events.commit import encode_event
from backtrail.events.retention import Imported
from backtrail.projections.analytics.catchup import Progress

LAST = "last"
_LISTED = 5


async def undo_import(
    engine: Engine, import_id: str, cascade: bool, dry_run: bool, progress: Progress
) -> ForgetSummary:
    """Erase the runs that an import added, as `Retention.undo_import` describes."""
    records = [e for e in (await engine.log.read(JOURNAL)).events if isinstance(e, Imported)]
    undone = {record.id for record in records if record.undone}
    standing = [record for record in records if record.id not in undone]
    if import_id == LAST and standing:
        import_id = standing[-1].id
    if not (added := [record.runs for record in standing if record.id == import_id]):
        raise InvalidInput(f"There is no import {import_id!r} to take back. {_latest(standing)}")
    was_added = listed_in(added)
    selection = Selection(
        b'"imported":true', lambda run_id, start: start.imported and was_added(digest(run_id))
    )
    done = await forget(
        engine, (), selection, free=True, cascade=cascade, dry_run=dry_run, progress=progress
    )
    if not dry_run:
        taken_back = Imported(at=time.time(), id=import_id, undone=True)
        await append_at_end(engine.log, JOURNAL, [encode_event(taken_back)])
    return done


def _latest(standing: Sequence[Imported]) -> str:
    runs: dict[str, int] = {}
    for record in reversed(standing):
        runs[record.id] = runs.get(record.id, 0) + count(record.runs)
    listed = [f"{name} (runs: {added:,})" for name, added in runs.items()][:_LISTED]
    return f"The latest are {', '.join(listed)}." if listed else "This log has none."
