"""What is measured. Each contender supplies the same three functions."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from bench.steps import workload

RUNS, STEPS, AT_ONCE = 200, 10, 64


class Contender(NamedTuple):
    run: Callable[[str, int], Awaitable[int]]
    """Run this id for this many steps, and return how many results it holds."""
    load: Callable[[str], Awaitable[int]]
    """Read a run over a new connection, and return how many results it holds."""
    stored_bytes: Callable[[], Awaitable[int]]


async def measure(contender: Contender, longest: int) -> dict[str, float]:
    async def timed(run_id: str, steps: int) -> float:
        began = time.perf_counter()
        assert await contender.run(run_id, steps) == steps
        return time.perf_counter() - began

    await timed("warm-up", 10)
    figures = {"step_ms": median([await timed(f"one-{n}", 20) for n in range(10)]) / 20 * 1000}

    before = await contender.stored_bytes()
    await timed("long", 500)
    figures["stored_mb"] = (await contender.stored_bytes() - before) / 1e6
    loads = []
    for _ in range(3):
        began = time.perf_counter()
        assert await contender.load("long") == 500
        loads.append(time.perf_counter() - began)
    figures["load_ms"] = median(loads) * 1000

    slots = asyncio.Semaphore(AT_ONCE)

    async def in_turn(n: int) -> None:
        async with slots:
            await timed(f"many-{n}", STEPS)

    workload.call_times.clear()
    began = time.perf_counter()
    await asyncio.gather(*map(in_turn, range(RUNS)))
    figures["steps_per_s"] = RUNS * STEPS / (time.perf_counter() - began)
    assert len(workload.call_times) == RUNS * STEPS

    if longest:
        workload.call_times.clear()
        await timed("longest", longest + 50)
        gaps = [later - earlier for earlier, later in pairwise(workload.call_times)]
        figures["late_over_early"] = median(gaps[-99:]) / median(gaps[:99])
    return figures
