"""Making, reading, deciding on and debugging one run, by its length."""

import json
from collections.abc import AsyncIterator
from typing import Any

from backtrail import Debugger, Engine, Review, RunState
from bench.features.desk import APP, desk, task
from bench.features.feature import Action, Case, Check, Feature, Table, as_text, over_mcp


async def a_task(c: Case) -> None:
    c.task = task(c.size)


def a_run(then: str = "answer") -> Action:
    async def given(c: Case) -> None:
        run = await c.engine.run(desk, task(c.size, then), id=c.id)
        c.call = run.waiting[0].call_id if run.waiting else None

    return given


async def a_paused_run(c: Case) -> None:
    await a_run("refund")(c)
    await c.engine.pause(c.id)


async def an_approved_run(c: Case) -> None:
    await a_run("refund")(c)
    await c.engine.approve(c.id, c.call)


async def a_reviewed_failure(c: Case) -> None:
    await a_run("reopen")(c)
    await Review(c.engine).modes()


async def two_runs(c: Case) -> None:
    await a_run()(c)
    await c.engine.run(desk, task(c.size, "reopen"), id=f"{c.id}-b")


def completed(c: Case, run: Any) -> bool:
    return run["status"] == "completed" and len(run["steps"]) >= c.size


def all_events(c: Case, events: Any) -> bool:
    return len(events) > 3 * c.size and events[-1]["type"] == "run.ended"


def recorded(event_type: str) -> Check:
    async def check(c: Case, _: Any) -> bool:
        return event_type in [event.type for event in await c.engine.events(c.id)]

    return check


async def in_a_new_home(c: Case) -> RunState:
    async with Engine(c.path) as engine:
        return await engine.run(desk, c.task)


async def listed(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


async def streamed(c: Case) -> list[Any]:
    async with c.client.stream("GET", f"/api/runs/{c.id}/stream") as stream:
        lines = await listed(stream.aiter_lines())
    return [json.loads(line[5:]) for line in lines if line.startswith("data:")]


def decision(name: str, given: Action, event_type: str, words: str = "", **fields: Any) -> Feature:
    """`words` are the command's arguments, and `fields` those of the other interfaces."""

    async def from_python(c: Case) -> Any:
        values = {key: c.call if value == "$call" else value for key, value in fields.items()}
        return await getattr(c.engine, name)(c.id, **values)

    return Feature(
        name,
        given,
        recorded(event_type),
        python=from_python,
        cli=f"{name} $id {words}",
        http=f"POST /runs/$id/{name} {json.dumps(fields)}",
        nats=None if name == "resolve" else f"{name} {json.dumps({'run_id': '$id', **fields})}",
    )


FEATURES = [
    Feature(
        "run",
        a_task,
        completed,
        python=lambda c: c.engine.run(desk, c.task),
        cli=f"run {APP} $task",
    ),
    Feature(
        "run, no server up",
        a_task,
        completed,
        python=in_a_new_home,
        cli=lambda c: c.send(f"run {APP} {c.task}", home=c.path),
    ),
    Feature(
        "submit",
        a_task,
        recorded("run.started"),
        python=lambda c: c.engine.submit(desk, c.task, id=c.id),
        cli=f"submit {APP} $task --id $id",
        http='POST /runs {"id": "$id", "input": "$task"}',
        nats='start {"run_id": "$id", "agent": "desk", "input": "$task"}',
    ),
    Feature(
        "run, resumed",
        an_approved_run,
        completed,
        python=lambda c: c.engine.run(desk, id=c.id),
        cli=f"run {APP} --id $id",
    ),
    Feature(
        "show",
        a_run(),
        lambda c, run: (run["id"], run["output"]) == (c.id, "done"),
        python=lambda c: c.engine.load(c.id),
        cli="show $id",
        http="GET /runs/$id",
        nats='show {"run_id": "$id"}',
    ),
    Feature(
        "events",
        a_run(),
        all_events,
        python=lambda c: c.engine.events(c.id),
        cli="events $id",
        http="GET /runs/$id/events",
    ),
    Feature(
        "follow", a_run(), all_events, python=lambda c: listed(c.engine.follow(c.id)), http=streamed
    ),
    as_text("show", a_run(), "show $id", "done"),
    as_text("events", a_run(), "events $id", "run.ended"),
    decision("approve", a_run("refund"), "approved", "$call", call_id="$call"),
    decision("reject", a_run("refund"), "rejected", "$call", call_id="$call"),
    decision(
        "resolve", a_run("wire"), "resolved", "$call --happened", call_id="$call", happened=True
    ),
    decision("send", a_run("ask_person"), "message", "17", text="17"),
    decision("pause", a_run("refund"), "paused"),
    decision("resume", a_paused_run, "resumed"),
    decision("cancel", a_run("refund"), "cancel_requested"),
    decision("verdict", a_run(), "verdict", "--failed", passed=False),
    Feature(
        "show --at",
        a_run(),
        lambda c, moment: len(moment["prompt"]["messages"]) == 2 * c.size - 1,
        python=lambda c: Debugger(c.engine).at(c.id, c.size),
        cli="show $id --at $size",
        http="GET /runs/$id/at/$size",
    ),
    Feature(
        "replay",
        a_run(),
        lambda c, replay: replay["status"] == "same" and replay["steps"] >= c.size,
        python=lambda c: Debugger(c.engine).replay(c.id, desk),
        cli=f"replay $id --app {APP}",
        http="POST /runs/$id/replay",
    ),
    Feature(
        "fork",
        a_run(),
        lambda c, run: completed(c, run) and run["fork"]["parent"] == c.id,
        python=lambda c: Debugger(c.engine).fork(c.id, desk, at=c.size),
        cli=f"fork $id --at $size --app {APP}",
        http='POST /runs/$id/fork {"at": $size}',
    ),
    Feature(
        "diff",
        two_runs,
        lambda c, diff: len(diff["rows"]) > c.size and not diff["same"],
        python=lambda c: Debugger(c.engine).diff(c.id, f"{c.id}-b"),
        cli="diff $id $id-b",
        http="GET /diff?a=$id&b=$id-b",
    ),
    as_text("diff", two_runs, "diff $id $id-b", "reopen"),
    over_mcp("show", a_run(), 'run {"id": "$id"}', "Step 2"),
    over_mcp("show --at", a_run(), 'run {"id": "$id", "step": $size}', "Step $size"),
    over_mcp("diff", two_runs, 'diff {"a": "$id", "b": "$id-b"}', "reopen"),
    over_mcp("replay", a_run(), 'replay {"runs": ["$id"]}', "same"),
    Feature(
        "pin",
        a_reviewed_failure,
        lambda c, pinned: "assert_fixed" in pinned["test"] and not pinned["passes"],
        python=lambda c: Debugger(c.engine).pin(c.id, APP, c.path),
        cli=f"pin $id --app {APP} -o $path",
        http="POST /runs/$id/pin",
    ),
]

TABLES = [Table(20, "steps", FEATURES)]
