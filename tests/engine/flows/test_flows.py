import asyncio
import gc
import weakref
from datetime import timedelta

import pytest

from backtrail import (
    Agent,
    CallFailed,
    Debugger,
    FlowContext,
    Limits,
    Reply,
    ToolError,
    flow,
    register_secret,
    tool,
)
from backtrail.engine.models.route import Route
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.testing import assert_fixed, assert_same, memory_engine
from support.agents import of_type, reasons, results
from support.flow_tools import Order, lookup, made, pay, writer
from support.flows import fixture_of, resumed_after_each_event


def calls(run):
    return [[action.tool for action in step.actions] for step in run.steps]


@flow
async def refunds(ctx: FlowContext, ids: list[str]) -> Order:
    orders = await asyncio.gather(*map(lookup, ids))
    note = await ctx.model(writer, "Why?")
    total = sum(order.total for order in orders)
    await pay(note, amount=total)
    return Order(id=note, total=total)


async def test_calls_awaited_together_are_one_step_and_a_model_request_is_a_thought(engine):
    run = await engine.run(refunds, ["1", "2"])
    assert (calls(run), reasons(run)) == ([["lookup", "lookup"], ["pay"]], ["approval"])
    await engine.approve(run, "c2-1")
    run = await engine.run(refunds, id=run.id)
    assert run.result == Order(id="re: Why?", total=80)
    assert made == ["model", ("re: Why?", 80)]
    assert (run.steps[1].thought, run.usage.input_tokens, run.cost) == ("re: Why?", 7, 0.5)


async def test_a_kill_after_any_event_repeats_nothing():
    async for before, run in resumed_after_each_event(refunds, ["1", "2"], made.clear, "paid"):
        thoughts = [event for event in before if event.type == "thought"]
        assert run.output == {"id": "re: Why?", "total": 80}
        assert made.count("model") == 1 - sum(bool(each.usage) for each in thoughts)
        assert len(made) - made.count("model") == 1 - sum(e.type == "intent" for e in before)


async def test_a_failed_call_is_raised_as_what_the_tool_raised(engine):
    @flow
    async def careful(ctx):
        caught = []
        try:
            await lookup("missing")
        except KeyError as error:
            caught.append(error.error.type)
        try:
            await pay("1", 99)
        except CallFailed as error:
            caught.append(error.error.type)
        return caught

    run = await engine.run(careful)
    await engine.reject(run, "c2-1")
    assert (await engine.run(careful, id=run.id)).output == ["KeyError", "Rejected"]


async def test_an_uncaught_failure_fails_the_run_and_undoes_its_writes(engine):
    @tool(undo=lambda: made.append("undone"))
    def book() -> None: ...

    @flow
    async def trip():
        await book()
        await lookup("missing")

    run = await engine.run(trip)
    assert (run.status, run.error.layer, run.error.type) == ("failed", "tool", "KeyError")
    assert made == ["undone"]


async def test_time_chance_and_recorded_work_survive_waits_in_concurrent_branches(engine, clock):
    passes = []

    async def branch(ctx, depth):
        for _ in range(depth):
            await asyncio.gather(asyncio.sleep(0))
        return [str(await ctx.uuid()), (await ctx.random()).random(), str(await ctx.uuid())]

    @flow
    async def patient(ctx):
        drawn = await asyncio.gather(*(branch(ctx, depth) for depth in (2, 0, 1)))
        began = await ctx.now()
        passes.append([drawn, began, await ctx.record(len, passes)])
        await ctx.sleep(timedelta(days=2))
        answer = await ctx.ask("Go on?")
        return [answer, await ctx.approve("this"), (await ctx.now() - began).days, ctx.messages()]

    run = await engine.run(patient)
    assert reasons(run) == ["timer"]
    await engine.send(run, "hello")
    clock.advance(timedelta(days=2))
    await engine.send(await engine.run(patient, id=run.id), "yes")
    await engine.reject(await engine.run(patient, id=run.id), "c3-1")
    assert (await engine.run(patient, id=run.id)).output == ["yes", False, 2, ["hello"]]
    assert passes == [passes[0]] * 4


async def test_parallel_model_requests_run_together_and_are_a_thought_each(engine):
    both = asyncio.Barrier(2)

    async def slow(run):
        await both.wait()
        return writer(run)

    @flow
    async def panel(ctx):
        answers = await asyncio.gather(ctx.model(slow, "a"), ctx.model(slow, "b"))
        await ctx.ask("Well?")
        return answers

    run = await engine.run(panel)
    await engine.send(run, "ok")
    run = await engine.run(panel, id=run.id)
    assert (run.output, made, run.cost) == (["re: a", "re: b"], ["model"] * 2, 1.0)


async def test_a_models_fallback_is_asked_and_the_failure_is_a_thought(engine):
    def down(run):
        raise ToolError("busy", "unavailable")

    @flow
    async def asking(ctx):
        return await ctx.model(Route(down, writer), "Why?")

    run = await engine.run(asking)
    thoughts = await of_type(engine, run, "thought")
    assert [each.text for each in thoughts] == ["The model failed: busy", "re: Why?"]


async def test_a_models_outage_is_retried_unless_the_flow_catches_it(engine):
    errors = [ToolError("busy", "unavailable")] * 2

    def flaky(run):
        if errors:
            raise errors.pop()
        return Reply(answer='{"id": "1", "total": 2}')

    @flow
    async def asking(ctx) -> Order:
        try:
            await ctx.model(flaky, "first")
        except ToolError:
            await pay("1", 1)
        return await ctx.model(flaky, "second", output=Order)

    run = await engine.run(asking)
    assert (run.result, made) == (Order(id="1", total=2), [("1", 1)])
    thoughts = await of_type(engine, run, "thought")
    assert [each.then and each.then.do for each in thoughts] == [None, "retry", None]


async def test_work_before_a_failed_request_is_kept(engine):
    errors = [ToolError("busy", "unavailable")] * 2

    def flaky(run):
        if errors:
            raise errors.pop()
        return Reply(answer="fine")

    @flow
    async def asking(ctx):
        await ctx.record(made.append, "work")
        return await ctx.model(flaky, "Well?")

    run = await engine.run(asking)
    assert (run.output, made) == ("fine", ["work"])
    assert not (await Debugger(engine).replay(run, asking)).divergences


async def test_a_flow_that_only_asks_a_model_meets_the_step_limit(engine):
    @flow(limits=Limits(steps=3))
    async def chatter(ctx):
        while True:
            await ctx.model(writer, "again")

    assert (await engine.run(chatter)).error.type == "StepLimit"


async def test_sub_agents_give_typed_results(engine):
    child = Agent("child", lambda run: Reply(answer={"id": run.input, "total": 1}), output=Order)

    @flow
    async def parent(ctx):
        return [order.id for order in await asyncio.gather(*(ctx.call(child, x) for x in "ab"))]

    run = await engine.run(parent)
    assert (run.output, calls(run)) == (["a", "b"], [["child", "child"]])


async def test_a_waiting_flow_holds_no_memory_and_its_cleanup_calls_nothing(engine):
    class Large: ...

    kept = []

    @flow
    async def waiting(ctx):
        large = Large()
        kept.append(weakref.ref(large))
        try:
            await ctx.ask("Well?")
        finally:
            await pay("1", 1)

    tasks = len(asyncio.all_tasks())
    run = await engine.run(waiting)
    assert len(asyncio.all_tasks()) <= tasks + 1  # first, as collected clients close in tasks
    gc.collect()
    assert (kept[0](), made) == (None, [])
    await engine.send(run, "ok")
    await engine.run(waiting, id=run.id)
    assert made == [("1", 1)]


async def test_the_code_runs_once_for_each_claim_however_many_steps_it_takes(engine):
    @flow
    async def long(ctx):
        made.append("top")
        for number in range(300):
            await pay(str(number), 1)
        await asyncio.gather(*(pay("wide", 1) for _ in range(257)))
        await ctx.ask("Well?")

    run = await engine.run(long)
    await engine.send(run, "ok")
    run = await engine.run(long, id=run.id)
    assert (run.status, made.count("top"), len(made)) == ("completed", 2, 559)


def versions(amount):
    @flow(name="payer")
    async def payer(ctx):
        await lookup("1")
        await pay("1", amount)
        return await ctx.ask("Well?")

    return payer


async def test_a_changed_flow_stops_and_shows_both_ways(engine):
    run = await engine.run(versions(10))
    await engine.send(run, "ok")
    run = await engine.run(versions(20), id=run.id)
    error = run.said[-1].error
    assert (reasons(run), error.type, made) == (["paused"], "FlowChanged", [("1", 10)])
    assert '"amount":10' in error.message
    assert '"amount":20' in error.message

    fork = await Debugger(engine).fork(run, versions(20), at=2)
    assert (reasons(fork), fork.steps[1].actions[0].args["amount"]) == (["approval"], 20)

    await engine.resume(run)
    run = await engine.run(versions(10), id=run.id)
    assert (run.output, made) == ("ok", [("1", 10)])
    assert not (await Debugger(engine).replay(run, versions(10))).divergences


async def test_a_corrected_result_reaches_the_flow(engine):
    @flow
    async def reading(ctx):
        order, _ = await asyncio.gather(lookup("1"), ctx.ask("Well?"))
        return order.total

    run = await engine.run(reading)
    await engine.pause(run)
    await engine.correct(run, "c1-1", {"id": "1", "total": 5})
    await engine.resume(run)
    await engine.send(run, "ok")
    assert (await engine.run(reading, id=run.id)).output == 5


@pytest.mark.usefixtures("no_secrets")
async def test_a_masked_argument_is_no_change(engine):
    register_secret("FLOW_KEY", "hunter2-hunter2")

    @flow
    async def secretive(ctx):
        await lookup("hunter2-hunter2")
        return await ctx.ask("Well?")

    run = await engine.run(secretive)
    await engine.send(run, "ok")
    assert (await engine.run(secretive, id=run.id)).output == "ok"
    assert "hunter2" not in str(await engine.events(run))


async def test_a_replay_runs_the_code_on_the_recorded_model_replies(engine, tmp_path):
    def version(divisor):
        @flow(name="divider")
        async def divider(ctx):
            await ctx.model(writer, "one")
            await lookup(await ctx.model(writer, "two"))
            return 1 / divisor

        return divider

    for divisor, assertion in (1, assert_same), (0, assert_fixed):
        run = await engine.run(version(divisor))
        made.clear()
        fixture = await fixture_of(engine, run, tmp_path)
        assertion(fixture, version(1))
        with pytest.raises(AssertionError):
            assertion(fixture, version(0))
        assert made == []


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_call_without_await_fails_the_run(engine):
    @flow
    async def forgetful():
        pay("1", 1)

    assert "pay without `await`" in (await engine.run(forgetful)).error.message
    gc.collect()


async def test_mistakes_are_named(engine):
    hidden = {"pay": pay}

    @flow
    async def unlisted(amount: int):
        await hidden["pay"]("1", amount)

    assert "@flow(tools=[pay])" in (await engine.run(unlisted, 1)).error.message
    assert "does not fit `amount`" in (await engine.run(unlisted, "x")).error.message
    assert results(await engine.run(flow(unlisted_copy, tools=[pay]), 1)) == ["paid 1"]
    with pytest.raises(InvalidInput, match="async function"):
        flow(lambda: 1)


async def unlisted_copy(amount):
    await globals()["pay"]("1", amount)


async def test_a_fork_cannot_set_the_instructions_of_a_plain_flow(engine):
    run = await engine.run(refunds, ["1"])
    with pytest.raises(InvalidInput, match="in its code"):
        await Debugger(engine).fork(run, refunds, at=1, instructions="Be rude.")


@pytest.mark.parametrize("reconcile", [None, lambda: True])
async def test_a_write_in_doubt_needs_its_result_unless_it_returns_nothing(reconcile):
    @tool
    def log() -> None:
        raise TimeoutError

    @tool(reconcile=reconcile)
    def charge() -> str:
        raise TimeoutError

    @flow
    async def billing():
        await log()
        return await charge()

    async with memory_engine() as engine:
        await engine.resolve(await engine.run(billing, "go", id="r"), "c1-1", happened=True)
        run = await engine.run(billing, id="r")
        assert [wait.needs_output for wait in run.waiting] == ["value"]
        with pytest.raises(BacktrailError, match="needs its result"):
            await engine.resolve(run, "c2-1", happened=True)
        await engine.resolve(run, "c2-1", happened=True, output="R-1")
        assert (await engine.run(billing, id="r")).output == "R-1"
