"""How these operations take turns, and what they have in common."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from filelock import AsyncFileLock

from backtrail.engine.log.protocol import Log, Stored
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.events import Journal
from backtrail.events.retention import Forgetting
from backtrail.projections.analytics.catchup import Progress

PLAN = Journal("forgetting", "log")


def no_progress(done: float, total: float) -> None:
    pass


@asynccontextmanager
async def exclusive(log: Log) -> AsyncIterator[ArchivedLog]:
    """One at a time among all who share the archive folder. The catalog fences the others."""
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
    events = (await log.read(PLAN)).events
    return next((event for event in events if isinstance(event, Forgetting)), None)


async def refuse_while_forgetting(log: Log) -> None:
    if plan := await unfinished_plan(log):
        raise BacktrailError(
            f"Run {plan.runs[0]!r} is only partly forgotten, and a copy would keep the rest. "
            "Run `backtrail forget` on it again first."
        )


async def whole_log(
    log: Log, after: list[int] | None, ends: list[int], progress: Progress = no_progress
) -> AsyncIterator[tuple[int, list[Stored]]]:
    """Batches of commits, each with its partition."""
    for partition, end in enumerate(ends):
        async for batch in log.scan(partition, after[partition] if after else 0, end):
            yield partition, batch
            progress(sum(ends[:partition]) + batch[-1][0], sum(ends))
