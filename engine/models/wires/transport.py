"""Posts a request and streams its reply.

It goes through aiohttp, whose parser is in C: httpx's took a third of a step's CPU. Behind a proxy
it goes through the tools' httpx connections, which know every kind of proxy.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx

from backtrail.per_process import keep_from_children, per_process
from backtrail.tools.http.connections import send

_LARGE_BODY = 2**20
"""aiohttp wants more bytes than this as a file."""


class Response(NamedTuple):
    """A reply whose body is still to be read."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class Transport:
    """Posts to one URL. It never retries, follows no redirect, and keeps no cookie."""

    def __init__(self, url: httpx.URL) -> None:
        self._url = str(url)
        has_proxy = getproxies().keys() & {url.scheme, "all"}
        self._is_proxied = has_proxy and not proxy_bypass(url.netloc.decode())
        self._tls = _tls_settings() if url.scheme == "https" else True

    def post(self, headers: dict[str, str], body: bytes) -> AbstractAsyncContextManager[Response]:
        """Send a request. Its connection is used again if the body is read to its end."""
        return (self._proxied if self._is_proxied else self._direct)(headers, body)

    @asynccontextmanager
    async def _direct(self, headers: dict[str, str], body: bytes) -> AsyncIterator[Response]:
        data = body if len(body) < _LARGE_BODY else BytesIO(body)
        try:
            async with (
                _session() as session,
                session.post(
                    self._url, headers=headers, data=data, ssl=self._tls, allow_redirects=False
                ) as reply,
            ):
                yield Response(reply.status, reply.headers, reply.content.iter_any())
            return
        except aiohttp.ClientResponseError as error:
            found = error.message
        # Not chained: that error has a status that no server sent, and holds the key.
        raise ConnectionError(f"expected HTTP: {found}")

    @asynccontextmanager
    async def _proxied(self, headers: dict[str, str], body: bytes) -> AsyncIterator[Response]:
        reply, release = await send(httpx.Request("POST", self._url, headers=headers, content=body))
        try:
            yield Response(reply.status_code, reply.headers, reply.aiter_bytes())
        finally:
            await release()


class _Pool:
    """The connections of one event loop. It closes with the last of those who hold it."""

    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )
        self.holders = 1
        self.keeper = self._keep_until_loop_ends()

    async def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            await self.session.close()

    async def _keep_until_loop_ends(self) -> AsyncGenerator[None, None]:
        """Closing open generators is a loop's only exit hook."""
        loop, pools = asyncio.get_running_loop(), _pools()
        try:
            yield
        finally:
            del pools[loop]
            await self.release()


_pools = per_process(dict[asyncio.AbstractEventLoop, _Pool])


@asynccontextmanager
async def _session() -> AsyncIterator[aiohttp.ClientSession]:
    loop, pools = asyncio.get_running_loop(), _pools()
    if (pool := pools.get(loop)) is None:
        pool = pools[loop] = _Pool()
        await anext(pool.keeper)
    pool.holders += 1
    try:
        yield pool.session
    finally:
        await pool.release()


async def close_idle() -> None:
    """Close this event loop's connections, once the requests in flight have ended."""
    if pool := _pools().get(asyncio.get_running_loop()):
        await pool.keeper.aclose()


def _socket(address: tuple[Any, ...]) -> socket.socket:
    made = socket.socket(*address[:3])
    keep_from_children(made)
    return made


@cache
def _tls_settings() -> ssl.SSLContext:
    """The same authorities as tools trust: certifi's, or `SSL_CERT_FILE` or `SSL_CERT_DIR`."""
    return httpx.create_ssl_context()
