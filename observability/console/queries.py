"""Users' SQL, with a locked-down process started ahead for the next query."""

import asyncio

from backtrail.engine.review.review import Review
from backtrail.projections.analytics.sandbox import Sandbox, Table
from backtrail.projections.report.period import Owner

_AT_ONCE = 2  # each is a process with up to 1 GB


class Queries:
    """Runs each query in a sandbox process, and starts the next sandbox ahead of time."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._ready: Sandbox | None = None

    def get_ready(self) -> None:
        self._ready = self._ready or Sandbox()

    async def run(self, sql: str, seconds: float, owner: Owner) -> Table:
        """Run one query. No process runs a second, so none sees what another left behind."""
        async with self._slots:
            sandbox, self._ready = self._ready, None
            try:
                return await self._review.table(sql, timeout=seconds, sandbox=sandbox, **owner)
            finally:
                self.get_ready()

    async def close(self) -> None:
        if self._ready:
            await self._ready.aclose()
