"""How fast the feed, commands, triggers and projections go, and whether kills lose anything.

The rates are taken in one process, against the embedded server, which syncs every write.
BACKTRAIL_NATS_SERVER chooses its release, on which the feed's speed depends.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from backtrail import Call, Engine, Feed, Trigger, projection, tool
from backtrail.engine.nats.feed_stream import erase_run
from backtrail.engine.nats.streams import stream_info
from backtrail.engine.runtime.concurrency import for_each
from backtrail.engine.runtime.cursors import stored_position
from support.agents import scripted
from support.feed import command, published
from support.names import FEED_STREAM, NAMES
from support.nats import NatsServer
from support.waiting import eventually
from support.workers import COMMAND


@tool(effect="read")
async def lookup(page: int = 0) -> str:
    """Look something up."""
    return "x" * 300


@projection
def starts(recorded, state):
    state["runs"] = state.get("runs", 0) + (recorded.position == 1)


agent = scripted(*[Call("lookup", {})] * 2, tools=[lookup])
trigger = Trigger("orders", agent, create_stream=True)
app = [trigger, starts]


async def timed(work):
    began = time.perf_counter()
    result = await work
    return result, time.perf_counter() - began


async def server_alone(requester, messages):
    """Messages a second that one stream takes one by one, with nothing read or encoded."""
    await requester.api("STREAM.CREATE.BARE", {"name": "BARE", "subjects": ["bare.>"]})

    def send(number):
        return requester.request(f"bare.{number // 2}", bytes(700), {"Nats-Msg-Id": str(number)})

    _, seconds = await timed(for_each(range(messages), send))
    return messages / seconds


async def all_taken(engine):
    requester = engine.log.requester
    [stream] = (await requester.api("STREAM.NAMES", {"subject": trigger.subject}))["streams"]

    async def is_idle():
        info = await requester.api(f"CONSUMER.INFO.{stream}.{trigger.consumer(NAMES)}")
        return not (info["num_pending"] or info["num_ack_pending"])

    await eventually(is_idle)


async def rates(engine, runs):
    nats = engine.log.requester.client
    _, seconds = await timed(for_each(range(runs), lambda n: engine.run(agent, "x", id=f"r{n}")))
    events, projected = await timed(starts.catch_up(engine))
    print(f"For scale, the runs record {events / seconds:,.0f} events/s")
    print(f"A projection takes {events / projected:,.0f} events/s")
    bare = await server_alone(engine.log.requester, events)
    print(f"One stream stores {bare:,.0f} bare messages/s, one by one")

    async with Feed(engine, trigger):
        cpu = time.process_time()
        _, seconds = await timed(published(engine, "backtrail.events.none.>"))
        print(
            f"The feed publishes a backlog of {events:,} at {events / seconds:,.0f} events/s, "
            f"for {(time.process_time() - cpu) / events * 1e6:.0f} µs of CPU each"
        )
        erased, seconds = await timed(erase_run(engine.log, "r0"))
        print(f"Erasing a run's {erased} events from it takes {seconds * 1000:.0f} ms")

        endings = await nats.subscribe("backtrail.events.*.*.run.ended")
        for label, pause, repeats in ("busy", 0, 50), ("quiet", 2, 8):
            delays = []
            for _ in range(repeats):
                await asyncio.sleep(pause * random.uniform(1, 1.5))
                await engine.run(agent, "x")
                ending = json.loads((await endings.next_msg(60)).data)
                delays.append(time.time() - ending["data"]["at"])
            print(
                f"A run's end reaches a subscriber in {median(delays) * 1000:.0f} ms when {label}"
            )

    async with Feed(engine, trigger, events=False):

        def start(run_id):
            return command(engine, "start", run_id=run_id, agent=agent.name)

        times = [(await timed(start(f"one{n}")))[1] for n in range(200)]
        _, seconds = await timed(for_each(range(runs), lambda n: start(f"many{n}")))
        print(
            f"A start takes {median(times) * 1000:.1f} ms; 32 senders get {runs / seconds:,.0f}/s"
        )

    await for_each(range(runs), lambda n: nats.request(trigger.subject, b"{}", 60))
    async with Feed(engine, trigger, events=False):
        _, seconds = await timed(all_taken(engine))
        print(f"A trigger starts {runs / seconds:,.0f} runs/s")


async def race(engine, runs):
    """`backtrail feed`, in a process of its own, follows an engine that runs at full speed."""
    env = {k: v for k, v in os.environ.items() if k != "BACKTRAIL_NATS_URL"}
    env["BACKTRAIL_HOME"] = str(engine.home)
    long = scripted(*[Call("lookup", {"page": n}) for n in range(10)], tools=[lookup])
    nothing = "backtrail.events.none.>"
    with subprocess.Popen([COMMAND, "feed"], env=env, stdout=subprocess.DEVNULL) as feed:  # noqa: ASYNC220
        try:
            await eventually(lambda: stream_info(engine.log.requester, FEED_STREAM))
            await eventually(lambda: stored_position(engine.backend, "feed"))
            ids = [f"race{n}" for n in range(runs)]
            _, seconds = await timed(for_each(ids, lambda i: engine.run(long, "x", id=i), 64))
            _, lag = await timed(published(engine, nothing))
        finally:
            feed.terminate()
    events = (await stream_info(engine.log.requester, FEED_STREAM))["state"]["last_seq"]
    assert events == runs * (await engine.load(ids[0])).events
    print(
        f"An engine records {events / seconds:,.0f} events/s for {seconds:.1f} s, "
        f"and the feed beside it has them all {lag:.2f} s later"
    )


async def kills(engine, server, folder, rounds):
    """Two `backtrail feed` processes and the server are killed in turn, while messages pour in."""
    env = os.environ | {"BACKTRAIL_NATS_URL": server.url, "BACKTRAIL_HOME": str(folder)}

    def launch():
        return subprocess.Popen([COMMAND, "feed", f"{__file__}:app"], env=env)

    async def send():
        nonlocal sent
        while not stopped:
            await engine.log.requester.request("orders", b"%d" % sent, {"Nats-Msg-Id": str(sent)})
            await engine.run(agent, "direct")
            sent += 1

    async with Feed(engine, trigger):
        pass
    feeds, sent, stopped = [launch(), launch()], 0, False
    try:
        sender = asyncio.create_task(send())
        for turn in range(rounds):
            await asyncio.sleep(random.uniform(2, 4))
            if (victim := turn % 3) == 2:
                await asyncio.to_thread(server.restart)
            else:
                feeds[victim].kill()
                feeds[victim].wait()
                feeds[victim] = launch()
        stopped = True
        await sender
        await all_taken(engine)
        events = await published(engine)
    finally:
        for feed in feeds:
            feed.kill()
            feed.wait()
    positions = defaultdict(dict)
    for event in events:
        positions[event["subject"]][event["position"]] = None
    for run_id, seen in positions.items():
        assert list(seen) == list(range(1, (await engine.load(run_id)).events + 1)), run_id
    inputs = Counter(event["data"]["input"] for event in events if event["position"] == 1)
    assert inputs == {"direct": sent} | dict.fromkeys(map(str, range(sent)), 1)
    await starts.catch_up(engine)
    assert await starts.state(engine) == {"runs": 2 * sent}
    repeats = len(events) - sum(map(len, positions.values()))
    print(
        f"After {rounds} kills: one run for each of {sent:,} messages, an exact projection, "
        f"and all {len(events):,} events in order, with {repeats} repeats"
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--race", type=int, default=2000, help="runs of 10 steps")
    parser.add_argument("--kills", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        if options.runs:
            async with Engine(home=folder / "rates") as engine:
                await rates(engine, options.runs)
        if options.race:
            async with Engine(home=folder / "race") as engine:
                await race(engine, options.race)
        if options.kills:
            with NatsServer(folder / "server") as server:
                async with Engine(home=folder / "kills", url=server.url) as engine:
                    await kills(engine, server, folder / "kills", options.kills)


if __name__ == "__main__":
    asyncio.run(main())
