"""Keeps one worker busy, and prints its memory, descriptors and latency as time goes on.

python bench/soak.py --minutes 20
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median

import psutil

from backtrail import (
    Agent,
    Call,
    Engine,
    Reply,
    Retry,
    RunState,
    ToolContext,
    ToolError,
    sleep,
    tool,
)


@tool(effect="read", on={"transient": Retry(backoff=0.01)})
def look_up(ctx: ToolContext, n: int) -> str:
    if n % 5 == 0 and ctx.attempt == 1:
        raise ToolError("busy", kind="rate_limit")
    return "x" * 1000


@tool(key=lambda args: str(args.n))
async def pay(n: int) -> str:
    return "paid"


async def model(run: RunState) -> Reply:
    await asyncio.sleep(0.001)
    turns = [
        [Call("look_up", {"n": run.input + n}) for n in range(2)],
        [Call("pay", {"n": run.input})],
    ]
    if run.input % 10 == 0:
        turns.append([Call("sleep", {"seconds": 0.05})])
    return Reply(calls=turns[len(run.steps)] if len(run.steps) < len(turns) else [])


agent = Agent("soak", model, tools=[look_up, pay, sleep])


async def soak(engine: Engine, worker: psutil.Process, minutes: float, rate: float) -> None:
    numbers, began = count(), time.monotonic()
    print("| Minute | Runs | MiB | Descriptors | Threads | Median ms, submit to end |")
    for tenth in range(1, 11):
        sampled = []
        while (now := time.monotonic() - began) < minutes * 6 * tenth:
            n = next(numbers)
            run = await engine.submit(agent, n)
            sampled += [run.id] * (n % 23 == 0)
            await asyncio.sleep(n / rate - now)
        runs = [await engine.load(run_id) for run_id in sampled[:-2]]
        assert all(run.status == "completed" for run in runs)
        latency = 1000 * median(run.ended_at - run.started_at for run in runs)
        usage = (
            f"{worker.memory_info().rss / 2**20:.1f} | {worker.num_fds()} | {worker.num_threads()}"
        )
        print(f"| {now / 60:.1f} | {n + 1} | {usage} | {latency:.1f} |", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=30, help="runs a second")
    options = parser.parse_args()
    command = [Path(sys.executable).with_name("backtrail"), "worker", f"{__file__}:agent"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        environment = os.environ | {"BACKTRAIL_HOME": home, "BACKTRAIL_NATS_URL": ""}
        async with Engine(home=home) as engine:
            with psutil.Popen(command, env=environment, stderr=subprocess.DEVNULL) as worker:
                try:
                    await soak(engine, worker, options.minutes, options.rate)
                finally:
                    worker.terminate()


if __name__ == "__main__":
    asyncio.run(main())
