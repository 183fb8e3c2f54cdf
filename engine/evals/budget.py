"""Holds an eval to a number of dollars."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from backtrail.events import Thought
from backtrail.projections.report.text import dollars


class Budget:
    """Counts each reply's cost, and starts a trial only if it would fit beside those under way."""

    def __init__(self, limit: float | None, on_spent: Callable[[], None]) -> None:
        self._limit, self._on_spent = limit, on_spent
        self.stopped = ""
        """Why no more turns are paid for."""
        self._spent = self._dearest = 0.0
        self._running = self._finished = 0
        self._change = asyncio.Condition()

    @property
    def left(self) -> float | None:
        """The dollars that are not spent, or None if there is no limit."""
        return None if self._limit is None else max(self._limit - self._spent, 0.0)

    def count(self, reply: Thought) -> None:
        """Add a reply's cost."""
        self.add(reply.cost if reply.usage else reply.cost or 0.0)

    def add(self, cost: float | None) -> None:
        """Add a cost, which is None if tokens were used at an unknown price."""
        self._spent += cost or 0
        if self._limit is None or self.stopped:
            return
        if cost is None:
            self.stopped = "It has a budget, but the price of its model is unknown."
        elif self._spent >= self._limit:
            self.stopped = f"Its budget of {dollars(self._limit)} is spent."
        if self.stopped:
            self._on_spent()

    def learn(self, cost: float | None) -> None:
        """Take note of what a whole trial cost."""
        self._finished += 1
        self._dearest = max(self._dearest, cost or 0)

    @asynccontextmanager
    async def room(self) -> AsyncIterator[None]:
        """Wait until a trial fits or is alone. The first runs alone, to show what one costs."""
        async with self._change:
            await self._change.wait_for(self._has_room)
            self._running += 1
        try:
            yield
        finally:
            async with self._change:
                self._running -= 1
                self._change.notify_all()

    def _has_room(self) -> bool:
        if self._limit is None or self.stopped or not self._running:
            return True
        ahead = (self._running + 1) * self._dearest
        return self._finished > 0 and self._spent + ahead <= self._limit
