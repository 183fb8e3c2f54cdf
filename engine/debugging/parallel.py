"""Shares a large replay among this machine's cores, a partition of the log at a time."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from typing import TypeAlias

from backtrail.engine.agents.loader import load_agents
from backtrail.engine.debugging.debugger import Debugger
from backtrail.engine.engine import Engine
from backtrail.engine.replay.bulk import Replays, merged
from backtrail.engine.replay.recording import by_partition

RUNS_A_PROCESS = 2_000
"""Fewer are replayed in about the time that another process takes to start."""

_Progress: TypeAlias = Callable[[float, float], None]


@dataclass(frozen=True)
class Job:
    """A replay's options, by name, for another process. Its environment locates the log."""

    app: str
    mode: str | None
    tools: Sequence[str]
    model: bool

    async def replay(
        self, engine: Engine, run_ids: Sequence[str], progress: _Progress | None = None
    ) -> Replays:
        return await Debugger(engine, progress=progress).replay_all(
            load_agents(self.app), runs=run_ids, mode=self.mode, tools=self.tools, model=self.model
        )


async def shared(
    job: Job, engine: Engine, run_ids: Sequence[str], progress: _Progress | None
) -> Replays:
    """Replay the runs, in several processes if there are enough of them."""
    shares, parts = list(by_partition(run_ids).values()), list[Replays]()
    processes = min(os.cpu_count() or 1, len(shares), len(run_ids) // RUNS_A_PROCESS) - 1
    if processes < 1:
        return await job.replay(engine, run_ids, progress)

    async def take_shares(replay: Callable[[list[str]], Awaitable[Replays]]) -> None:
        while shares:
            parts.append(await replay(shares.pop()))
            if progress:
                progress(sum(part.total for part in parts), len(run_ids))

    with ProcessPoolExecutor(processes, get_context("spawn"), _set_up_process) as pool:

        def in_pool(share: list[str]) -> Awaitable[Replays]:
            return asyncio.wrap_future(pool.submit(_replay_alone, job, share))

        pooled = (take_shares(in_pool) for _ in range(processes))
        await asyncio.gather(*pooled, take_shares(partial(job.replay, engine)))
    return merged(parts)


def _set_up_process() -> None:
    sys.stdout = sys.stderr  # what the user's code prints is no part of the result
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _replay_alone(job: Job, run_ids: list[str]) -> Replays:
    async def work() -> Replays:
        async with Engine(telemetry=False) as engine:
            return await job.replay(engine, run_ids)

    return asyncio.run(work())
