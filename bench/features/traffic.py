"""Many runs coming in or going out, by their number."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from backtrail import Feed, Retention, Trigger, Worker, import_files
from backtrail.errors import RunNotFound
from bench.features.desk import desk, order, prose, refusal, task
from bench.features.feature import Action, Case, Feature, Table
from bench.features.interfaces import PATIENCE

STEPS, CLIENTS, TRACES_A_REQUEST = 3, 16, 50

Submit: TypeAlias = Callable[[Case, str], Awaitable[Any]]


def ids(c: Case) -> list[str]:
    return [f"{c.id}-{n}" for n in range(c.size)]


async def a_worker(c: Case) -> None:
    await c.stack.enter_async_context(Worker(c.engine, desk))


async def a_trigger(c: Case) -> None:
    await a_worker(c)
    c.subject = f"orders.{c.id}"
    trigger = Trigger(c.subject, desk, create_stream=True)
    await c.stack.enter_async_context(Feed(c.engine, trigger, commands=False))
    c.endings = await c.client.subscribe("backtrail.events.*.*.run.ended")
    c.stack.push_async_callback(c.endings.unsubscribe)


def to_the_end(submit: Submit) -> Action:
    """Several clients each submit a run and follow it to its end, and then the next."""

    async def way(c: Case) -> list[str]:
        clients = asyncio.Semaphore(CLIENTS)

        async def one(run_id: str) -> str:
            async with clients:
                await submit(c, run_id)
                return [event async for event in c.engine.follow(run_id)][-1].status

        return await asyncio.gather(*map(one, ids(c)))

    return way


def start(request: str, id_field: str) -> Submit:
    fields = {"agent": desk.name, "input": task(STEPS)}
    return lambda c, run_id: c.send(f"{request} {json.dumps({id_field: run_id, **fields})}")


async def through_the_feed(c: Case) -> list[str]:
    """From messages on a trigger's subject, to the ends of their runs on the feed."""
    for _ in range(c.size):
        await c.client.publish(c.subject, task(STEPS).encode())
    messages = [await c.endings.next_msg(PATIENCE) for _ in range(c.size)]
    return [json.loads(message.data)["data"]["status"] for message in messages]


def all_completed(c: Case, statuses: list[str]) -> bool:
    return statuses == ["completed"] * c.size


def result(run: int, step: int) -> str:
    return order(run + step).model_dump_json() if (run + step) % 9 else f"Error: {refusal(run)}"


async def transcripts(c: Case) -> None:
    def transcript(n: int, run_id: str) -> str:
        messages: list[Any] = [{"role": "user", "content": prose(n, 40)}]
        for step in range(STEPS):
            call = {"id": f"c{step}", "function": {"name": "look_up", "arguments": f'{{"n": {n}}}'}}
            messages += [
                {"role": "assistant", "content": prose(step, 15), "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call["id"], "content": result(n, step)},
            ]
        return json.dumps({"id": run_id, "success": n % 5 > 0, "messages": messages})

    c.path.write_text("\n".join(transcript(*each) for each in enumerate(ids(c))))


async def an_import(c: Case) -> None:
    await transcripts(c)
    await import_files(c.engine.log, c.path)


async def traces(c: Case) -> None:
    now = time.time_ns()

    def span(n: int, step: int, attributes: dict[str, str]) -> dict[str, Any]:
        return {
            "traceId": c.traces[n],
            "spanId": f"{step + 1:016x}",
            "parentSpanId": f"{1:016x}" if step else "",
            "name": attributes["operation.name"],
            "startTimeUnixNano": now + 1000 * step,
            "endTimeUnixNano": now + 1000 * (step or STEPS) + 500,
            "attributes": [
                {"key": f"gen_ai.{key}", "value": {"stringValue": value}}
                for key, value in attributes.items()
            ],
        }

    def request(first: int) -> bytes:
        spans, call = [], {"operation.name": "execute_tool", "tool.name": "look_up"}
        for n in range(first, min(first + TRACES_A_REQUEST, c.size)):
            spans.append(span(n, 0, {"operation.name": "invoke_agent", "agent.name": "other"}))
            spans += [
                span(n, step, call | {"tool.call.result": result(n, step)})
                for step in range(1, STEPS + 1)
            ]
        return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()

    c.traces = [f"{now:016x}{n:016x}" for n in range(c.size)]
    c.requests = [request(first) for first in range(0, c.size, TRACES_A_REQUEST)]


async def export_traces(c: Case) -> list[Any]:
    """Until each is a run, which includes the second that the intake waits for late spans."""
    for body in c.requests:
        (await c.client.post("/v1/traces", content=body)).raise_for_status()
    return [await stored(c, trace) for trace in c.traces]


async def stored(c: Case, run_id: str) -> int:
    async with asyncio.timeout(PATIENCE):
        while True:
            try:
                return len((await c.engine.load(run_id)).steps)
            except RunNotFound:
                await asyncio.sleep(0.02)


FEATURES = [
    Feature("trigger to feed", a_trigger, all_completed, nats=through_the_feed),
    Feature(
        "submit to end",
        a_worker,
        all_completed,
        python=to_the_end(lambda c, run_id: c.engine.submit(desk, task(STEPS), id=run_id)),
        http=to_the_end(start("POST /runs", "id")),
        nats=to_the_end(start("start", "run_id")),
    ),
    Feature(
        "import",
        transcripts,
        lambda c, summary: summary["added"] == c.size,
        python=lambda c: import_files(c.engine.log, c.path),
        cli="import $path",
    ),
    Feature(
        "import --dry-run",
        transcripts,
        lambda c, summary: summary["added"] == c.size,
        python=lambda c: import_files(c.engine.log, c.path, dry_run=True),
        cli="import $path --dry-run",
    ),
    Feature(
        "import again",
        an_import,
        lambda c, summary: (summary["added"], summary["already_there"]) == (0, c.size),
        python=lambda c: import_files(c.engine.log, c.path),
        cli="import $path",
    ),
    Feature(
        "import --undo",
        an_import,
        lambda c, done: len(done["runs"]) == c.size,
        python=lambda c: Retention(c.engine).undo_import(),
        cli="import --undo last",
    ),
    Feature("OTLP intake", traces, lambda c, steps: steps == [STEPS] * c.size, http=export_traces),
]

TABLES = [Table(100, "runs", FEATURES)]
