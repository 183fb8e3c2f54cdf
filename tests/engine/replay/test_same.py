"""Whatever a real log holds, unchanged code replays it the same."""

import asyncio
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from backtrail import (
    LAST_GOOD,
    Agent,
    AskPerson,
    Breaker,
    Call,
    Debugger,
    Fail,
    Happened,
    LeanMode,
    Limits,
    Pause,
    Reply,
    Retry,
    ToolContext,
    ToolError,
    WaitAndRetry,
    ask_person,
    sleep,
    tool,
)
from backtrail.testing import ScriptedModel, memory_engine
from support.agents import of_type, reasons, results, scripted
from support.crashing import crash
from support.waiting import eventually


async def assert_same(debugger, run, agent):
    replay = await debugger.replay(run, agent)
    assert (replay.status, replay.steps) == ("same", len(run.steps)), str(replay)


def failing(kind, times=99, **options):
    left = [times]

    @tool(**{"effect": "read", "name": "flaky"} | options)
    async def flaky():
        left[0] -= 1
        if left[0] >= 0:
            raise ToolError("no", kind)
        return "yes"

    return flaky


@tool(effect="read")
async def echo(text: str = "") -> str:
    return text


@pytest.mark.parametrize(
    "flaky",
    [
        lambda: failing("unavailable", times=2),
        lambda: failing("unavailable", fallback=[echo]),
        lambda: failing("unavailable", breaker=Breaker(failures=1)),
        lambda: failing("auth", on={"auth": Fail()}),
        lambda: failing("auth", on={"auth": Pause()}),
        lambda: failing("auth", on={"auth": AskPerson()}),
        lambda: failing("auth", on={"auth": WaitAndRetry(3600)}),
        lambda: failing("timeout", effect="write"),
        lambda: failing("timeout", effect="write", reconcile=lambda: Happened("paid")),
        lambda: failing("timeout", times=1, effect="idempotent"),
        lambda: failing("timeout", times=0, cache=60),
        lambda: failing("timeout", times=0, effect="write", key=lambda args: "k"),
    ],
)
async def test_policies_and_guards(memory, debugger, flaky):
    agent = scripted(Call("flaky"), [Call("flaky"), Call("echo")], tools=[flaky(), echo])
    for _ in range(2):
        await assert_same(debugger, await memory.run(agent, "go"), agent)


async def test_a_stale_result_and_a_retry_after_too_long_to_wait_for(memory, debugger):
    answers = ["fresh"]

    @tool(effect="read", fallback=[LAST_GOOD])
    async def price():
        if answers:
            return answers.pop()
        raise ToolError("slow down", "rate_limit", retry_after=10**6)

    agent = scripted(Call("price"), Call("price"), tools=[price])
    run = await memory.run(agent, "go")
    assert run.degraded
    await assert_same(debugger, run, agent)


async def test_people_and_timers(memory, debugger, clock):
    pay = tool(lambda amount: "paid", name="pay", approve=True)
    agent = scripted(
        [Call("pay", {"amount": 1}), Call("pay", {"amount": 2})],
        Call("ask_person", {"question": "Why?"}),
        Call("sleep", {"seconds": 600}),
        Call("pay", {"amount": 3}),
        tools=[pay, ask_person, sleep],
        limits=Limits(wait=3600),
    )

    async def go_on():
        await assert_same(debugger, run := await memory.run(agent, "go", id="r"), agent)
        return run

    await go_on()
    await memory.approve("r", "c1-1")
    await memory.reject("r", "c1-2", reason="Too much.")
    await go_on()
    await memory.send("r", "Because.")
    await go_on()
    await memory.pause("r")
    await memory.correct("r", "c1-1", "paid in cash")
    await memory.send("r", "Hurry.")
    await memory.resume("r")
    clock.advance(600)
    await go_on()
    clock.advance(3600)
    run = await go_on()
    assert (run.status, results(run)[-1]) == ("completed", "NoAnswer")


@pytest.mark.parametrize("decision", ["pause", "cancel", "send"])
@pytest.mark.parametrize("during", ["model", "read", "write"])
async def test_a_decision_that_lands_during_a_call(memory, debugger, decision, during):
    pending = [during]

    async def interfere(where):
        if where in pending:
            pending.clear()
            await getattr(memory, decision)("r", *["Hello."] * (decision == "send"))

    @tool(effect="read")
    async def read():
        await interfere("read")

    @tool
    async def write():
        await interfere("write")

    async def model(run):
        await interfere("model")
        return Reply(answer="ok") if run.steps else Reply(calls=[Call("read"), Call("write")])

    agent = Agent("test", model, tools=[read, write])
    await assert_same(debugger, await memory.run(agent, "go", id="r"), agent)


async def test_reads_that_finish_out_of_order_across_a_crash(memory, debugger):
    gates = [asyncio.Event() for _ in range(3)]

    @tool(effect="read")
    async def read(n: int):
        await gates[n].wait()
        return n

    agent = scripted([Call("read", {"n": n}) for n in range(3)], tools=[read])
    await memory.submit(agent, "go", id="r")
    first = asyncio.create_task(memory.run(agent, id="r"))
    for count, n in enumerate((2, 1), 1):
        gates[n].set()

        async def recorded(count=count):
            return len(await of_type(memory, "r", "observation")) == count

        await eventually(recorded)
    first.cancel()
    await asyncio.wait([first])
    gates[0].set()
    run = await memory.run(agent, id="r")

    assert [seen.output for seen in await of_type(memory, run, "observation")] == [2, 1, 0]
    await assert_same(debugger, run, agent)


async def test_a_write_that_was_lost_and_then_resolved(memory, debugger):
    began = asyncio.Event()

    @tool
    async def pay():
        began.set()
        await asyncio.Event().wait()

    agent = scripted(Call("pay"), tools=[pay])
    first = asyncio.create_task(memory.run(agent, "go", id="r"))
    await began.wait()
    await crash(memory, first)
    assert reasons(await memory.run(agent, id="r")) == ["in_doubt"]
    await memory.resolve("r", "c1-1", happened=True)
    await assert_same(debugger, await memory.run(agent, id="r"), agent)


async def test_a_deadline_that_passes_while_the_run_waits(memory, debugger, clock):
    agent = scripted(Call("sleep", {"seconds": 600}), tools=[sleep], limits=Limits(seconds=100))
    await memory.run(agent, "go", id="r")
    clock.advance(101)
    run = await memory.run(agent, id="r")
    assert run.error.type == "Deadline"
    await assert_same(debugger, run, agent)


async def test_lean_mode_and_a_loop(memory, debugger):
    tools = [failing("unavailable", breaker=None), replace(echo, optional=True)]
    agent = scripted(*[Call("flaky")] * 9, tools=tools, lean_mode=LeanMode(min_calls=2))
    await memory.run(agent, "go")
    await eventually(lambda: memory.services.lean_mode.failing("flaky"))
    run = await memory.run(agent, "go")
    assert {each.topic for each in await of_type(memory, run, "notice")} == {"lean_mode", "loop"}
    await assert_same(debugger, run, agent)


async def test_a_new_version_answers_for_its_own_part_of_a_run(memory, debugger):
    old = scripted(Call("ask_person", {"question": "?"}), tools=[ask_person], version="1")
    new = replace(old, instructions="Be brief.", version="2")
    await memory.run(old, "go", id="r")
    await memory.send("r", "Yes.")
    run = await memory.run(new, id="r")

    for agent in old, new:
        await assert_same(debugger, run, agent)
    assert "version '1'" in (await debugger.replay(run, new)).notes[0]
    assert (await debugger.replay(run, replace(new, instructions="Other."))).status == "diverged"


async def test_model_failures_a_contract_and_a_conversation(memory, debugger):
    class Answer(BaseModel):
        total: int

    turns = [ToolError("busy", "rate_limit"), Reply(answer={"total": "x"}), "one"]
    turns += [Reply(answer={"total": 3}), Call("nothing", "{"), Reply(answer={"total": 4})]
    model = ScriptedModel(*turns)
    agent = Agent("test", model, fallback_models=[model], output=Answer)
    first = await memory.run(agent, "one")
    second = await memory.run(agent, "two", continues=first)

    assert (first.output, second.output) == ({"total": 3}, {"total": 4})
    for run in first, second:
        await assert_same(debugger, run, agent)
    assert len(model.seen) == len(turns)


async def test_undo_a_sub_agent_working_data_and_compaction(memory, debugger):
    class Notes(BaseModel):
        count: int = 0

    @tool(effect="read")
    async def note(ctx: ToolContext, n: int):
        ctx.data.count += 1
        return f"{n} " * 300

    child = scripted(Call("flaky"), tools=[failing("timeout", times=1)], name="child")
    book = tool(lambda: "booked", name="book", undo=lambda: "cancelled")
    notes = [Call("note", {"n": n}) for n in range(10)]
    model = ScriptedModel(Call("book"), Call("child", {"task": "x"}), *notes, Reply(gave_up=True))
    tools = [book, child.as_tool(), note]
    agent = Agent("test", model, tools=tools, data=Notes, limits=Limits(prompt_tokens=1500))
    run = await memory.run(agent, "go")

    assert run.compacted
    assert [seen.output for seen in run.undo.observations] == ["cancelled"]
    assert (await debugger.replay(run, agent, tools=["note"], model=True)).status == "same"
    assert (await debugger.replay_all(agent)).summary == "2 of 2 replay the same."


CALLS = st.sampled_from(
    [
        Call("flaky"),
        Call("echo"),
        Call("echo", {"text": 5}),
        Call("gone"),
        Call("pay"),
        Call("", "["),
    ]
)


@given(
    turns=st.lists(st.lists(CALLS, min_size=1, max_size=3), max_size=8),
    kind=st.sampled_from(["timeout", "rate_limit", "auth"]),
    times=st.integers(0, 5),
    steps=st.integers(1, 8),
    rule=st.sampled_from([Retry(), [Retry(attempts=2), Fail()], Pause()]),
)
def test_any_run(turns, kind, times, steps, rule):
    tools = [failing(kind, times, on={kind: rule}), echo]
    tools.append(failing(kind, times, name="pay", effect="write"))
    agent = scripted(*turns, tools=tools, limits=Limits(steps=steps, repeats=2))

    async def main():
        async with memory_engine() as engine:
            await assert_same(Debugger(engine), await engine.run(agent, "go"), agent)

    asyncio.run(main())
