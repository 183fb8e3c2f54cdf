"""Simulated time. It passes as real time does while there is work, and skips the rest."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

_TICK = 5


class Agenda:
    """A simulated clock, with the work that is scheduled on it."""

    def __init__(self, start: float) -> None:
        self._ahead = start - time.monotonic()
        self._plans: dict[float, list[Callable[[], Awaitable[object]]]] = defaultdict(list)

    def now(self) -> float:
        return time.monotonic() + self._ahead

    def plan(self, at: float, work: Callable[[], Awaitable[object]]) -> None:
        self._plans[math.ceil(at / _TICK) * _TICK].append(work)

    async def play(self) -> None:
        """Do all that is planned, in order. What is planned for one tick is done together."""
        while self._plans:
            at = min(self._plans)
            self._ahead = max(self._ahead, at - time.monotonic())
            await asyncio.gather(*(work() for work in self._plans.pop(at)))
