"""Dependencies, instructions and rules that are functions of the run, and typed results."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from operator import attrgetter

import pytest
from pydantic import BaseModel

from backtrail import (
    Agent,
    Call,
    Debugger,
    InvalidInput,
    NotCompleted,
    Reply,
    ToolContext,
    register_secret,
    tool,
)
from backtrail.testing import ScriptedModel, memory_engine
from support.agents import of_type, reasons, results, scripted


@pytest.fixture
async def memory():
    async with memory_engine() as engine:
        yield engine


@tool(effect="read")
def whose(ctx: ToolContext[str]) -> str | None:
    return ctx.deps


@tool(approve=True)
async def gated(ctx: ToolContext[str]) -> str:
    return ctx.deps


def ways(log):
    def sync_generator(run):
        log.append("open")
        yield f"db of {run.tenant}"
        log.append("close")

    async def async_generator(run):
        for value in sync_generator(run):
            yield value

    managers = contextmanager(sync_generator), asynccontextmanager(async_generator)
    return sync_generator, async_generator, *managers


@pytest.mark.parametrize("way", range(4))
async def test_deps_are_opened_for_each_claim_closed_after_it_and_never_stored(memory, way):
    log = []
    agent = scripted([Call("whose"), Call("gated")], tools=[whose, gated], deps=ways(log)[way])
    run = await memory.run(agent, "go", tenant="acme")
    assert (reasons(run), log) == (["approval"], ["open", "close"])

    await memory.approve(run, "c1-2")
    run = await memory.run(agent, id=run.id)
    assert (results(run), log) == (["db of acme"] * 2, ["open", "close"] * 2)
    others = [event for event in await memory.events(run) if event.type != "observation"]
    assert "db of" not in repr(others)


async def test_runs_at_once_and_sub_agents_each_have_their_own(memory):
    async def connect(run):
        await asyncio.sleep(0)
        return run.tenant

    child = scripted(Call("whose"), name="child", tools=[whose])
    calls = [Call("child", {"task": "x"}), Call("whose")]
    agent = scripted(calls, Call("whose"), tools=[whose, child.as_tool()], deps=connect)
    runs = await asyncio.gather(*(memory.run(agent, "go", tenant=name) for name in "abc"))

    assert [results(run)[1:] for run in runs] == [[name, name] for name in "abc"]
    assert results(await memory.load(f"{runs[0].id}/c1-1")) == [None]


async def test_deps_that_fail_to_open_are_retried_and_start_no_write(memory):
    failures = []

    def connect(run):
        if failures:
            raise failures.pop()
        return "db"

    agent = scripted(Call("gated"), tools=[gated], deps=connect)
    failures += [ConnectionRefusedError()]
    run = await memory.run(agent, "go")
    await memory.approve(run, "c1-1")
    failures += [ConnectionRefusedError()] * 2

    assert results(await memory.run(agent, id=run.id)) == ["db"]
    assert len(await of_type(memory, run, "intent")) == 1

    failures += [KeyError("no such tenant")]
    run = await memory.run(agent, "go")
    assert (run.status, "dependencies of test" in run.error.message) == ("failed", True)


async def test_deps_that_fail_to_close_change_nothing(memory, caplog):
    def connect(run):
        yield "db"
        raise OSError("gone")

    assert (await memory.run(scripted(deps=connect), "go")).status == "completed"
    assert "did not close" in caplog.text


@pytest.mark.parametrize(
    "rule",
    [
        lambda args: args.cents > 100,
        lambda call, limit=100: call.cents > limit,
        lambda cents: cents > 100,
        lambda ctx, args: args.cents > ctx.deps,
        lambda args, ctx: args.cents > ctx.deps,
        lambda cents, ctx: cents > ctx.deps and ctx.run.tenant == "acme",
        lambda *given: given[0].cents > 100,
    ],
)
async def test_a_rule_gets_what_it_names(memory, rule):
    pay = tool(lambda cents: "paid", name="pay", approve=rule, key=attrgetter("cents"))
    turns = Call("pay", {"cents": 100}), Call("pay", {"cents": 101})
    agent = scripted(*turns, tools=[pay], deps=lambda run: 100)
    run = await memory.run(agent, "go", tenant="acme")

    assert (results(run), reasons(run), run.steps[0].actions[0].key) == (
        ["paid"],
        ["approval"],
        "100",
    )
    assert not (await Debugger(memory).replay(run, agent)).divergences


@pytest.mark.parametrize("rule", [lambda a, b: True, lambda cents, user: True, "cents"])
@pytest.mark.parametrize("option", ["approve", "key"])
def test_a_rule_that_cannot_be_called_is_refused_when_the_tool_is_defined(option, rule):
    with pytest.raises(InvalidInput, match=f"Tool pay: .*`{option}`"):
        tool(lambda cents: "paid", name="pay", **{option: rule})


async def test_a_replay_opens_deps_only_for_a_tool_that_it_runs(memory):
    log = []
    agent = scripted(Call("whose"), tools=[whose], deps=ways(log)[0])
    run, debugger = await memory.run(agent, "go", tenant="acme"), Debugger(memory)

    assert ((await debugger.replay(run, agent)).status, len(log)) == ("same", 2)
    assert ((await debugger.replay(run, agent, tools=["whose"])).status, len(log)) == ("same", 4)


async def test_the_log_holds_the_instructions_that_were_sent(memory):
    register_secret("DESK_CODE", "correct-horse-7")
    sent = []

    def model(run):
        sent.append(agent.prompt(run).instructions)
        return Reply(calls=[Call("whose")] * (len(run.steps) < 2))

    def instructions(run):
        return f"Work for {run.tenant}. {'Finish.' if len(run.steps) > 1 else 'correct-horse-7'}"

    agent = Agent("desk", model, tools=[whose], instructions=instructions)
    run, debugger = await memory.run(agent, "go", tenant="acme"), Debugger(memory)

    assert sent == ["Work for acme. [secret:DESK_CODE]"] * 2 + ["Work for acme. Finish."]
    assert [(await debugger.at(run, step)).prompt.instructions for step in (1, 2, 3)] == sent
    assert len(await of_type(memory, run, "notice")) == 2
    assert (await debugger.replay(run, agent)).status == "same"
    changed = await debugger.replay(run, replace(agent, instructions=lambda run: "Be brief."))
    assert changed.divergence.summary == "the instructions changed"

    fork = await debugger.fork(run, agent, at=3, instructions="Be kind.")
    assert ((await debugger.at(fork, 3)).prompt.instructions, fork.instructions) == ("Be kind.", "")


@pytest.mark.parametrize("instructions", [lambda run: None, lambda run: run.metadata["missing"]])
async def test_instructions_that_fail_are_the_run_s_error(memory, instructions):
    run = await memory.run(scripted(instructions=instructions), "go")
    assert (run.status, "instructions of test failed" in run.error.message) == ("failed", True)


class Answer(BaseModel):
    cents: int


async def test_the_result_has_the_agent_s_type(memory):
    checks = [lambda run: run.result.cents == 5]
    agent = Agent("desk", ScriptedModel('{"cents": 5}'), output=Answer, checks=checks)
    run = await memory.run(agent, "go", id="r")

    again = [run, await memory.run(agent, id="r"), await memory.load("r", agent)]
    again.append(await memory.submit(agent, "go", id="r"))
    assert [each.result for each in again] == [Answer(cents=5)] * 4
    assert (run.outcome, run.output, (await memory.load("r")).result) == (
        "completed",
        *[{"cents": 5}] * 2,
    )


async def test_a_run_that_has_not_completed_has_no_result(memory):
    waiting = await memory.run(scripted(Call("gated"), tools=[gated]), "go")
    failed = await memory.run(
        Agent("a", ScriptedModel(Reply("No.", gave_up=True)), fallback_answer="x")
    )
    for run, why in ((waiting, r"waiting \(approval\)"), (failed, r"failed \(No\.\)")):
        with pytest.raises(NotCompleted, match=why):
            run.result  # noqa: B018
