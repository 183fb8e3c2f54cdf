"""The lock that keeps retention operations apart, and the helpers that they share."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from filelock import AsyncFileLock

from backtrail.engine.importers.history import PLAN, refuse_while_undoing
from backtrail.engine.log.protocol import Log, Stored
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.events.retention import Forgetting
from backtrail.projections.analytics.catchup import Progress


def no_progress(done: float, total: float) -> None:
    """Ignore a report of progress."""


@asynccontextmanager
async def exclusive(log: Log) -> AsyncIterator[ArchivedLog]:
    """Lock the archive folder. Machines with another folder are stopped by catalog conflicts."""
    if not isinstance(log, ArchivedLog):
        raise InvalidInput("An engine in memory stores nothing. Open one on a home or a URL.")
    async with AsyncExitStack() as stack:
        try:
            log.folder.mkdir(0o700, exist_ok=True)
            await stack.enter_async_context(AsyncFileLock(log.folder / "lock"))
        except OSError as error:
            raise BacktrailError(f"{log.folder} cannot be used: {error.strerror}.") from None
        await log.catalog.refresh()
        yield log


async def unfinished_plan(log: Log) -> Forgetting | None:
    """Return the plan of a `forget` that has not finished, if there is one."""
    events = (await log.read(PLAN)).events
    return next((event for event in events if isinstance(event, Forgetting)), None)


async def refuse_while_forgetting(log: Log) -> None:
    """Raise if a run is only partly forgotten."""
    await refuse_while_undoing(log)
    if plan := await unfinished_plan(log):
        raise BacktrailError(
            f"Run {plan.runs[0]!r} is only partly forgotten, and a copy would keep the rest. "
            "Run `backtrail forget` on it again first."
        )


async def whole_log(
    log: Log, after: list[int] | None, ends: list[int], progress: Progress = no_progress
) -> AsyncIterator[tuple[int, list[Stored]]]:
    """Yield the commits between two positions in batches, each with its partition."""
    for partition, end in enumerate(ends):
        async for batch in log.scan(partition, after[partition] if after else 0, end):
            yield partition, batch
            progress(sum(ends[:partition]) + batch[-1][0], sum(ends))
