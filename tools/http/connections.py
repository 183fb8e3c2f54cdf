"""Connections that outlive a tool call.

Each request borrows a transport that holds one connection, because httpx's own pool (httpcore
1.0.9) does badly with 64 streaming runs at once. Keeping 128 connections alive, it took 12.6 ms of
CPU a step against 11.0 here. Keeping its default 20, it reconnected for 3 requests in 4.
"""

import asyncio
import atexit
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import cache
from threading import Lock
from typing import Generic, TypeAlias, TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx

from backtrail.per_process import keep_from_children, per_process

FRAMING = frozenset({"content-encoding", "content-length", "transfer-encoding"})
"""The headers that are wrong for a body once it has been decoded."""

Release: TypeAlias = Callable[[], Awaitable[None]]

_MAX_IDLE = 128
_T = TypeVar("_T", httpx.HTTPTransport, httpx.AsyncHTTPTransport)


class _Pool(Generic[_T]):
    """Idle transports of one connection each, which requests to the same origin reuse."""

    def __init__(self, transport: type[_T]) -> None:
        self.transport: type[_T] = transport
        self.lock = Lock()
        self.idle: list[tuple[tuple[str, bytes], _T]] = []
        self.generation = 0

    def borrow(self, url: httpx.URL) -> _T:
        origin = url.scheme, url.netloc
        with self.lock:
            for index in reversed(range(len(self.idle))):
                if self.idle[index][0] == origin:
                    return self.idle.pop(index)[1]
        return self.transport(verify=_tls_settings(), proxy=_proxy_for(url))

    def give_back(self, url: httpx.URL, transport: _T, generation: int) -> _T | None:
        """Put a transport back. Return one that the caller must close, if there is one too many."""
        with self.lock:
            if generation != self.generation:
                return transport
            self.idle.append(((url.scheme, url.netloc), transport))
            return self.idle.pop(0)[1] if len(self.idle) > _MAX_IDLE else None

    def drain(self) -> list[_T]:
        """Remove and return the idle transports. Those now in use will not be taken back."""
        with self.lock:
            idle, self.idle = self.idle, []
            self.generation += 1
        return [transport for _, transport in idle]


_AsyncPool = _Pool[httpx.AsyncHTTPTransport]

_sync_pool = per_process(lambda: _Pool(httpx.HTTPTransport))
_async_pools = per_process(
    dict[asyncio.AbstractEventLoop, tuple[_AsyncPool, AsyncGenerator[None, None]]]
)


def send_sync(request: httpx.Request) -> tuple[httpx.Response, Callable[[], None]]:
    """Send a request. Return the response, and a function to call when done with its body."""
    pool = _sync_pool()
    transport, generation = pool.borrow(request.url), pool.generation
    try:
        response = transport.handle_request(request)
    except BaseException:
        transport.close()
        raise
    _keep_socket_from_children(response)

    def release() -> None:
        response.close()
        if spare := pool.give_back(request.url, transport, generation):
            spare.close()

    return response, release


async def send(request: httpx.Request) -> tuple[httpx.Response, Release]:
    """Send a request as `send_sync` does, on the running event loop."""
    pool = await _async_pool()
    transport, generation = pool.borrow(request.url), pool.generation
    try:
        response = await transport.handle_async_request(request)
    except BaseException:
        await transport.aclose()
        raise
    _keep_socket_from_children(response)

    async def release() -> None:
        try:
            await response.aclose()
        except BaseException:  # such as a cancellation, which would leave the socket open
            await transport.aclose()
            raise
        if spare := pool.give_back(request.url, transport, generation):
            await spare.aclose()

    return response, release


def _keep_socket_from_children(response: httpx.Response) -> None:
    stream = response.extensions.get("network_stream")
    if stream and (socket := stream.get_extra_info("socket")):
        keep_from_children(socket)


async def _async_pool() -> _AsyncPool:
    loop, pools = asyncio.get_running_loop(), _async_pools()
    if loop not in pools:
        pool = _Pool(httpx.AsyncHTTPTransport)
        keeper = _keep_until_loop_ends(pool)
        pools[loop] = pool, keeper
        await anext(keeper)
    return pools[loop][0]


async def _keep_until_loop_ends(pool: _AsyncPool) -> AsyncGenerator[None, None]:
    """Close the pool when the loop ends. Closing open generators is a loop's only exit hook."""
    loop, pools = asyncio.get_running_loop(), _async_pools()
    try:
        yield
    finally:
        del pools[loop]
        for transport in pool.drain():
            await transport.aclose()


async def close_idle() -> None:
    """Close the idle connections of the sync pool and of this event loop's pool."""
    _close_idle_sync()
    if kept := _async_pools().get(asyncio.get_running_loop()):
        await kept[1].aclose()


@atexit.register
def _close_idle_sync() -> None:
    for transport in _sync_pool().drain():
        transport.close()


@cache
def _tls_settings() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
