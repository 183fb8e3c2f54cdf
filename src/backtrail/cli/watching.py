"""Printing a run's steps while it is driven."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from queue import SimpleQueue
from typing import TextIO

from backtrail.cli.running import print_timeline
from backtrail.engine.engine import Engine
from backtrail.engine.runtime.loading import run_journal
from backtrail.events import START, Event
from backtrail.projections.run.timeline import timeline
from backtrail.tools.execution.threads import start_in_thread

_SECONDS_BETWEEN_READS = 0.2


@asynccontextmanager
async def printing_steps(engine: Engine, run_id: str, out: TextIO) -> AsyncIterator[None]:
    """Print a run's steps as they come, in a thread, so that a slow reader holds nothing up."""
    journal, is_over = run_journal(run_id), asyncio.Event()
    events: SimpleQueue[Event | None] = SimpleQueue()
    entries = timeline(iter(events.get, None))
    printed = start_in_thread(lambda: print_timeline(entries, out=out), "printing")

    async def read() -> None:
        end, is_last = START, False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(is_over.wait(), _SECONDS_BETWEEN_READS)
            is_last = is_over.is_set()
            news, end = await engine.log.read(journal, end)
            for event in news:
                events.put(event)

    reading = asyncio.create_task(read())
    try:
        yield
        is_over.set()
        await reading
    finally:
        reading.cancel()
        events.put(None)
    await asyncio.wrap_future(printed)
