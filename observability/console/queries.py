"""Users' SQL, with a locked-down process started ahead for the next query."""

import asyncio
from asyncio.subprocess import Process
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from backtrail.engine.review import Review
from backtrail.observability.console.editions import Edition
from backtrail.projections.analytics.sandbox import Table, run_query, start_process
from backtrail.projections.report.public_tables import public_tables

_AT_ONCE = 2  # each is a process with up to 1 GB


class Queries:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._ready: asyncio.Task[Process] | None = None

    def get_ready(self) -> None:
        self._ready = self._ready or asyncio.create_task(start_process())

    async def tables(self, review: Review) -> tuple[str, list[Path]]:
        return await review.read(lambda view: public_tables(view, self._clock()))

    async def run(self, edition: Edition, sql: str, seconds: float) -> Table:
        """No process runs a second query, so none sees what another left behind."""
        setup, files = await edition.ask(self.tables)
        async with self._turns:
            try:
                return await run_query(sql, setup, files, seconds, await self._take())
            finally:
                self.get_ready()

    async def close(self) -> None:
        if process := await self._take():
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _take(self) -> Process | None:
        starting, self._ready = self._ready, None
        process = await starting if starting else None
        return process if process and process.returncode is None else None
