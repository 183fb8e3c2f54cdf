"""Notices the requests of a write tool that uses an HTTP client of its own.

A refusal lets a write be retried, but it proves nothing about a request that went through before
it. Clients have no common hook, so each one's sending method is wrapped, as tracing libraries do.
Outside a write's attempt the wrapper only passes the call on.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pkgutil import resolve_name
from typing import Any, TypeAlias

from backtrail.tools.classify import classify

SAFE_METHODS = {"GET", "HEAD", "OPTIONS"}
REFUSALS = frozenset(range(400, 500)) - {408, 409}  # 409 can mean that it is under way

unrefused: ContextVar[set[object] | None] = ContextVar("unrefused", default=None)
"""A token for each request of the current attempt that may have changed something."""

_MethodOf: TypeAlias = Callable[..., str]
_SENDERS: dict[str, _MethodOf] = {
    # urllib, urllib3 and requests all send through this one.
    "http.client:HTTPConnection.getresponse": lambda connection: connection._method,
    "aiohttp:ClientSession._request": lambda _, method, *args, **options: method,
    **{
        f"{package}:{sender}": lambda _, request: request.method
        for package in ("httpx", "httpx2")
        for sender in ("HTTPTransport.handle_request", "AsyncHTTPTransport.handle_async_request")
    },
}
_unwatched = {sender: sender.partition(":")[0] for sender in _SENDERS}


def watch_imported_clients() -> None:
    if sys.modules.keys().isdisjoint(_unwatched.values()):
        return
    for sender, module in list(_unwatched.items()):
        if module in sys.modules:
            path, _, name = sender.rpartition(".")
            with suppress(AttributeError, KeyError):  # another thread is at it, or at the import
                owner = resolve_name(path)
                send = getattr(owner, name)
                del _unwatched[sender]
                setattr(owner, name, _watched(send, _SENDERS[sender]))


def _watched(send: Callable[..., Any], method_of: _MethodOf) -> Callable[..., Any]:
    def watched(*args: Any, **options: Any) -> Any:
        with _request(lambda: method_of(*args, **options)) as answered:
            return answered(send(*args, **options))

    async def watched_async(*args: Any, **options: Any) -> Any:
        with _request(lambda: method_of(*args, **options)) as answered:
            return answered(await send(*args, **options))

    return wraps(send)(watched_async if inspect.iscoroutinefunction(send) else watched)


@contextmanager
def _request(method: Callable[[], str]) -> Iterator[Callable[[Any], Any]]:
    tokens, token = unrefused.get(), object()
    if tokens is None or str(method()).upper() in SAFE_METHODS:
        yield lambda response: response
        return

    def answered(response: Any) -> Any:
        if (getattr(response, "status_code", None) or response.status) in REFUSALS:
            tokens.discard(token)
        return response

    tokens.add(token)
    try:
        yield answered
    except Exception as error:
        if classify(error).effect == "none":
            tokens.discard(token)
        raise
