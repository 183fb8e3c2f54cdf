"""Heartbeats on demand: whoever wants a claimed run asks its holder.

The answers come from a thread with its own connection, so they go on while a tool blocks the
event loop. They cost nothing while nobody asks, however many runs are held.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from threading import Thread

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import ConnectionClosedError, NoRespondersError
from nats.errors import Error as NatsError

from backtrail.errors import ServerError

SILENT_SECONDS = 5.0
"""A holder that is connected but does not answer for this long counts as frozen."""
ABSENT_SECONDS = 1.0
"""One that is not connected gets this long to reconnect."""
_ASK_EVERY = 0.25


class NatsPresence:
    def __init__(self, client: Client, connect: Callable[[], Awaitable[Client]]) -> None:
        self._client, self._connect = client, connect
        self._ready: Future[None] | None = None
        self._stop: Future[None] = Future()
        self._thread: Thread | None = None

    async def announce(self, process: str, holds: Callable[[str], bool]) -> None:
        if self._ready is None or (self._ready.done() and self._ready.exception()):
            ready: Future[None] = Future()
            self._ready = ready
            self._thread = Thread(
                target=lambda: asyncio.run(self._answer(process, holds, ready)),
                name="backtrail heartbeat",
                daemon=True,
            )
            self._thread.start()
        if not self._ready.done():
            await asyncio.shield(asyncio.wrap_future(self._ready))
        self._ready.result()

    async def holds(self, claim: str) -> bool:
        subject = f"backtrail.alive.{claim.partition('.')[0]}"
        # Tries are counted, not seconds: a pause of this process must not count against the other.
        doubt = 0.0
        while doubt < 1:
            try:
                reply = await self._client.request(subject, claim.encode(), timeout=1)
                return reply.data == b"yes"
            except NoRespondersError:
                doubt += _ASK_EVERY / ABSENT_SECONDS
                await asyncio.sleep(_ASK_EVERY)
            except TimeoutError:
                doubt = doubt + 1 / SILENT_SECONDS if self._client.is_connected else 0
            except ConnectionClosedError:
                raise ServerError("The connection to NATS is closed.") from None
            except NatsError:
                await asyncio.sleep(_ASK_EVERY)
        return False

    async def close(self) -> None:
        self._stop.set_result(None)
        if self._thread:
            await asyncio.to_thread(self._thread.join, 2)

    async def _answer(
        self, process: str, holds: Callable[[str], bool], ready: Future[None]
    ) -> None:
        async def reply(question: Msg) -> None:
            await question.respond(b"yes" if holds(question.data.decode()) else b"no")

        client = None
        try:
            client = await self._connect()
            await client.subscribe(f"backtrail.alive.{process}", cb=reply)
            await client.flush()
        except Exception as error:
            ready.set_exception(error)
        else:
            ready.set_result(None)
            await asyncio.wrap_future(self._stop)
        if client:
            await client.close()
