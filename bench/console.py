"""Times each page of the console over HTTP, on a large log that holds one very long run.

    python bench/console.py --events 1000000

Unless `--still`, runs are added all the while, step by step, so each request has to catch up. The
server warms itself up as it starts, and keeps the four runs that it showed last, so only the first
request for a run reads all of it. `first` is this script's first visit to that path. `CPU` is the
server's, over all its threads. It exits with 1 if any request took longer than the target.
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
import psutil
from report import STAMP, WEEK, fill, shape, step

from backtrail import Engine, Review
from backtrail.events import START, Action, Journal, RunEnded, RunStarted, Suspended, Thought, Wait
from backtrail.events.commit import encode_event
from backtrail.projections.analytics import catchup

TARGET_MS = 300
SEGMENT_BYTES = 15 * 2**20
LONG_STEPS, WAITING, TRIES, TRACES = 2000, 60, 5, 500
COMMIT_EVERY, READ_FOR = 0.025, 0.5


async def add_long_run(engine: Engine) -> None:
    rng, end = random.Random(2), START
    steps = (step(rng, number) for number in range(1, LONG_STEPS + 1))
    ending = [RunEnded(at=1, status="completed")]
    for commit in ([RunStarted(at=0, agent="support", input="Go on.")], *steps, ending):
        end = await engine.log.append(Journal("long"), end, list(map(encode_event, commit)))


async def add_approvals(engine: Engine) -> None:
    for number in range(WAITING):
        call = {"tool": "refund", "effect": "write", "args": {"amount": number}}
        events = [
            RunStarted(at=time.time(), agent="support", input="Pay me back."),
            Thought(at=time.time(), step=1),
            Action(at=time.time(), call_id="c1", step=1, needs_approval=True, **call),
            Suspended(at=time.time(), waits=[Wait(reason="approval", call_id="c1")]),
        ]
        await engine.log.append(Journal(uuid4().hex), START, list(map(encode_event, events)))


async def keep_writing(engine: Engine) -> None:
    rng = random.Random(3)
    while True:
        journal, end, now = Journal(uuid4().hex), START, b'"at":%r' % time.time()
        for commit in shape(rng):
            events = [event.replace(b'"at":%r' % STAMP, now) for event in commit]
            end = await engine.log.append(journal, end, events)
            await asyncio.sleep(COMMIT_EVERY)


def requests(run: str, other: str, mode: str, minor_mode: str) -> dict[str, tuple[str, object]]:
    """Each one's path, and its body if it is a POST."""
    query = "SELECT tool, count(*) FROM failures GROUP BY tool"
    reads = {
        "report": f"/report?week={WEEK}",
        "  the week before": "/report?week=2026-W49",
        "  this week": "/report",
        "  all time": "/report?all=1",
        "  some days, one agent": "/report?since=2026-12-03&until=2026-12-10&agent=billing",
        "  as a file": f"/report.html?week={WEEK}",
        "runs": "/",
        "  filtered": "/?status=failed&agent=billing&version=1.4",
        "  of a mode": f"/?mode={mode}",
        "  searched": "/?search=A1234",
        "  far back": "/?offset=30000",
        "a failed run": f"/runs/{run}",
        "compare": f"/compare?a={run}&b={other}",
        "inbox": "/inbox",
        "modes": "/modes",
        "unexplained": "/unexplained",
        "a mode": f"/modes/{mode}",
        "a query": f"/sql?q={query}",
        "the API's reference": "/reference",
        f"a run of {LONG_STEPS:,} steps": "/runs/long",
        "  one step of it": "/runs/long?step=1500&pane=1",
        "  that step's prompt": "/runs/long?step=1500&tab=prompt&pane=1",
        "  compared": f"/compare?a=long&b={run}",
        "API: report": f"/api/report?week={WEEK}",
        "API: report, all time": "/api/report?all=1",
        "API: 1,000 runs": "/api/runs?limit=1000",
        "API: modes": "/api/modes",
        "API: a mode": f"/api/modes/{mode}",
        "API: inbox": "/api/inbox",
        "API: status": "/api/status",
        "API: the long run": "/api/runs/long",
    }
    return {name: (path, None) for name, path in reads.items()} | {
        "API: a query": ("/api/sql", {"query": query}),
        "API: a note": (f"/api/modes/{minor_mode}/note", {"cause": "Unknown."}),
    }


async def time_pages(
    engine: Engine, client: httpx.AsyncClient, server: psutil.Process, options: argparse.Namespace
) -> float:
    async def visit(path: str, body: object) -> tuple[float, float]:
        await asyncio.sleep(READ_FOR)
        cpu, method = sum(server.cpu_times()[:2]), "POST" if body else "GET"
        asking = (client.request(method, path, json=body) for _ in range(options.readers))
        replies = await asyncio.gather(*asking)
        took = max(reply.raise_for_status().elapsed.total_seconds() for reply in replies)
        return 1000 * took, 1000 * (sum(server.cpu_times()[:2]) - cpu)

    review = Review(engine)
    run, other = await review.runs(status="failed", week=WEEK, limit=2)
    largest, *_, smallest = await review.modes()
    await review.resolve(smallest.id)
    writing = asyncio.Future() if options.still else asyncio.create_task(keep_writing(engine))
    slowest = 0.0
    await asyncio.sleep(2)  # to open the link
    print(f"{'milliseconds':<26}{'first':>8}{'median':>8}{'slowest':>8}{'CPU':>8}")
    for name, request in requests(run.id, other.id, largest.id, smallest.id).items():
        if not re.search(options.only, request[0]):
            continue
        took, cpu = zip(*[await visit(*request) for _ in range(TRIES)], strict=True)
        figures = took[0], statistics.median(took), max(took), statistics.median(cpu)
        print(f"{name:<26}" + "".join(f"{figure:>8.0f}" for figure in figures), flush=True)
        slowest = max(slowest, *took)
    assert not writing.done(), f"The log stopped growing: {writing.exception()!r}"
    writing.cancel()
    return slowest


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


async def main(home: Path, options: argparse.Namespace) -> float:
    async with Engine(home=home) as engine:
        if not any(await engine.log.ends()):
            await fill(engine.log, options.events, whole=True)
        if not (await engine.log.read(Journal("long"))).events:
            await add_long_run(engine)
            await add_approvals(engine)
        # A log that was followed as it grew has more segments than one read at a stretch.
        catchup.BATCH_BYTES = SEGMENT_BYTES
        await Review(engine).rebuild()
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
                slowest = await time_pages(engine, client, psutil.Process(server.pid), options)
                await time_traces(engine, client)
        finally:
            server.terminate()
            await server.wait()
    return slowest


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--home", type=Path, help="keep the log here, and use it again next time")
    parser.add_argument("--only", default="", help="a pattern for the paths to time")
    parser.add_argument("--still", action="store_true", help="add no runs meanwhile")
    parser.add_argument("--readers", type=int, default=1, help="ask at once; the slowest counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        home = options.home or Path(folder)
        slowest = asyncio.run(main(home, options))
    sys.exit(slowest > TARGET_MS)
