"""The public interface to archive, forget, backup and restore."""

from pathlib import Path

from backtrail.engine.engine import Engine, Run
from backtrail.engine.retention.ages import Age, cutoff
from backtrail.engine.retention.archiving import ArchiveSummary, archive
from backtrail.engine.retention.backup import BackupSummary, backup
from backtrail.engine.retention.forgetting import ForgetSummary, forget
from backtrail.engine.retention.locking import no_progress
from backtrail.engine.retention.restoring import RestoreSummary, restore
from backtrail.engine.retention.undoing import LAST, undo_import
from backtrail.errors import InvalidInput
from backtrail.projections.analytics.catchup import Progress
from backtrail.projections.run.state import RunState


class Retention:
    """Archives, forgets, backs up and restores runs.

    Each method is safe beside running agents. If it is interrupted, call it again.
    """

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
        self,
        run: Run | None = None,
        *others: Run,
        tenant: str | None = None,
        cascade: bool = False,
        dry_run: bool = False,
    ) -> ForgetSummary:
        """Erase ended runs and their sub-agents' runs for good. The log is read once for all.

        If forks, later turns or a parent hold copies of one, it is refused. `cascade` erases those
        too, and `dry_run` only lists all that `cascade` would erase.

        In place of runs, `tenant` names all of one tenant's, with their keys and cached results.
        """
        if (run is None) == (not tenant):
            raise InvalidInput("Name the runs to forget, or a tenant, but not both.")
        named = () if run is None else (run, *others)
        return await forget(
            self._engine,
            [each.id if isinstance(each, RunState) else each for each in named],
            tenant=tenant,
            cascade=cascade,
            dry_run=dry_run,
            progress=self._progress,
        )

    async def undo_import(
        self, import_id: str = LAST, *, cascade: bool = False, dry_run: bool = False
    ) -> ForgetSummary:
        """Erase all that an import added, and free its runs' ids. Options are as for `forget`."""
        return await undo_import(self._engine, import_id, cascade, dry_run, self._progress)

    async def backup(self, file: str | Path) -> BackupSummary:
        """Write the whole log, with its archives, to a new file outside the home."""
        return await backup(self._engine, file, self._progress)

    async def restore(self, file: str | Path, *, pause: bool = True) -> RestoreSummary:
        """Fill an empty log from a backup. Turn `pause` off only if nothing has run since then."""
        return await restore(self._engine, file, pause, self._progress)
