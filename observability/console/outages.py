"""Answers 503 while NATS is away. The engine itself would wait for as long as that lasts."""

import asyncio
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from backtrail.engine.log.protocol import Log
from backtrail.errors import ServerError
from backtrail.observability.console.errors import MAYBE_STORED, refusal

_LOOK_EVERY_SECONDS = 0.5
# Tries are counted, not seconds: a pause of this process must not count against NATS.
_TRIES, _TRY_SECONDS = 12, 0.25
_NO_LOG_NEEDED = "/static/", "/v1/", "/reference", "/api/openapi.json"
_AWAY = "The log cannot be reached, because NATS is not answering."


async def answers(log: Log) -> bool:
    """Tell whether every stream of the log answers within a few seconds."""
    asking = asyncio.ensure_future(log.ends())
    try:
        with suppress(ServerError):
            for _ in range(_TRIES):
                if (await asyncio.wait([asking], timeout=_TRY_SECONDS))[0]:
                    asking.result()
                    return True
        return False
    finally:
        asking.cancel()


class OutageMiddleware:
    """Begins no change while the log is away, and stops a request that is left waiting for it."""

    def __init__(self, app: ASGIApp, log: Log) -> None:
        self._app, self._log = app, log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith(_NO_LOG_NEEDED):
            return await self._app(scope, receive, send)
        changes = scope["method"] == "POST"
        if changes and not await answers(self._log):
            said = f"{_AWAY} Nothing was stored, and nothing will be. Try again once it is back."
        elif await self._served(scope, receive, send):
            return None
        else:
            said = f"{_AWAY} {MAYBE_STORED}" if changes else _AWAY
        error = HTTPException(503, said, {"retry-after": "2"})
        return await refusal(Request(scope), error)(scope, receive, send)

    async def _served(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Serve the request. Return False if it was stopped before its reply began."""
        replying = asyncio.Event()

        async def send_noted(message: Message) -> None:
            replying.set()
            await send(message)

        serving = asyncio.ensure_future(self._app(scope, receive, send_noted))
        watching = asyncio.ensure_future(self._until_away(replying))
        try:
            await asyncio.wait([serving, watching], return_when=asyncio.FIRST_COMPLETED)
            if not (serving.done() or replying.is_set()):
                return False
            await serving
            return True
        finally:
            serving.cancel()
            watching.cancel()

    async def _until_away(self, replying: asyncio.Event) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_SECONDS)
            if replying.is_set() or not await answers(self._log):
                return
