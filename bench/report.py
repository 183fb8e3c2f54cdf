"""Times catching up from a real server, and the weekly report as the command prints it.

    python bench/report.py --events 500000                 # one commit a step, as the runner writes
    python bench/report.py --events 10000000 --whole-runs  # one commit a run: quicker to load

All runs lie in the reported week and the one before, so the report can skip none of them.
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
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from backtrail import Engine
from backtrail.engine.log.protocol import Log
from backtrail.events import (
    START,
    Action,
    Claimed,
    Error,
    Event,
    Intent,
    Journal,
    Observation,
    RunEnded,
    RunStarted,
    Thought,
    Usage,
)
from backtrail.events.commit import encode_event

WEEK = "2026-W50"
FIRST_MONDAY = datetime(2026, 11, 30, tzinfo=UTC).timestamp()
TOOLS = [
    f"{verb}_{noun}" for verb in ("get", "list", "update") for noun in ("order", "user", "cart")
]
ERRORS = [
    ("rate_limit", "HTTP 429 from shop.example.com: too many requests, request id req_ORDER"),
    ("not_found", "order ORDER was not found"),
    ("bad_output", "the reply for ORDER is missing the field 'amount'"),
    ("timeout", "no answer for ORDER within 30 s"),
    ("business_rule", "order ORDER is closed and cannot be changed"),
]
SHAPES = 2000
STAMP = 0.125  # stands for the time until a run is stamped


def step(rng: random.Random, number: int) -> list[Event]:
    tool, call = rng.choice(TOOLS), {"at": STAMP, "call_id": f"c{number}"}
    effect = "write" if tool.startswith("update") else "read"
    result: dict[str, object] = {
        "output": {"id": "ORDER", "amount": rng.randrange(500), "items": [{"sku": "SKU-ORDER"}]}
    }
    if rng.random() < 0.05:
        kind, message = rng.choice(ERRORS)
        result = {"error": Error(layer="tool", kind=kind, message=message)}
    usage = Usage(input_tokens=rng.randrange(9000), output_tokens=rng.randrange(300))
    text = f"The customer asks about ORDER, so I will call {tool} and then decide."
    args = {"order_id": "ORDER", "region": rng.choice(["eu", "us", "cn"])}
    return [
        Thought(at=STAMP, step=number, text=text, model="m-1", usage=usage, cost=0.002),
        Action(**call, step=number, tool=tool, effect=effect, args=args),
        *([Intent(**call, tool=tool)] if effect == "write" else []),
        Observation(**call, tool=tool, seconds=rng.expovariate(5), **result),
    ]


def shape(rng: random.Random) -> list[list[bytes]]:
    """One run's commits, with placeholders for what makes each run different."""
    version = rng.choice(["1.3", "1.4"])
    agent = rng.choice(["support", "billing", "returns"])
    # A tenth of the runs repeat a task, and a tenth have expected calls.
    known = rng.choice(
        [{"task": "TASK"}, {"expected": [{"name": "update_order", "arguments": {"region": "eu"}}]}]
        + [{}] * 8
    )
    question = "Where is my order ORDER?"
    commits: list[list[Event]] = [
        [
            RunStarted(at=STAMP, agent=agent, version=version, input=question, **known),
            Claimed(at=STAMP, worker="w1", version=version),
        ],
        *(step(rng, number) for number in range(1, rng.randint(3, 10))),
        [
            Thought(at=STAMP, answer="It is on its way.", model="m-1"),
            RunEnded(at=STAMP, status="failed" if rng.random() < 0.1 else "completed"),
        ],
    ]
    return [[encode_event(event) for event in commit] for commit in commits]


def runs(events: int, whole: bool) -> Iterator[tuple[str, list[list[bytes]]]]:
    rng = random.Random(1)
    shapes = [shape(rng) for _ in range(SHAPES)]
    made = 0
    while made < events:
        at = b'"at":%r' % (FIRST_MONDAY + 14 * 86_400 * made / events)
        order = b"A%09d" % rng.randrange(10**9)
        commits = [
            [event.replace(b'"at":%r' % STAMP, at).replace(b"ORDER", order) for event in commit]
            for commit in rng.choice(shapes)
        ]
        commits[0][0] = commits[0][0].replace(b"TASK", b"%d" % rng.randrange(events // 5000 + 1))
        made += sum(map(len, commits))
        yield f"{rng.getrandbits(128):032x}", [list(chain(*commits))] if whole else commits


async def fill(log: Log, events: int, whole: bool) -> None:
    pending = runs(events, whole)

    async def write() -> None:
        for run_id, commits in pending:
            end = START
            for commit in commits:
                end = await log.append(Journal(run_id), end, commit)

    await asyncio.gather(*(write() for _ in range(64)))


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: bytes

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU), {self.megabytes:.0f} MB"


def command(home: Path, *arguments: str) -> Timing:
    line = [Path(sys.executable).with_name("backtrail"), *arguments]
    environment = os.environ | {"BACKTRAIL_HOME": str(home)}
    began = time.perf_counter()
    with subprocess.Popen(line, env=environment, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    seconds = time.perf_counter() - began
    return Timing(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, output)


async def main(home: Path, events: int, whole: bool) -> None:
    async with Engine(home=home) as engine:
        if not any(await engine.log.ends()):
            await fill(engine.log, events, whole)
        rebuild = await asyncio.to_thread(command, home, "rebuild", "--json")
        events = json.loads(rebuild.output)["events"]
        print(f"rebuild of {events:,} events: {rebuild}, {events / rebuild.seconds:,.0f} a second")
        for arguments in (
            ("report", "--week", WEEK),
            ("report", "--week", WEEK, "--format", "html"),
            ("report", "--all", "--json"),
            ("runs",),
            ("sql", "SELECT tool, count(*) FROM failures GROUP BY tool"),
        ):
            tries = [await asyncio.to_thread(command, home, *arguments) for _ in range(5)]
            print(f"{' '.join(arguments)}: {sorted(tries)[2]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=500_000)
    parser.add_argument("--whole-runs", action="store_true")
    parser.add_argument("--home", type=Path, help="keep the log here, and use it again next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        asyncio.run(main(options.home or Path(folder), options.events, options.whole_runs))
