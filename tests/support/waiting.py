"""Waiting for what workers do."""

import asyncio

from backtrail.engine.log.wakeups import READY


async def until(engine, run, condition):
    async with asyncio.timeout(60):
        while not condition(state := await engine.load(run)):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return state


async def ended(engine, run):
    return await until(engine, run, lambda state: state.ended)


async def waiting(engine, run):
    return await until(engine, run, lambda state: state.status == "waiting")


async def queued(engine, count, queue=READY, timeout=60):
    """Until the queue holds exactly so many wake-ups."""
    async with asyncio.timeout(timeout):
        while True:
            info = await engine.log.link.api(f"STREAM.INFO.{queue.stream}")
            if info["state"]["messages"] == count:
                return
            await asyncio.sleep(0.01)
