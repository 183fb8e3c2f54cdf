"""Three worker processes call one failing tool, and share its circuit breaker.

python bench/breaker.py [--rate 1000] [--seconds 20] [--cooldown 2] [--concurrency 64]

A probe is an attempt that reaches the tool from a worker that has already seen the breaker open.
It exits with 1 unless every worker saw it open, probes came, no two came within one cooldown, and
the service got just the requests that the log has.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from backtrail import Agent, Breaker, Call, Engine, Reply
from backtrail.demo.server import Fault, serving
from backtrail.demo.shop import Shop
from backtrail.demo.support import ask_warehouse
from backtrail.events import Claimed, Observation
from backtrail.tools.policy import BREAKER_OPEN

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.waiting import eventually
from support.workers import WorkerProcess

WORKERS = 3
CALLS_A_RUN = 20
LONGEST_WAIT = 60


async def model(run):
    if run.steps:
        return Reply(answer="done")
    return Reply(calls=[Call(tool.name, {"order_id": str(n)}) for n in range(CALLS_A_RUN)])


tool = replace(ask_warehouse, breaker=Breaker(cooldown=float(os.environ.get("COOLDOWN", 60))))
agent = Agent("caller", model, tools=[tool])


async def submit_evenly(engine, rate, seconds):
    """Go on for `seconds` after the breaker has opened."""
    began, ids = time.monotonic(), []
    stop, opened = began + LONGEST_WAIT, None
    async with asyncio.TaskGroup() as group:
        while time.monotonic() < stop:
            ids.append(f"run-{len(ids)}")
            group.create_task(engine.submit(agent, "go", id=ids[-1]))
            await asyncio.sleep(began + len(ids) * CALLS_A_RUN / rate - time.monotonic())
            if not opened and (opened := await engine.services.breakers.open_until(tool.name)):
                stop = time.monotonic() + seconds
    return ids


async def attempts_of(engine, run_id):
    """Each attempt, with the process that made it. Returns once the run has ended."""
    attempts = []
    async for event in engine.follow(run_id):
        if isinstance(event, Claimed):
            process = event.worker.partition(".")[0]
        elif isinstance(event, Observation):
            attempts.append((process, event))
    return attempts


def audit(attempts, requests, began, cooldown):
    saw_open, passed = {}, []
    for process, seen in sorted(attempts, key=lambda attempt: attempt[1].at):
        if seen.error.type == BREAKER_OPEN:
            saw_open.setdefault(process, seen.at)
        else:
            passed.append((process, seen.at - seen.seconds))
    end = max(seen.at for _, seen in attempts)
    probes = sorted(at for process, at in passed if at > saw_open.get(process, end))
    gaps = [later - earlier for earlier, later in pairwise(probes)]
    calls, opened = sum(seen.final for _, seen in attempts), sorted(saw_open.values()) or [end]
    return {
        "calls": calls,
        "calls a second": round(calls / (end - began)),
        "workers that saw it open": len(saw_open),
        "seconds from the first of them to the last": round(opened[-1] - opened[0], 3),
        "requests before it opened": len(passed) - len(probes),
        "attempts refused": len(attempts) - len(passed),
        "cooldowns while open": round((end - opened[0]) / cooldown, 1),
        "probes": len(probes),
        "seconds between probes": [round(gap, 3) for gap in gaps],
        "violations": {
            "workers that never saw it open": WORKERS - len(saw_open),
            "no probe": not probes,
            "probes within a cooldown of the last": sum(gap < cooldown for gap in gaps),
            "requests that the log lacks": max(requests - len(passed), 0),
        },
    }


async def main(folder, rate, seconds, cooldown, concurrency):
    requests = []

    def always_down(collection, order_id):
        requests.append(order_id)
        return Fault.UNAVAILABLE

    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(Engine(folder / "home"))
        stack.enter_context(serving(Shop.found(folder, []), always_down))
        env = {
            "BACKTRAIL_HOME": str(engine.home),
            "BACKTRAIL_NATS_URL": "",
            "COOLDOWN": str(cooldown),
        }
        workers = []
        for number in range(WORKERS):
            app, log = f"{__file__}:agent", folder / f"w{number}.log"
            workers.append(WorkerProcess(app, log, env, "--concurrency", concurrency))
            stack.callback(workers[-1].kill)
        await eventually(lambda: all(worker.is_serving for worker in workers), "workers")
        began = time.time()
        ids = await submit_evenly(engine, rate, seconds)
        await attempts_of(engine, ids[-1])  # reading the log earlier would slow the workers
        attempts = [attempt for run_id in ids for attempt in await attempts_of(engine, run_id)]
    return {"calls a second asked for": rate} | audit(attempts, len(requests), began, cooldown)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rate", type=int, default=1000, help="calls a second")
    parser.add_argument("--seconds", type=float, default=20, help="once it is open")
    parser.add_argument("--cooldown", type=float, default=2, help="seconds")
    parser.add_argument("--concurrency", type=int, default=64, help="runs at once in a worker")
    with tempfile.TemporaryDirectory() as scratch:
        result = asyncio.run(main(Path(scratch), **vars(parser.parse_args())))
    print(json.dumps(result, indent=2))
    sys.exit(any(result["violations"].values()))
