"""Backtrail through its public API with default settings: a `write` tool, every commit synced."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from backtrail import Agent, Call, Engine, Limits, Reply, RunState, tool
from backtrail.engine.log.streams import LOG_STREAMS
from bench.steps import scenarios, workload


@tool
async def look_up(query: str) -> str:
    """Look a query up."""
    return workload.look_up(query)


async def instant(run: RunState) -> Reply:
    query = workload.next_query(len(run.steps), run.input)
    return Reply(calls=[Call("look_up", {"query": query})]) if query else Reply(answer="done")


async def yielding(run: RunState) -> Reply:
    await asyncio.sleep(0)
    return await instant(run)


AGENTS = [
    Agent(m.__name__, m, tools=[look_up], limits=Limits(steps=10**5)) for m in (instant, yielding)
]


def results(run: RunState) -> int:
    assert run.status == "completed", run.error
    return sum(len(step.observations[0].output) == workload.RESULT_CHARS for step in run.steps)


async def measure(variant: str, yields: bool, folder: Path) -> dict[str, float]:
    agent = AGENTS[yields]
    async with Engine(home=folder) as engine:
        if variant == "worker":
            return await _through_a_worker(engine, agent)

        async def run(run_id: str, steps: int) -> int:
            return results(await engine.run(agent, steps, id=run_id))

        async def load(run_id: str) -> int:
            async with Engine(home=folder) as other:
                return results(await other.load(run_id))

        async def stored_bytes() -> int:
            infos = [await engine.log.link.api(f"STREAM.INFO.{name}") for name in LOG_STREAMS]
            return sum(info["state"]["bytes"] for info in infos)

        return await scenarios.measure(scenarios.Contender(run, load, stored_bytes), longest=5000)


async def _through_a_worker(engine: Engine, agent: Agent) -> dict[str, float]:
    """The worker is a process of its own. The time runs from the first submit to the last end."""

    async def ended(run_id: str) -> RunState:
        while not (run := await engine.load(run_id)).ended:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        assert results(run) == scenarios.STEPS
        return run

    with _worker(engine.home) as worker:
        try:
            await ended((await engine.submit(agent, scenarios.STEPS)).id)
            began, ids = time.time(), [f"many-{n}" for n in range(scenarios.RUNS)]
            await asyncio.gather(*(engine.submit(agent, scenarios.STEPS, id=i) for i in ids))
            last = max([(await ended(run_id)).ended_at for run_id in reversed(ids)])
        finally:
            worker.terminate()
    return {"steps_per_s": scenarios.RUNS * scenarios.STEPS / (last - began)}


def _worker(home: Path) -> subprocess.Popen[bytes]:
    command = [Path(sys.executable).with_name("backtrail"), "worker", f"{__name__}:AGENTS"]
    environment = {k: v for k, v in os.environ.items() if k != "BACKTRAIL_NATS_URL"}
    return subprocess.Popen(
        command, env=environment | {"BACKTRAIL_HOME": str(home)}, stderr=subprocess.DEVNULL
    )
