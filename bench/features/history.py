"""Reviewing and tending a home, by the number of runs or failure modes in it."""

import asyncio
from random import Random
from string import ascii_lowercase
from typing import Any

from backtrail import (
    Agent,
    Call,
    Debugger,
    Reply,
    Retention,
    Review,
    RunState,
    ToolError,
    export_log,
    tool,
)
from bench.features.desk import APP, desk, task
from bench.features.feature import Action, Case, Feature, Table, as_text, once, over_mcp

ONE_IN = 5
"""How many runs there are to each that failed, and to each that waits."""
QUERY = "SELECT count(*) AS looked_up FROM calls WHERE tool = 'look_up'"
STEPS = 3


async def add_runs(c: Case) -> None:
    endings, slots = {0: "reopen", 1: "refund"}, asyncio.Semaphore(64)

    async def add(n: int) -> None:
        async with slots:
            await c.engine.run(
                desk, task(STEPS, endings.get(n % ONE_IN, "answer"), n), id=f"{c.id}-{n}"
            )

    await asyncio.gather(*map(add, range(c.size)))


@once
async def a_history(c: Case) -> dict[str, Any]:
    """The tables have caught up with the runs."""
    await add_runs(c)
    failed = [f"{c.id}-{n}" for n in range(0, c.size, ONE_IN)]
    return {"failed": failed, "mode": (await Review(c.engine).modes())[0].id}


async def one_more_run(c: Case) -> None:
    await a_history(c)
    await c.engine.run(desk, task(STEPS), id=c.id)


async def failed_runs(c: Case) -> None:
    c.runs = [f"{c.id}-{n}" for n in range(c.size // ONE_IN)]
    c.listed = " ".join(c.runs)
    await asyncio.gather(*(c.engine.run(desk, task(STEPS, "reopen"), id=each) for each in c.runs))


async def many_modes(c: Case) -> None:
    """Three runs fail in each of `size` unlike ways."""

    @tool(effect="read")
    async def fail(way: int) -> None:
        """Fail with words that no other way has."""
        words = ("".join(Random(way * 5 + n).choices(ascii_lowercase, k=6)) for n in range(5))
        raise ToolError(" ".join(words), kind="business_rule")

    async def rules(run: RunState) -> Reply:
        if run.steps:
            return Reply(answer="I cannot.", gave_up=True)
        return Reply(calls=[Call("fail", {"way": run.input})])

    agent = Agent("failing", rules, tools=[fail])
    await asyncio.gather(*(c.engine.run(agent, n // 3, id=f"r{n}") for n in range(3 * c.size)))
    await Review(c.engine).runs(limit=1)


async def redrive(c: Case) -> Any:
    debugger = Debugger(c.engine)
    return {"runs": await debugger.redrive(desk, await debugger.plan_redrive(desk, runs=c.runs))}


def report(name: str, given: Action) -> Feature:
    return Feature(
        name,
        given,
        lambda c, report: report["runs"]["failed"] == len(c.failed),
        python=lambda c: Review(c.engine).report(all=True),
        cli="report --all",
        http="GET /report?all=true",
    )


FEATURES = [
    Feature(
        "runs",
        a_history,
        lambda c, runs: len(runs) == 50,
        python=lambda c: Review(c.engine).runs(limit=50),
        cli="runs --limit 50",
        http="GET /runs",
    ),
    Feature(
        "runs, all",
        a_history,
        lambda c, runs: len(runs) == c.size,
        cli="runs --all",
        python=lambda c: Review(c.engine).runs(),
    ),
    Feature(
        "inbox",
        a_history,
        lambda c, waits: len(waits) == c.size / ONE_IN,
        http="GET /inbox?limit=1000",
    ),
    report("report", a_history),
    as_text("report", a_history, "report --all", "reopen"),
    as_text("runs, all", a_history, "runs --all", "completed"),
    as_text("sql", a_history, 'sql "FROM calls"', "look_up"),
    Feature(
        "modes",
        a_history,
        lambda c, modes: sum(mode["failed_runs"] for mode in modes) == len(c.failed),
        python=lambda c: Review(c.engine).modes(),
        cli="modes",
        http="GET /modes",
    ),
    Feature(
        "mode note",
        a_history,
        lambda c, mode: mode["cause"] == c.id,
        python=lambda c: Review(c.engine).note(c.mode, cause=c.id),
        cli="mode $mode note --cause $id",
        http='POST /modes/$mode/note {"cause": "$id"}',
    ),
    Feature(
        "sql",
        a_history,
        lambda c, rows: rows == [{"looked_up": STEPS * c.size}],
        python=lambda c: Review(c.engine).sql(QUERY),
        cli=f'sql "{QUERY}"',
        http=f'POST /sql {{"query": "{QUERY}"}}',
    ),
    Feature(
        "replay --all",
        a_history,
        lambda c, replays: replays["passed"] == c.size,
        python=lambda c: Debugger(c.engine).replay_all(desk, all=True),
        cli=f"replay --all --app {APP}",
    ),
    over_mcp("runs", a_history, 'runs {"status": "failed"}', "reopen"),
    over_mcp("report", a_history, 'report {"all": true}', "reopen"),
    over_mcp("modes", a_history, "modes {}", "FM-"),
    over_mcp("mode", a_history, 'mode {"id": "$mode"}', "reopen"),
    over_mcp("sql", a_history, 'sql {"query": "FROM calls"}', "look_up"),
    over_mcp("replay --mode", a_history, 'replay {"mode": "$mode"}', "still"),
    Feature("doctor", a_history, lambda c, health: health["ok"], cli="doctor"),
    Feature(
        "rebuild",
        a_history,
        lambda c, done: (done if isinstance(done, int) else done["events"]) > 3 * STEPS * c.size,
        python=lambda c: Review(c.engine).rebuild(),
        cli="rebuild",
    ),
    Feature(
        "export",
        a_history,
        lambda c, done: done["runs"] == c.size,
        python=lambda c: export_log(c.engine.log, c.path.with_suffix(".jsonl")),
        cli="export $path.jsonl",
    ),
    Feature(
        "backup",
        a_history,
        lambda c, done: done["runs"] == c.size,
        python=lambda c: Retention(c.engine).backup(c.path),
        cli="backup $path",
    ),
    report("report, after a run", one_more_run),
    Feature(
        "forget",
        one_more_run,
        lambda c, done: done["runs"] == [c.id],
        python=lambda c: Retention(c.engine).forget(c.id),
        cli="forget $id",
    ),
    Feature(
        "redrive a fifth",
        failed_runs,
        lambda c, done: [each["status"] for each in done["runs"]] == ["failed"] * len(c.runs),
        python=redrive,
        cli=f"redrive $listed --app {APP} --yes",
    ),
]

ARCHIVE = Feature(
    "archive",
    add_runs,
    lambda c, done: done["runs"] == c.size - c.size // ONE_IN,
    python=lambda c: Retention(c.engine).archive(older_than=0),
    cli="archive --older-than 0m",
)

MODES = [
    Feature(
        "report",
        many_modes,
        lambda c, report: len(report["modes"]) == c.size,
        python=lambda c: Review(c.engine).report(all=True),
        http="GET /report?all=true",
    ),
    as_text("report", many_modes, "report --all", "FM-"),
    as_text("modes", many_modes, "modes", "FM-"),
]

TABLES = [Table(200, "runs", FEATURES), Table(200, "runs", [ARCHIVE]), Table(30, "modes", MODES)]
