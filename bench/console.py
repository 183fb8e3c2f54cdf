"""Times each page of the console over HTTP, on a large log that holds one very long run.

    python bench/console.py --events 1000000

Runs are added to the log all the while. `first` is a page that nobody has open. `open` is the
median once it is, and `age` is the most that it then lagged the log. `reload` waits for the tables
to catch up, as a page does after a person has acted.
"""

import argparse
import asyncio
import json
import os
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from uuid import uuid4

import httpx
from report import WEEK, fill, shape, step

from backtrail import Engine
from backtrail.events import START, Journal, RunEnded, RunStarted
from backtrail.events.commit import encode_event

LONG_STEPS, TRIES, TRACES = 2000, 5, 500
WRITE_EVERY, READ_FOR = 0.2, 1.0


async def add_long_run(engine: Engine) -> None:
    rng, end = random.Random(2), START
    steps = (step(rng, number) for number in range(1, LONG_STEPS + 1))
    ending = [RunEnded(at=1, status="completed")]
    for commit in ([RunStarted(at=0, agent="support", input="Go on.")], *steps, ending):
        end = await engine.log.append(Journal("long"), end, list(map(encode_event, commit)))


async def keep_writing(engine: Engine) -> None:
    rng = random.Random(3)
    while True:
        events = [event for commit in shape(rng) for event in commit]
        await engine.log.append(Journal(uuid4().hex), START, events)
        await asyncio.sleep(WRITE_EVERY)


async def visit(client: httpx.AsyncClient, path: str, cache: str = "") -> tuple[float, float]:
    """The milliseconds that the page took, and its age in seconds."""
    await asyncio.sleep(READ_FOR)
    page = (await client.get(path, headers={"cache-control": cache})).raise_for_status()
    age = re.search(r'data-seconds="([\d.]+)"', page.text)
    return 1000 * page.elapsed.total_seconds(), float(age[1]) if age else 0


async def time_pages(engine: Engine, client: httpx.AsyncClient) -> None:
    one, other = (await client.get("/api/runs?status=failed&limit=2")).json()
    writing = asyncio.create_task(keep_writing(engine))
    await asyncio.sleep(10)  # the console warms up
    pages = {
        "runs": "/",
        "runs, filtered": "/?status=failed&agent=billing&version=1.4",
        "runs, searched": "/?search=A1234",
        "a failed run": f"/runs/{one['id']}",
        "compare": f"/compare?a={one['id']}&b={other['id']}",
        "inbox": "/inbox",
        "report": f"/report?week={WEEK}",
        "modes": "/modes",
        "a mode": f"/modes/{one['mode_id']}",
        "a query": "/sql?q=SELECT tool, count(*) FROM failures GROUP BY tool",
        f"a run of {LONG_STEPS:,} steps": "/runs/long",
        "  one step of it": "/runs/long?step=1500&pane=1",
        "  that step's prompt": "/runs/long?step=1500&tab=prompt&pane=1",
    }
    rows = {}
    for name, path in pages.items():
        first, _ = await visit(client, path)
        took, ages = zip(*[await visit(client, path) for _ in range(TRIES)], strict=True)
        rows[name] = f"{first:>7.0f} ms{statistics.median(took):>7.0f} ms{max(ages):>8.0f} s"
    print(f"{'page':<26}{'first':>10}{'open':>10}{'age':>10}{'reload':>10}")
    for name, path in pages.items():
        reload, _ = await visit(client, path, "no-cache")
        print(f"{name:<26}{rows[name]}{reload:>7.0f} ms")
    writing.cancel()


async def time_traces(engine: Engine, client: httpx.AsyncClient) -> None:
    def trace(trace_id: str) -> list[dict[str, object]]:
        now = time.time_ns()
        return [
            {
                "traceId": trace_id,
                "spanId": f"{n + 1:016x}",
                "parentSpanId": f"{1:016x}" if n else "",
                "name": "work",
                "startTimeUnixNano": now + n * 10**6,
                "endTimeUnixNano": now + (n + 1 if n else 20) * 10**6,
                "attributes": {"gen_ai.tool.name" if n else "gen_ai.agent.name": "traced"},
            }
            for n in range(10)
        ]

    ids, began = sorted(uuid4().hex for _ in range(TRACES)), time.perf_counter()
    for at in range(0, TRACES, 50):
        spans = [span for trace_id in ids[at : at + 50] for span in trace(trace_id)]
        request = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
        (await client.post("/v1/traces", json=request)).raise_for_status()
    print(f"spans acknowledged: {10 * TRACES / (time.perf_counter() - began):,.0f} a second")
    while not (await engine.log.read(Journal(ids[-1]))).events:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    print(f"the last of {TRACES} traces is in the log after {time.perf_counter() - began:.1f} s")


async def main(home: Path, events: int) -> None:
    async with Engine(home=home) as engine:
        if not any(await engine.log.ends()):
            await fill(engine.log, events, whole=True)
        if not (await engine.log.read(Journal("long"))).events:
            await add_long_run(engine)
        server = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("backtrail"),
            *("serve", "--port", "0", "--json"),
            env=os.environ | {"BACKTRAIL_HOME": str(home)},
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            about = json.loads(await server.stdout.readline())
            headers = {"authorization": f"Bearer {about['token']}"}
            client = httpx.AsyncClient(base_url=about["address"], headers=headers, timeout=None)
            async with client:
                await time_pages(engine, client)
                await time_traces(engine, client)
        finally:
            server.terminate()
            await server.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--home", type=Path, help="keep the log here, and use it again next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        asyncio.run(main(options.home or Path(folder), options.events))
