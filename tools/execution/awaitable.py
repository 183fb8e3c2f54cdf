"""One way to await a user's function, sync or async, without blocking the event loop."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from backtrail.tools.execution.threads import start_in_thread


class ThreadCall:
    """A sync call under way. Its `future` outlives a timeout, as its thread does."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future

    def __await__(self) -> Generator[Any, None, Any]:
        # Not `asyncio.wrap_future`, which rebuilds some exceptions and so loses their causes.
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # a thread can outlive the loop
                loop.call_soon_threadsafe(done.set)

        self.future.add_done_callback(wake)
        try:
            yield from done.wait().__await__()
        except asyncio.CancelledError:
            self.future.cancel()  # unless it has started
            raise
        result = self.future.result()
        if inspect.isawaitable(result):  # a sync wrapper around an async function
            result = yield from result.__await__()
        return result


def awaitable(function: Callable[..., Any], pool: str) -> Callable[..., Awaitable[Any]]:
    """Return an async function as it is, and wrap a sync one to run in the named thread pool."""
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    ):
        return function

    def in_thread(*args: object, **kwargs: object) -> ThreadCall:
        return ThreadCall(start_in_thread(lambda: _call(function, *args, **kwargs), pool))

    return in_thread


def _call(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    try:
        return function(*args, **kwargs)
    except (StopIteration, SystemExit) as error:
        # A future cannot hold the first, and the second would stop the event loop.
        raise RuntimeError(f"the function raised {error!r}") from error
