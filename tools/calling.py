"""One way to await a user's function, sync or async, without blocking the event loop."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from functools import partial
from typing import Any

from backtrail.tools.threads import start_in_thread


class ThreadCall:
    """A sync call under way. Its `future` outlives a timeout, as its thread does."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future

    def __await__(self) -> Generator[Any, None, Any]:
        result = yield from asyncio.wrap_future(self.future).__await__()
        if inspect.isawaitable(result):  # a sync wrapper around an async function
            result = yield from result.__await__()
        return result


def awaitable(function: Callable[..., Any], lane: str) -> Callable[..., Awaitable[Any]]:
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    ):
        return function

    def in_thread(*args: object, **kwargs: object) -> ThreadCall:
        return ThreadCall(start_in_thread(partial(_guarded, function, args, kwargs), lane))

    return in_thread


def _guarded(
    function: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, object]
) -> Any:
    try:
        return function(*args, **kwargs)
    except (StopIteration, SystemExit) as error:
        # A future cannot hold the first, and the second would stop the event loop.
        raise RuntimeError(f"the function raised {error!r}") from error
