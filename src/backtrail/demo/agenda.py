"""Simulated time. It moves only when told to, so the machine's speed has no part in a result."""

import heapq
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TypeAlias

from backtrail import Engine
from backtrail.engine.runtime.backend import open_nats

Work: TypeAlias = Callable[[], Awaitable[object]]


class Agenda:
    """A simulated clock, with the work that is scheduled on it."""

    def __init__(self, start: float) -> None:
        self._now, self._numbers = start, count()
        self._plans: list[tuple[float, int, Work]] = []

    def now(self) -> float:
        return self._now

    def skip_to(self, at: float) -> None:
        self._now = max(self._now, at)

    def plan(self, at: float, work: Work) -> None:
        heapq.heappush(self._plans, (at, next(self._numbers), work))

    async def play(self) -> None:
        """Do all that is planned, in order and one thing at a time."""
        while self._plans:
            at, _, work = heapq.heappop(self._plans)
            self.skip_to(at)
            await work()

    @asynccontextmanager
    async def engine(self, home: Path) -> AsyncIterator[Engine]:
        """Open an engine that runs on this clock, and skips its backoffs."""
        async with (
            open_nats(home, url=None) as backend,
            Engine(backend=replace(backend, clock=self.now, skip_to=self.skip_to)) as engine,
        ):
            yield engine
