"""What is measured. Each contender supplies the same functions, and each result is counted."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import pairwise
from statistics import median
from typing import TypeAlias

from bench.steps import workload

RUNS, STEPS, AT_ONCE = 200, 10, 64
LONGEST = 5050
LAST_START_SECONDS = 8
"""A slow contender starts none of its remaining runs after this long."""

Figures: TypeAlias = dict[str, float]
Run: TypeAlias = Callable[[str, int], Awaitable[int]]
"""Runs this id for this many steps, and returns how many results it holds."""
Load: TypeAlias = Callable[[str], Awaitable[int]]
"""Reads a run over a new connection, and returns how many results it holds."""
StoredBytes: TypeAlias = Callable[[], Awaitable[int]]


async def measure(run: Run, store: tuple[Load, StoredBytes] | None = None) -> Figures:
    await _timed(run, "warm-up", 10)
    figures = await _latency(run)
    if store:
        figures |= await _long_run(run, *store)
    # Last, so that the work it leaves to a server slows nothing else.
    return figures | await _throughput(run)


async def late_over_early(run: Run) -> Figures:
    """The hundred steps around step 5,000, against those around step 50."""
    await _timed(run, "longest", LONGEST)
    gaps = [later - earlier for earlier, later in pairwise(workload.call_times[-LONGEST:])]
    return {"late_over_early": median(gaps[-99:]) / median(gaps[:99])}


async def _latency(run: Run) -> Figures:
    return {"step_ms": median([await _timed(run, f"one-{n}", 20) for n in range(10)]) / 20 * 1000}


async def _long_run(run: Run, load: Load, stored_bytes: StoredBytes) -> Figures:
    before = await stored_bytes()
    await _timed(run, "long", 500)
    stored = await stored_bytes() - before
    loads = [await _timed(lambda run_id, _: load(run_id), "long", 500) for _ in range(3)]
    return {"stored_mb": stored / 1e6, "load_ms": median(loads) * 1000}


async def _throughput(run: Run) -> Figures:
    slots, began = asyncio.Semaphore(AT_ONCE), time.perf_counter()

    async def in_turn(n: int) -> int:
        async with slots:
            if time.perf_counter() > began + LAST_START_SECONDS:
                return 0
            await _timed(run, f"many-{n}", STEPS)
            return STEPS

    workload.call_times.clear()
    steps = sum(await asyncio.gather(*map(in_turn, range(RUNS))))
    seconds = time.perf_counter() - began
    assert len(workload.call_times) == steps
    return {"steps_per_s": steps / seconds}


async def _timed(run: Run, run_id: str, steps: int) -> float:
    began = time.perf_counter()
    results = await run(run_id, steps)
    seconds = time.perf_counter() - began
    assert results == steps
    return seconds
