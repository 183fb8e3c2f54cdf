"""`run_sync`, for code that has no event loop of its own, or cannot await."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any, TypeVar, Unpack

from backtrail.engine.agents.agent import Agent
from backtrail.engine.engine import Engine, Start
from backtrail.projections.run.state import RunState

Output = TypeVar("Output")


def run_sync(
    agent: Agent[Any, Output],
    input: object = None,
    *,
    id: str | None = None,
    home: str | Path | None = None,
    url: str | None = None,
    **options: Unpack[Start],
) -> RunState[Output]:
    """Open an engine, drive a run until it ends or waits, and return it. See `Engine.run`.

    It also works where an event loop is already running, as in a notebook.
    """
    running: Future[asyncio.Task[Any] | None] = Future()

    async def run() -> RunState[Output]:
        running.set_result(asyncio.current_task())
        async with Engine(home, url) as engine:
            return await engine.run(agent, input, id=id, **options)

    if not _loop_is_running():
        return asyncio.run(run())
    with ThreadPoolExecutor(1, "backtrail run_sync") as thread:
        result = thread.submit(copy_context().run, lambda: asyncio.run(run()))
        try:
            return result.result()
        except KeyboardInterrupt:  # as in `asyncio.run`: a write under way is still recorded
            if task := running.result():
                with suppress(RuntimeError):  # its loop has closed meanwhile
                    task.get_loop().call_soon_threadsafe(task.cancel)
            raise


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
