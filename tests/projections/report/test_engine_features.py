"""Sub-agents, undo, forks, model fallbacks and expiry, as the real runner records them."""

import time
from dataclasses import replace

import pytest

from backtrail import (
    Agent,
    Call,
    Happened,
    Limits,
    Reply,
    Retry,
    Review,
    Step,
    ToolError,
    Usage,
    Workflow,
    tool,
)
from backtrail.events import Fork, Suspended, Then, Thought, Wait
from support.agents import scripted
from support.history import DAY, MONDAY, Run, error, healthy, memory_engine


@pytest.fixture
async def engine(tmp_path):
    async with memory_engine(tmp_path) as engine:
        yield engine


def calling(name, *tools, **reply):
    """It calls its first tool, and gives up if that fails."""

    def model(run):
        if not run.steps:
            args = {"task": run.input} if name == "parent" else {}
            return Reply(calls=[Call(tools[0].name, args)], **reply)
        return Reply(answer="bye", gave_up=bool(run.steps[0].observations[0].error))

    return Agent(name, model, tools=tools)


def broken_tool(name, message, **options):
    def fail() -> None:
        raise ToolError(message, kind="business_rule")

    return tool(fail, name=name, **options)


def failed_runs(report):
    return {mode.title: mode.failed_runs for mode in report.modes}


async def test_a_sub_agents_error_counts_once(engine):
    child = calling("child", broken_tool("pay", "card declined"))
    await engine.run(calling("parent", child.as_tool()), "go", id="p")

    review = Review(engine)
    report = await review.report(all=True)
    assert failed_runs(report) == {"card declined": 1, "the sub-agent child failed": 1}
    assert report.tool_errors == 1
    assert await review.sql("SELECT run_id, parent_id FROM failures JOIN runs USING (run_id)") == [
        {"run_id": "p/c1-1", "parent_id": "p"}
    ]


async def test_a_sub_agents_cost_counts_once_and_against_its_parents_value(engine):
    priced = {"usage": Usage(input_tokens=1), "cost": 1.0}
    child = calling("child", tool(lambda: 1, name="look", effect="read", fee=0.5), **priced)
    await engine.run(calling("parent", child.as_tool(), **priced), "go")

    review = Review(engine)
    await review.configure(human_cost=10)
    assert {
        a.agent: (a.cost, a.cost_per_completed, a.net_value)
        for a in (await review.report(all=True)).agents
    } == {"parent": (1, 2.5, 7.5), "child": (1.5, 1.5, None)}


async def test_a_wait_that_is_passed_up_is_listed_once(engine):
    child = calling("child", tool(lambda: 1, name="pay", approve=True))
    await engine.run(calling("parent", child.as_tool()), "go", id="my run")

    report = await Review(engine, clock=lambda: time.time() + 2 * DAY).report(all=True)
    assert [item.command for task in report.act_today for item in task.items] == [
        "backtrail approve 'my run/c1-1' c1-1"
    ]
    assert (report.runs.open, report.runs.asked_person) == (2, 1)


async def test_an_undo_is_a_call_but_never_the_cause(history):
    def undone(name):
        run = Run(name).call("book", effect="write").call("search")
        run.steps = -1
        return run.ask("undo_book", effect="write")

    retried = undone("retried").observe(error=error("busy"), final=False, then=Then(do="retry"))
    report = await history.report(
        undone("clean").observe().give_up(),
        retried.observe(attempt=2, error=error("busy")).give_up(),
    )
    assert failed_runs(report) == {"gave up after search": 2, "busy": 0}
    assert (report.tool_calls, report.tool_errors) == (6, 2)


async def test_an_expired_approval_is_a_mode_but_no_tool_error(tmp_path):
    now = MONDAY
    agent = calling("shop", tool(lambda: 1, name="pay", approve=True))
    agent = replace(agent, limits=Limits(wait=60))
    async with memory_engine(tmp_path, clock=lambda: now) as engine:
        await engine.run(agent, "go", id="r")
        now += DAY
        await engine.run(agent, id="r")
        report = await Review(engine).report()

    assert report.period.label == "2026-W53"
    assert failed_runs(report) == {"nobody answered in time for pay": 1}
    assert (report.tool_errors, report.agents[0].tools[0].attempts) == (0, 0)
    assert (report.runs.asked_person, report.act_today) == (1, [])


async def test_retries_of_reconcile_are_no_attempts_of_the_tool(engine):
    answers = [ToolError("busy", kind="rate_limit")] * 2

    def find():
        if answers:
            raise answers.pop()
        return Happened()

    @tool(reconcile=find, on={"rate_limit": Retry(attempts=5, backoff=0.001)})
    def pay() -> None:
        raise TimeoutError

    await engine.run(scripted(Call("pay"), tools=[pay]), "go")
    report = await Review(engine).report(all=True)
    assert not answers
    assert (report.tool_errors, report.agents[0].tools[0].attempts) == (1, 1)
    assert (report.runs.recovered, report.runs.asked_person, report.act_today) == (1, 0, [])


async def test_failed_model_turns(history):
    busy = error("the model is overloaded", "unavailable", "thought")

    def turn(name, then):
        return Run(name).add(Thought, error=busy, model="large", then=Then(do=then))

    report = await history.report(
        turn("retried", "retry").add(Thought, model="large").end(),
        turn("fell back", "fallback").add(Thought, model="small").end(),
        turn("lost", "retry").add(Thought, error=busy, model="large").end("failed", busy),
    )
    [mode] = report.modes
    assert (mode.failed_runs, mode.recovered_runs, mode.degraded_runs) == (1, 1, 1)
    assert (report.runs.recovered, report.runs.degraded, report.tool_errors) == (1, 1, 0)
    found = await history.review.sql(
        "SELECT run_id, model, f.recovered FROM failures f JOIN runs USING (run_id) ORDER BY 1"
    )
    assert [tuple(row.values()) for row in found] == [
        ("fell back", "large", True),
        *[("lost", "large", False)] * 2,
        ("retried", "large", True),
    ]


async def test_a_fork_is_in_no_figure_and_only_a_redrive_needs_a_person(history):
    def held(name, **fork):
        run = Run(name, fork=Fork(parent="original", step=1, **fork))
        run.call("pay", effect="write", source="record", fee=1).fail("look", "no such order")
        waits = [Wait(reason="approval", call_id="c3")]
        return run.ask("pay", effect="write").add(Suspended, waits=waits)

    report = await history.report(healthy("original"), held("fork"), held("redrive", redrive=True))
    assert (report.runs.total, report.tool_calls, report.modes) == (1, 1, [])
    assert report.agents[0].cost == 0
    assert [item.run_id for task in report.act_today for item in task.items] == ["redrive"]


async def test_rebuild_also_drops_the_memorys_cache(engine):
    (stale := engine.home / "memory/data/stale").mkdir(parents=True)
    await Review(engine).rebuild()
    assert not stale.exists()


async def test_a_workflow_fails_under_the_mode_of_its_step(engine):
    workflow = Workflow("send", [Step("book", broken_tool("book_courier", "no courier"), {})])
    await engine.run(workflow.agent(), "go")
    report = await Review(engine).report(all=True)
    assert [(mode.tool, mode.failed_runs) for mode in report.modes] == [("book_courier", 1)]
