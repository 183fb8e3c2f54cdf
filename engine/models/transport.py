"""Sends the SDKs' requests through the tools' connection pool, which serves any event loop.

So an SDK client holds no connection, is bound to no loop, and needs no closing.
"""

from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias

import httpx
import httpx2
from pydantic_core import from_json, to_json

from backtrail.tools.http.connections import FRAMING, Release, send

MAX_REPLY_BYTES = 256 * 2**20
_SDKS_FRAMING = {b"accept-encoding", b"content-length"}

Chunks: TypeAlias = AsyncGenerator[bytes, None]


@dataclass
class Bypass:
    """What passes between one request's session and its transport, without the SDK."""

    fields: dict[str, object] = field(default_factory=dict)
    """They replace those of the request's body."""
    unstreamed: bytes | None = None
    """The reply of a server that ignored `stream`. The next request gets it, and is not sent."""


bypass: ContextVar[Bypass] = ContextVar("bypass")


class Transport(httpx2.AsyncBaseTransport):
    """The HTTP transport of every SDK client. It bounds each reply, and makes it a stream."""

    def __init__(self, mend: Callable[[Chunks], Chunks] | None) -> None:
        """`mend` makes a well-formed event stream out of any successful reply."""
        self._mend = mend

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        shared = bypass.get()
        if shared.unstreamed is not None:
            headers = {"content-type": "application/json"}
            return httpx2.Response(200, headers=headers, content=shared.unstreamed)
        response, release = await _send(request, shared.fields)
        headers = {k: v for k, v in response.headers.items() if k not in FRAMING}
        chunks = _bounded(response)
        if response.is_success and self._mend:
            headers["content-type"] = "text/event-stream"
            chunks = self._mend(chunks)
        elif response.is_success and "json" in headers.get("content-type", ""):
            headers["content-type"] = "text/event-stream"
            chunks = _hold(chunks, shared)
        return httpx2.Response(response.status_code, headers=headers, stream=_Body(chunks, release))


async def _send(
    request: httpx2.Request, fields: dict[str, object]
) -> tuple[httpx.Response, Release]:
    body = await request.aread()
    outgoing = httpx.Request(
        request.method,
        str(request.url),
        headers=[pair for pair in request.headers.raw if pair[0].lower() not in _SDKS_FRAMING],
        content=to_json(from_json(body) | fields, bytes_mode="base64") if fields else body,
        extensions=dict(request.extensions),
    )
    return await send(outgoing)


async def _bounded(response: httpx.Response) -> Chunks:
    size = 0
    async for chunk in response.aiter_bytes():
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise httpx.DecodingError(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
        yield chunk


async def _hold(chunks: Chunks, shared: Bypass) -> Chunks:
    shared.unstreamed = b"".join([chunk async for chunk in chunks])
    yield b""


class _Body(httpx2.AsyncByteStream):
    def __init__(self, chunks: Chunks, release: Release) -> None:
        self._chunks = chunks
        self._release: Release | None = release

    def __aiter__(self) -> Chunks:
        return self._chunks

    async def aclose(self) -> None:
        release, self._release = self._release, None
        if release:
            await release()
