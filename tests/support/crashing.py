"""A crash without a process to kill."""

import asyncio


async def crash(engine, caller):
    """Cancel the caller and the tasks that drive runs, as an event loop that shuts down does."""
    tasks = [caller, *engine.services.shields.tasks]
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
