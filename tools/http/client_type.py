"""The type of `ctx.http`, which only type checkers use.

The client is sync in a sync tool and async in an async one. So its type is both, and a reply can
be used either at once or after `await`.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager

import httpx


class _Reply(httpx.Response, Awaitable[httpx.Response]): ...


class _Stream(
    AbstractContextManager[httpx.Response], AbstractAsyncContextManager[httpx.Response]
): ...


class HttpClient(httpx.Client, httpx.AsyncClient):  # type: ignore[misc]
    """An `httpx.Client` or an `httpx.AsyncClient`, whichever suits the tool."""

    get: Callable[..., _Reply]  # type: ignore[assignment]
    post: Callable[..., _Reply]  # type: ignore[assignment]
    put: Callable[..., _Reply]  # type: ignore[assignment]
    patch: Callable[..., _Reply]  # type: ignore[assignment]
    delete: Callable[..., _Reply]  # type: ignore[assignment]
    head: Callable[..., _Reply]  # type: ignore[assignment]
    options: Callable[..., _Reply]  # type: ignore[assignment]
    request: Callable[..., _Reply]  # type: ignore[assignment]
    send: Callable[..., _Reply]  # type: ignore[assignment]
    stream: Callable[..., _Stream]  # type: ignore[assignment]
