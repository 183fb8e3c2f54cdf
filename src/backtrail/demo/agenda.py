"""Simulated time. It passes as real time does while there is work, and skips the rest."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from backtrail.engine.backend import open_nats
from backtrail.engine.engine import Engine


class Agenda:
    def __init__(self, start: float) -> None:
        self._ahead = start - time.monotonic()
        self._plans: dict[float, list[Callable[[], Awaitable[object]]]] = defaultdict(list)

    def now(self) -> float:
        return time.monotonic() + self._ahead

    def plan(self, at: float, work: Callable[[], Awaitable[object]]) -> None:
        self._plans[at].append(work)

    async def play(self) -> None:
        """Do all that is planned, in order. What is planned for one moment is done together."""
        while self._plans:
            at = min(self._plans)
            self._ahead = max(self._ahead, at - time.monotonic())
            await asyncio.gather(*(work() for work in self._plans.pop(at)))

    @asynccontextmanager
    async def engine(self, home: Path) -> AsyncIterator[Engine]:
        """An engine that keeps this time, on the embedded server of `home`."""
        async with (
            open_nats(home, None) as backend,
            Engine(backend=replace(backend, clock=self.now)) as engine,
        ):
            yield engine
