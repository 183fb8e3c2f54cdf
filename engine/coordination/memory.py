"""Signals, presence and a key-value store for engines that share one event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from backtrail.events import Json
from backtrail.tools.execution.threads import require_threads


class MemorySignals:
    """Signals within one process."""

    def __init__(self) -> None:
        self._listeners: list[tuple[str, Callable[[bytes], None], asyncio.AbstractEventLoop]] = []

    def send(self, topic: str, data: bytes) -> None:
        for wanted, receive, loop in self._listeners:
            if wanted == topic:
                loop.call_soon_threadsafe(receive, data)

    @asynccontextmanager
    async def listen(self, topic: str, receive: Callable[[bytes], None]) -> AsyncIterator[None]:
        listener = topic, receive, asyncio.get_running_loop()
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)


class MemoryPresence:
    """Presence within one process."""

    def __init__(self) -> None:
        self._processes: dict[str, Callable[[str], bool]] = {}

    async def announce(self, process: str, holds: Callable[[str], bool]) -> None:
        require_threads(real=False)
        self._processes[process] = holds

    async def holds(self, claim: str) -> bool:
        holds = self._processes.get(claim.partition(".")[0])
        return bool(holds and holds(claim))


class MemoryKeyValue:
    """A key-value store in a dict."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[int, Json]] = {}

    async def get(self, key: str) -> tuple[int, Json]:
        return self._values.get(key, (0, None))

    async def put(self, key: str, value: Json, revision: int | None = None) -> int | None:
        current, _ = await self.get(key)
        if revision not in (None, current):
            return None
        self._values[key] = current + 1, value
        return current + 1
