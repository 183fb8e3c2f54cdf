"""One way to await a user's function, sync or async, without blocking the event loop."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from backtrail.tools.execution.threads import start_in_thread


class ThreadCall:
    """A sync call under way. Its `future` outlives a timeout, as its thread does."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future

    def __await__(self) -> Generator[Any, None, Any]:
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        self.future.add_done_callback(partial(_doorbell_of(loop).ring, done))
        try:
            yield from done
        except asyncio.CancelledError:
            self.future.cancel()  # unless it has started
            raise
        result = self.future.result()
        if inspect.isawaitable(result):  # a sync wrapper around an async function
            result = yield from result.__await__()
        return result


class _Doorbell:
    """Wakes an event loop once for all the calls that have ended since it last looked."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._is_ringing = loop, False
        self._ended: deque[asyncio.Future[None]] = deque()

    def ring(self, done: asyncio.Future[None], _: object) -> None:
        self._ended.append(done)
        if not self._is_ringing:
            self._is_ringing = True
            with suppress(RuntimeError):  # a thread can outlive the loop
                self._loop.call_soon_threadsafe(self._answer)

    def _answer(self) -> None:
        self._is_ringing = False
        while self._ended:
            if not (done := self._ended.popleft()).done():
                done.set_result(None)


_doorbell_of = lru_cache(maxsize=16)(_Doorbell)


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
