"""Archive, forget, backup and restore. It is here because `forget` reaches into every layer."""

import asyncio
import math
from pathlib import Path

from backtrail.engine.engine import Engine, Run
from backtrail.engine.importers import span_buffer
from backtrail.engine.importers.span_buffer import Arrival, SpanBuffer
from backtrail.engine.importers.spans import Span
from backtrail.engine.nats import feed_stream as feed
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.retention.ages import Age, cutoff
from backtrail.engine.retention.archiving import ArchiveSummary, archive
from backtrail.engine.retention.backup import BackupSummary, backup
from backtrail.engine.retention.forgetting import ForgetSummary, forget
from backtrail.engine.retention.locking import no_progress
from backtrail.engine.retention.restoring import RestoreSummary, restore
from backtrail.events import Json
from backtrail.projections.analytics.catchup import Progress
from backtrail.projections.run.state import RunState


class Retention:
    """Each method is safe beside running agents. If it is interrupted, call it again."""

    def __init__(self, engine: Engine, *, progress: Progress = no_progress) -> None:
        self._engine, self._progress = engine, progress

    async def archive(self, older_than: Age, *, dry_run: bool = False) -> ArchiveSummary:
        """Move the runs that ended before then out of NATS. They can still be read and counted."""
        latest = cutoff(older_than, self._engine.services.clock())
        return await archive(
            self._engine.log,
            lambda _, ended_at: ended_at <= latest,
            dry_run=dry_run,
            progress=self._progress,
        )

    async def forget(
        self, run: Run, *others: Run, cascade: bool = False, dry_run: bool = False
    ) -> ForgetSummary:
        """Erase ended runs and their sub-agents' runs for good. The log is read once for all.

        If forks, later turns or a parent hold copies of one, it is refused. `cascade` erases those
        too, and `dry_run` only lists all that `cascade` would erase.
        """
        return await forget(
            self._engine,
            *(each.id if isinstance(each, RunState) else each for each in (run, *others)),
            cascade=cascade,
            dry_run=dry_run,
            erasers=[self._erase_from_feed, self._erase_spans],
            streams=[feed.STREAM],
            progress=self._progress,
        )

    async def backup(self, file: str | Path) -> BackupSummary:
        # First, so that a span which moves to the log meanwhile is in both, rather than neither.
        spans = await asyncio.to_thread(self._waiting_spans)
        return await backup(self._engine, file, {"spans": spans}, self._progress)

    async def restore(self, file: str | Path, *, pause: bool = True) -> RestoreSummary:
        """Into an empty log. Turn `pause` off only if nothing has run since the backup."""
        done, extras = await restore(self._engine.log, file, pause=pause, progress=self._progress)
        if arrivals := [Arrival(Span(**span), is_entry) for span, is_entry in extras["spans"]]:
            now = self._engine.services.clock()
            await asyncio.to_thread(SpanBuffer(self._engine.home).add, arrivals, now, now)
        return done

    def _waiting_spans(self) -> list[tuple[Json, bool]]:
        room = SpanBuffer(self._engine.home)
        arrivals = (each for due in room.due(math.inf, -1) for each in room.arrivals(due.trace))
        return [(span._asdict(), is_entry) for span, is_entry in arrivals]

    async def _erase_from_feed(self, run_id: str) -> None:
        log = self._engine.log
        assert isinstance(log, JetStreamLog)
        await feed.erase_run(log, run_id)

    async def _erase_spans(self, run_id: str) -> None:
        await asyncio.to_thread(span_buffer.erase, self._engine.home, run_id)
