"""Heartbeats on demand: whoever wants a claimed run asks its holder.

The answers come from a thread with its own connection, so they go on while a tool blocks the
event loop. They cost nothing while nobody asks, however many runs are held.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import ConnectionClosedError, NoRespondersError
from nats.errors import Error as NatsError

from backtrail.engine.nats.names import Names
from backtrail.errors import ServerError
from backtrail.tools.execution.threads import require_threads

SILENT_SECONDS = 5.0
"""A holder that is connected but does not answer for this long counts as frozen."""
ABSENT_SECONDS = 1.0
"""One that is not connected gets this long to reconnect."""
_ASK_EVERY = 0.25
_ANSWER_WITHIN = 1.0
_REMEMBER_GONE = 10.0


class NatsPresence:
    """Answers for this process's claims, and asks other processes about theirs."""

    def __init__(
        self, client: Client, names: Names, connect: Callable[[], Awaitable[Client]]
    ) -> None:
        self._client, self._names, self._connect = client, names, connect
        self._ready: dict[str, Future[None]] = {}
        self._stop: Future[None] = Future()
        self._threads: list[Thread] = []
        self._gone_until: dict[str, float] = {}

    async def announce(self, process: str, holds: Callable[[str], bool]) -> None:
        ready = self._ready.get(process)
        if ready is None or (ready.done() and ready.exception()):
            require_threads(real=True)
            ready = Future()
            arguments = process, holds, ready
            thread = Thread(None, self._serve, "backtrail heartbeat", arguments, daemon=True)
            thread.start()
            self._ready[process] = ready
            self._threads.append(thread)
        if not ready.done():
            await asyncio.shield(asyncio.wrap_future(ready))
        ready.result()

    async def holds(self, claim: str) -> bool:
        process = claim.partition(".")[0]
        # Tries are counted, not seconds: a pause of this process must not count against the other.
        waited = 0.0  # as a share of the time that the holder is allowed
        while waited < 1:
            # Wait for a missing process once, not again for each of its runs.
            was_gone = self._gone_until.get(process, 0) > time.monotonic()
            timeout = _ANSWER_WITHIN / 10 if was_gone else _ANSWER_WITHIN
            try:
                reply = await self._client.request(self._subject(process), claim.encode(), timeout)
            except NoRespondersError:
                if was_gone:
                    return False
                waited += _ASK_EVERY / ABSENT_SECONDS
                await asyncio.sleep(_ASK_EVERY)
            except TimeoutError:
                if not await self._server_answers():
                    waited = 0
                elif was_gone:
                    return False
                else:
                    waited += _ANSWER_WITHIN / SILENT_SECONDS
            except ConnectionClosedError:
                raise ServerError("The connection to NATS is closed.") from None
            except NatsError:
                await asyncio.sleep(_ASK_EVERY)
            else:
                self._gone_until.pop(process, None)
                return reply.data == b"yes"
        now = time.monotonic()
        self._gone_until = {key: until for key, until in self._gone_until.items() if until > now}
        self._gone_until[process] = now + _REMEMBER_GONE
        return False

    async def close(self) -> None:
        self._stop.set_result(None)
        for thread in self._threads:
            await asyncio.to_thread(thread.join, 2)

    async def _server_answers(self) -> bool:
        """Tell whether our own server answers. If not, a holder's silence proves nothing."""
        with suppress(NatsError):
            try:
                await self._client.request(self._subject("nobody"), b"", _ANSWER_WITHIN)
            except NoRespondersError:
                return True
        return False

    def _serve(self, process: str, holds: Callable[[str], bool], ready: Future[None]) -> None:
        async def reply(question: Msg) -> None:
            await question.respond(b"yes" if holds(question.data.decode()) else b"no")

        async def answer() -> None:
            async with await self._connect() as client:
                await client.subscribe(self._subject(process), cb=reply)
                for _ in range(2):  # nats-py sends a flush's ping ahead of what it has buffered
                    await client.flush()
                ready.set_result(None)
                await asyncio.wrap_future(self._stop)

        try:
            asyncio.run(answer())
        except Exception as error:  # even a loop that cannot start must not leave a run waiting
            if ready.done():
                raise
            ready.set_exception(error)

    def _subject(self, process: str) -> str:
        return f"{self._names.root}.alive.{process}"
