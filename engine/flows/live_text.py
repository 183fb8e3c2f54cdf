"""Sends a model's text to whoever follows a flow's run, while it streams in."""

import asyncio
from collections import deque
from collections.abc import Callable

from backtrail.engine.runtime.streaming import ReplyStream

_SECONDS_A_BATCH = 0.03


class LiveText:
    """The text of one turn. It goes out in batches, and a turn that has none costs nothing."""

    def __init__(self, stream: Callable[[], ReplyStream] | None) -> None:
        self._stream, self._loop = stream, asyncio.get_running_loop()
        self._pieces: deque[str] = deque()
        self._closed = self._loop.create_future()
        self._has_text = False
        self._sending: asyncio.Task[None] | None = None

    def add(self, piece: str) -> None:
        """Take the next piece, from any thread."""
        self._pieces.append(piece)
        if not self._has_text:
            self._has_text = True
            self._loop.call_soon_threadsafe(self._start)

    async def close(self) -> None:
        """Send what is left, before the turn's Thought."""
        self._closed.set_result(None)
        if self._has_text:
            self._start()
        if self._sending:
            await self._sending

    def _start(self) -> None:
        if self._stream and not self._sending:
            self._sending = asyncio.create_task(self._send(self._stream()))

    async def _send(self, stream: ReplyStream) -> None:
        async with stream.open():
            while True:
                is_last = self._closed.done()
                stream.add("".join(self._pieces.popleft() for _ in range(len(self._pieces))))
                if is_last:
                    return
                await asyncio.wait([self._closed], timeout=_SECONDS_A_BATCH)
