"""A worker's capacity, shared out in order of asking, so that no queue or run is starved."""

import asyncio
from collections import deque


class Slots:
    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._line: deque[tuple[int, asyncio.Future[None]]] = deque()

    def take_now(self) -> bool:
        if self._line or not self._free:
            return False
        self._free -= 1
        return True

    async def take(self, count: int = 1) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._line.append((count, turn))
        self.give(0)
        try:
            await turn
        except asyncio.CancelledError:
            self.give(0 if turn.cancelled() else count)
            raise

    def give(self, count: int = 1) -> None:
        self._free += count
        while self._line:
            wanted, turn = self._line[0]
            if not turn.cancelled():
                if wanted > self._free:
                    return
                self._free -= wanted
                turn.set_result(None)
            self._line.popleft()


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
