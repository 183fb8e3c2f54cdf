"""The SDKs' way to the network: the tools' connection pool, which serves any event loop.

So an SDK client holds no connection, is bound to no loop, and needs no closing.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextvars import ContextVar
from typing import TypeAlias

import httpx
import httpx2

from backtrail.tools.http_connections import async_pool

MAX_REPLY_BYTES = 256 * 2**20
_FRAMING = {"content-encoding", "content-length", "transfer-encoding"}

Chunks: TypeAlias = AsyncGenerator[bytes, None]

unstreamed: ContextVar[list[bytes]] = ContextVar("unstreamed")
"""Takes the reply of a server that ignored `stream`. The next request gets it, and is not sent."""


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self, mend: Callable[[Chunks], Chunks] | None) -> None:
        """`mend` makes a well-formed event stream out of any successful reply."""
        self._mend = mend

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        held = unstreamed.get()
        if held:
            headers = {"content-type": "application/json"}
            return httpx2.Response(200, headers=headers, content=held.pop())
        response, release = await _send(request)
        headers = {k: v for k, v in response.headers.items() if k not in _FRAMING}
        chunks = _bounded(response)
        if response.is_success and self._mend:
            headers["content-type"] = "text/event-stream"
            chunks = self._mend(chunks)
        elif response.is_success and "json" in headers.get("content-type", ""):
            headers["content-type"] = "text/event-stream"
            chunks = _hold(chunks, held)
        return httpx2.Response(response.status_code, headers=headers, stream=_Body(chunks, release))


async def _send(request: httpx2.Request) -> tuple[httpx.Response, Callable[[], Awaitable[None]]]:
    outgoing = httpx.Request(
        request.method,
        str(request.url),
        headers=[pair for pair in request.headers.raw if pair[0].lower() != b"accept-encoding"],
        content=await request.aread(),
        extensions=dict(request.extensions),
    )
    pool = await async_pool()
    connection, generation = pool.borrow(outgoing.url), pool.generation
    try:
        response = await connection.handle_async_request(outgoing)
    except BaseException:
        await connection.aclose()
        raise

    async def release() -> None:
        await response.aclose()
        if spare := pool.give_back(outgoing.url, connection, generation):
            await spare.aclose()

    return response, release


async def _bounded(response: httpx.Response) -> Chunks:
    size = 0
    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise httpx.DecodingError(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
        yield chunk


async def _hold(chunks: Chunks, held: list[bytes]) -> Chunks:
    held.append(b"".join([chunk async for chunk in chunks]))
    yield b""


class _Body(httpx2.AsyncByteStream):
    def __init__(self, chunks: Chunks, release: Callable[[], Awaitable[None]]) -> None:
        self._chunks = chunks
        self._release: Callable[[], Awaitable[None]] | None = release

    def __aiter__(self) -> Chunks:
        return self._chunks

    async def aclose(self) -> None:
        release, self._release = self._release, None
        if release:
            await release()
