"""Waiting for what happens in the background."""

import asyncio
import inspect
import time

from support.names import READY


async def eventually(probe, what="a condition", timeout=60):
    """Call `probe`, sync or async, until it gives something true."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        if inspect.isawaitable(found := probe()):
            found = await found
        if found:
            return found
        await asyncio.sleep(0.005)
    raise TimeoutError(f"Gave up waiting for {what}.")


async def until(engine, run, condition):
    async def reached():
        return condition(state := await engine.load(run)) and state

    return await eventually(reached, "a run")


async def ended(engine, run):
    return await until(engine, run, lambda state: state.ended)


async def waiting(engine, run):
    return await until(engine, run, lambda state: state.status == "waiting")


async def queued(engine, count, queue=READY, timeout=60):
    """Until the queue holds exactly so many wake-ups."""

    async def holds_them():
        info = await engine.log.requester.api(f"STREAM.INFO.{queue.stream}")
        return info["state"]["messages"] == count

    await eventually(holds_them, f"{count} wake-ups", timeout)
