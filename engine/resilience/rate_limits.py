"""Concurrency and rate limits for each tool, within one process."""

import asyncio
from collections import deque
from contextlib import AbstractAsyncContextManager, nullcontext
from weakref import WeakKeyDictionary

from backtrail.tools.execution.durations import seconds
from backtrail.tools.tool import Tool

_UNLIMITED: AbstractAsyncContextManager[None] = nullcontext()


class RateLimiter:
    """Makes calls wait for a slot."""

    def __init__(self) -> None:
        self._throttles: WeakKeyDictionary[Tool, _Throttle] = WeakKeyDictionary()

    def slot(self, tool: Tool) -> AbstractAsyncContextManager[None]:
        if not (tool.concurrency or tool.rate):
            return _UNLIMITED
        if tool not in self._throttles:
            self._throttles[tool] = _Throttle(tool)
        return self._throttles[tool]


class _Throttle:
    def __init__(self, tool: Tool) -> None:
        self._slots = asyncio.Semaphore(tool.concurrency or 2**31)
        self._rate = tool.rate
        self._starts: deque[float] = deque(maxlen=tool.rate.calls if tool.rate else 0)
        self._queue = asyncio.Lock()

    async def __aenter__(self) -> None:
        await self._slots.acquire()
        try:
            await self._wait_for_rate()
        except BaseException:
            self._slots.release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._slots.release()

    async def _wait_for_rate(self) -> None:
        if self._rate:
            now = asyncio.get_running_loop().time
            async with self._queue:
                if len(self._starts) == self._rate.calls:
                    await asyncio.sleep(self._starts[0] + seconds(self._rate.per) - now())
                self._starts.append(now())
