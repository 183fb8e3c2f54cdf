"""A worker's capacity, shared out in order of asking, so that no queue or run is starved."""

import asyncio
from collections import deque


class Slots:
    """A first-come, first-served semaphore, from which a task can take several slots at once."""

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()

    def take_now(self) -> bool:
        if self._waiters or not self._free:
            return False
        self._free -= 1
        return True

    async def take(self, count: int = 1) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiters.append((count, granted))
        self.give(0)
        try:
            await granted
        except asyncio.CancelledError:
            self.give(0 if granted.cancelled() else count)
            raise

    def give(self, count: int = 1) -> None:
        self._free += count
        while self._waiters:
            wanted, granted = self._waiters[0]
            if not granted.cancelled():
                if wanted > self._free:
                    return
                self._free -= wanted
                granted.set_result(None)
            self._waiters.popleft()


class Share:
    """The slots that one run holds. It starts with one, already taken."""

    def __init__(self, slots: Slots) -> None:
        self._slots, self.count = slots, 1

    async def grow(self, count: int) -> None:
        self.shrink(0)  # two runs that each kept some while waiting for more would deadlock
        await self._slots.take(count)
        self.count = count

    def shrink(self, count: int) -> None:
        self._slots.give(self.count - count)
        self.count = count
