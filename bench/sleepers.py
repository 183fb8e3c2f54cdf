"""Time a new run's start on a real worker, with and without a crowd in the log.

python bench/sleepers.py [--sleepers 20000] [--history 0]

The crowd is `--history` unflagged commits that are there before the first worker starts, then runs
that sleep for a day, then a tenth as many that all wake in the same second.
"""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from backtrail import Agent, Call, Engine, Reply, Sleep, tool
from backtrail.engine.log.protocol import digest
from backtrail.engine.nats.consumers import consumer_info
from backtrail.events import START, Journal

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.names import READY, TIMERS
from support.nats import NatsServer
from support.waiting import ended, eventually, queued
from support.workers import WorkerProcess

AT_ONCE = 64
DAY = 86_400


@tool(effect="read")
async def sleep_until(moment: float) -> Sleep:
    """Sleep."""
    return Sleep(max(moment - time.time(), 0))


async def model(run):
    """With no input, it answers with the time of its first call."""
    if run.input and not run.steps:
        return Reply(calls=[Call("sleep_until", {"moment": run.input})])
    return Reply(answer=time.time())


agent = Agent("sleeper", model, tools=[sleep_until])


async def many(count, action):
    numbers = iter(range(count))

    async def work():
        return [await action(number) for number in numbers]

    return [
        item for part in await asyncio.gather(*(work() for _ in range(AT_ONCE))) for item in part
    ]


def milliseconds(delays):
    return {
        "median ms": round(1000 * statistics.median(delays), 1),
        "worst ms": round(1000 * max(delays), 1),
    }


async def start_delay(engine):
    """From the call of `submit` to the first call of the model."""
    delays = []
    for _ in range(50):
        began = time.time()
        run = await engine.submit(agent)
        await asyncio.sleep(0.02)
        delays.append((await ended(engine, run)).output - began)
    return milliseconds(delays)


async def timer_delay(engine):
    runs = [await engine.submit(agent, time.time() + 1 + number / 20) for number in range(20)]
    return milliseconds([(await ended(engine, run)).output - run.input for run in runs])


async def all_asleep(engine):
    await queued(engine, 0, READY, timeout=None)
    timers = engine.log.requester, TIMERS.stream, digest(agent.name)
    while (await consumer_info(*timers))["num_pending"]:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    await asyncio.sleep(1)


async def main(folder, server, sleepers, history):
    async with Engine(folder, server.url) as engine:
        await many(history, lambda n: engine.log.append(Journal(f"{n}", "key"), START, []))
        env = {"BACKTRAIL_NATS_URL": server.url, "BACKTRAIL_HOME": str(folder)}
        worker = WorkerProcess(f"{__file__}:agent", folder / "worker.log", env)

        async def measure():
            return {
                "start": await start_delay(engine),
                "timer": await timer_delay(engine),
                "worker MiB": psutil.Process(worker.pid).memory_info().rss >> 20,
                "server MiB": psutil.Process(server.process.pid).memory_info().rss >> 20,
            }

        try:
            await eventually(lambda: worker.is_serving)
            result = {f"first worker, behind {history} commits": await measure()}
            began = time.time()
            await many(sleepers, lambda _: engine.submit(agent, time.time() + DAY))
            await all_asleep(engine)
            seconds = time.time() - began
            result[f"{sleepers} asleep"] = await measure() | {"put to sleep in s": round(seconds)}

            dawn = time.time() + 2 + seconds / 5
            crowd = await many(sleepers // 10, lambda _: engine.submit(agent, dawn))
            await asyncio.sleep(dawn - time.time())
            start = await start_delay(engine)
            last = max([(await ended(engine, run)).output for run in crowd])
            result[f"{len(crowd)} waking"] = {
                "start": start,
                "all awake in s": round(last - dawn, 1),
            }
            return result
        finally:
            worker.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sleepers", type=int, default=20_000)
    parser.add_argument("--history", type=int, default=0)
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch, NatsServer(Path(scratch) / "nats") as server:
        print(json.dumps(asyncio.run(main(Path(scratch), server, **options)), indent=2))
