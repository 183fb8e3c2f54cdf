"""Keeps a caller's cancellation from cutting a write in half.

A run is driven in a task of its own, and its caller awaits only a future. Cancelling the caller
cancels that future at once, which the runner takes as a request to stop.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

from backtrail.engine.log.protocol import Conflict
from backtrail.errors import ServerError

logger = logging.getLogger("backtrail")

T = TypeVar("T")
Caller: TypeAlias = asyncio.Future[Any]
"""Pending for as long as someone waits for the work."""

GRACE_SECONDS = 3.0
"""How long a cancelled caller stays, since the write may use what the caller holds open."""


class Shields:
    """The tasks that drive one engine's runs."""

    def __init__(self) -> None:
        self.tasks: dict[asyncio.Task[None], Caller] = {}

    async def run(self, work: Callable[[Caller], Awaitable[T]]) -> T:
        """Await `work`, which a cancellation asks to stop but does not interrupt."""
        caller: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(_answer(caller, work))
        self.tasks[task] = caller
        task.add_done_callback(lambda _: self.tasks.pop(task).cancel())
        try:
            return await caller
        except asyncio.CancelledError:
            await asyncio.wait([task], timeout=GRACE_SECONDS)
            if not task.done():
                logger.warning("A run was interrupted, and stops once its write has ended.")
            raise

    async def close(self) -> None:
        """Ask all work to stop, and wait for it, however often the wait is cancelled."""
        cancelled = None
        while self.tasks:
            for caller in self.tasks.values():
                if not caller.done():
                    problem = "The engine was closed before the run ended. Resume it by its id."
                    caller.set_exception(ServerError(problem))
            try:
                await asyncio.wait(self.tasks)
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled:
            raise cancelled


async def _answer(caller: Caller, work: Callable[[Caller], Awaitable[object]]) -> None:
    try:
        result = await work(caller)
    except Exception as error:
        if not caller.done():
            caller.set_exception(error)
        elif not isinstance(error, Conflict):
            logger.warning("A run failed to stop cleanly after its caller had left: %s", error)
    else:
        if not caller.done():
            caller.set_result(result)
