"""Archive, load, forget, backup and restore on a large log, with every commit synced.

    python bench/retention.py [--runs 100000]

A run is 3 commits of 8 events in all, with a tool result of about 500 bytes.
"""

import argparse
import asyncio
import random
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from backtrail import Engine, Retention, Review
from backtrail.engine.runtime.concurrency import for_each
from backtrail.events import (
    START,
    Action,
    Claimed,
    Event,
    Intent,
    Journal,
    Observation,
    RunEnded,
    RunStarted,
    Thought,
)
from backtrail.events.commit import encode_event

T = TypeVar("T")
SAMPLES = 200


def commits(number: int) -> list[list[Event]]:
    at, call = 1_798_448_400.0 + number, {"call_id": "c1-1", "tool": "refund"}
    output = random.Random(number).randbytes(250).hex()
    return [
        [RunStarted(at=at, agent="support", input=f"Refund {number}"), Claimed(at=at, worker="w")],
        [
            Thought(at=at, step=1, text="Refund it."),
            Action(at=at, step=1, args={"order": number}, effect="write", **call),
            Intent(at=at, **call),
        ],
        [
            Observation(at=at, output=output, **call),
            Thought(at=at, answer="Done."),
            RunEnded(at=at, status="completed", output="Done."),
        ],
    ]


async def store(engine: Engine, number: int) -> None:
    end = START
    for events in commits(number):
        end = await engine.log.append(Journal(f"r{number}"), end, list(map(encode_event, events)))


async def timed(what: str, work: Awaitable[T]) -> T:
    began, cpu = time.perf_counter(), time.process_time()
    result = await work
    spent = time.process_time() - cpu
    print(f"{what}: {time.perf_counter() - began:.3f} s ({spent:.3f} s of CPU here)", flush=True)
    return result


async def median(what: str, work: Callable[[int], Awaitable[object]], numbers: list[int]) -> None:
    times = []
    for number in numbers:
        began = time.perf_counter()
        await work(number)
        times.append(time.perf_counter() - began)
    print(f"{what}: median {1000 * statistics.median(times):.2f} ms", flush=True)


async def measure(engine: Engine, where: str, runs: int, first_new: int) -> None:
    sample = random.Random(0).choices(range(runs), k=SAMPLES)
    await median(f"load, {where}", lambda n: engine.load(f"r{n}"), sample)
    new = list(range(first_new, first_new + SAMPLES))
    await median(f"store a new run, {where}", lambda n: store(engine, n), new)
    await timed(f"rebuild, {where}", Review(engine).rebuild())


def megabytes(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*')) / 1e6:.0f} MB"


async def main(runs: int, folder: Path) -> None:
    async with Engine(home=folder / "home") as engine:
        retention = Retention(engine)
        await timed(f"store {runs:,} runs", for_each(range(runs), lambda n: store(engine, n)))
        await measure(engine, "in NATS", runs, runs)
        print("NATS:", megabytes(engine.home / "nats"))
        await timed("archive", retention.archive(0))
        print(
            "NATS:", megabytes(engine.home / "nats"), "files:", megabytes(engine.home / "archive")
        )
        async with Engine(home=engine.home) as fresh:
            await timed("first load in a new engine", fresh.load("r0"))
        await measure(engine, "archived", runs, runs + SAMPLES)
        await timed("forget", retention.forget("r1"))
        await timed("backup", retention.backup(folder / "backup"))
    async with Engine(home=folder / "new") as engine:
        await timed("restore, and archive again", Retention(engine).restore(folder / "backup"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    with TemporaryDirectory() as scratch:
        asyncio.run(main(parser.parse_args().runs, Path(scratch)))
