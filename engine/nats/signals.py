"""Signals over core NATS."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from threading import get_ident

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from backtrail.engine.nats.names import Names


class NatsSignals:
    """Sends and receives signals, which are not stored and may be lost."""

    def __init__(self, client: Client, names: Names) -> None:
        self._client, self._prefix = client, f"{names.root}.signal."
        self._loop, self._thread = asyncio.get_running_loop(), get_ident()
        self._sending: set[asyncio.Task[None]] = set()

    def send(self, topic: str, data: bytes) -> None:
        async def publish() -> None:
            with suppress(NatsError):
                await self._client.publish(self._prefix + topic, data)

        def start() -> None:
            task = self._loop.create_task(publish())
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

        if get_ident() == self._thread:
            start()
        else:
            with suppress(RuntimeError):  # a tool's thread can outlive the loop
                self._loop.call_soon_threadsafe(start)

    @asynccontextmanager
    async def listen(self, topic: str, receive: Callable[[bytes], None]) -> AsyncIterator[None]:
        async def deliver(message: Msg) -> None:
            receive(message.data)

        subscription = await self._client.subscribe(self._prefix + topic, cb=deliver)
        try:
            yield
        finally:
            with suppress(NatsError):
                await subscription.unsubscribe()

    async def close(self) -> None:
        await asyncio.sleep(0)
        await asyncio.gather(*self._sending)
