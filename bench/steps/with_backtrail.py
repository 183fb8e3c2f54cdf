"""Backtrail through its public API with default settings: a `write` tool, every commit synced.

The model and the tool are async, except in the variant `sync`, where each call goes to a thread.
"""

import asyncio
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from backtrail import Agent, Call, Engine, Limits, Reply, RunState, tool
from backtrail.engine.nats.names import Names
from bench.steps import scenarios, workload


@tool
async def look_up(query: str) -> str:
    """Look a query up."""
    return workload.look_up(query)


@tool(name="look_up")
def look_up_sync(query: str) -> str:
    """Look a query up."""
    return workload.look_up(query)


def reply(query: str | None) -> Reply:
    return Reply(calls=[Call("look_up", {"query": query})]) if query else Reply(answer="done")


async def model(run: RunState) -> Reply:
    return reply(await workload.next_query(len(run.steps), run.input))


def model_sync(run: RunState) -> Reply:
    return reply(workload.next_query_sync(len(run.steps), run.input))


AGENT = Agent("bench", model, tools=[look_up], limits=Limits(steps=10**5))
AGENT_SYNC = Agent("bench", model_sync, tools=[look_up_sync], limits=AGENT.limits)


def results(run: RunState) -> int:
    assert run.status == "completed", run.error
    return workload.count_results(step.observations[0].output for step in run.steps)


async def measure(variant: str, folder: Path) -> scenarios.Figures:
    agent = AGENT_SYNC if variant == "sync" else AGENT

    async def run(run_id: str, steps: int) -> int:
        return results(await engine.run(agent, steps, id=run_id))

    async def load(run_id: str) -> int:
        async with Engine(home=folder) as other:
            return results(await other.load(run_id))

    async def stored(what: str) -> int:
        infos = [
            await engine.log.requester.api(f"STREAM.INFO.{name}") for name in Names().log_streams
        ]
        return sum(info["state"][what] for info in infos)

    async with Engine(home=folder) as engine:
        if variant == "worker":
            return await _through_a_worker(engine)
        figures = await scenarios.measure(run, (load, partial(stored, "bytes")))
        before = await stored("messages")
        figures |= await scenarios.late_over_early(run)
        return figures | {"commits": (await stored("messages") - before) / scenarios.LONGEST}


async def _through_a_worker(engine: Engine) -> scenarios.Figures:
    """The worker is a process of its own. The time runs from the first submit to the last end."""

    async def ended(run_id: str) -> RunState:
        while not (run := await engine.load(run_id)).ended:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        assert results(run) == scenarios.STEPS
        return run

    with _worker(engine.home) as worker:
        try:
            await ended((await engine.submit(AGENT, scenarios.STEPS)).id)
            began, ids = time.time(), [f"many-{n}" for n in range(scenarios.RUNS)]
            await asyncio.gather(*(engine.submit(AGENT, scenarios.STEPS, id=i) for i in ids))
            last = max([(await ended(run_id)).ended_at for run_id in reversed(ids)])
        finally:
            worker.terminate()
    return {"steps_per_s": scenarios.RUNS * scenarios.STEPS / (last - began)}


def _worker(home: Path) -> subprocess.Popen[bytes]:
    command = [Path(sys.executable).with_name("backtrail"), "worker", f"{__name__}:AGENT"]
    return subprocess.Popen(
        [*command, f"--concurrency={scenarios.AT_ONCE}"],
        env=os.environ | {"BACKTRAIL_HOME": str(home)},
        stderr=subprocess.DEVNULL,
    )
