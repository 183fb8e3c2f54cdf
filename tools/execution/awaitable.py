"""One way to await a user's function, sync or async, without blocking the event loop."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from backtrail.tools.execution.threads import start_in_thread


class ThreadCall:
    """A sync call under way. Its `future` outlives a timeout, as its thread does."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future

    def __await__(self) -> Generator[Any, None, Any]:
        # Not `asyncio.wrap_future`, which rebuilds some exceptions and so loses their causes.
        done = asyncio.get_running_loop().create_future()
        self.future.add_done_callback(partial(_wake, done))
        try:
            yield from done
        except asyncio.CancelledError:
            self.future.cancel()  # unless it has started
            raise
        result = self.future.result()
        if inspect.isawaitable(result):  # a sync wrapper around an async function
            result = yield from result.__await__()
        return result


def _wake(done: asyncio.Future[None], _: object) -> None:
    """Resolve `done` from another thread, unless its waiter has gone."""
    with suppress(RuntimeError):  # a thread can outlive the loop
        done.get_loop().call_soon_threadsafe(lambda: done.done() or done.set_result(None))


def awaitable(function: Callable[..., Any], pool: str) -> Callable[..., Awaitable[Any]]:
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    ):
        return function

    def in_thread(*args: object, **kwargs: object) -> ThreadCall:
        return ThreadCall(start_in_thread(partial(_guarded, function, args, kwargs), pool))

    return in_thread


def _guarded(
    function: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, object]
) -> Any:
    try:
        return function(*args, **kwargs)
    except (StopIteration, SystemExit) as error:
        # A future cannot hold the first, and the second would stop the event loop.
        raise RuntimeError(f"the function raised {error!r}") from error
