"""A flow goes the same way, with the same values, live and from its log."""

import asyncio
from contextlib import suppress
from itertools import cycle

import pytest

from backtrail import (
    Call,
    CallFailed,
    Debugger,
    flow,
    tool,
)
from backtrail.engine.flows.model import Flow
from backtrail.engine.models.protocol import BadReply, Provider
from backtrail.errors import BacktrailError
from backtrail.events.errors import make_error
from support.flow_tools import Order, lookup, made, pay, writer
from support.flows import finish


async def test_a_timeout_around_a_call_neither_hides_its_result_nor_repeats_it(engine):
    timers = []

    @tool
    async def slow() -> str:
        made.append("slow")
        timers[-1].reschedule(0)
        await asyncio.sleep(0.001)
        return "made"

    @flow
    async def impatient():
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timer:
                timers.append(timer)
                return await slow()
        return await pay("instead", 1)

    run = await engine.run(impatient)
    assert (run.output, made) == ("made", ["slow"])
    assert not (await Debugger(engine).replay(run, impatient)).divergences


async def test_recorded_work_fails_in_the_same_way_at_a_resume_and_cannot_write(engine):
    @flow
    async def careful(ctx):
        for work in lambda: lookup("missing"), lambda: pay("1", 1):
            try:
                await ctx.record(work)
            except CallFailed as failed:
                made.append((failed.error.type, isinstance(failed, KeyError)))
        await ctx.approve("this")

    await finish(engine, careful, await engine.run(careful))
    assert made == [("KeyError", True), ("InvalidInput", False)] * 2


@pytest.mark.parametrize("errors", [CallFailed, ()])
async def test_an_unusable_reply_is_paid_for(engine, errors):
    class Garbled(Provider):
        name = "garbled"

        async def reply(self, request):
            made.append("model")
            return BadReply(make_error("thought", "bad_output", "Cut", "cut short"), cost=0.5)

    @flow
    async def asking(ctx):
        with suppress(errors):
            await ctx.model(Garbled(), "Why?")

    assert (await engine.run(asking)).cost == 0.5 * len(made) > 0


async def test_an_eval_repeats_the_originals_time_and_chance(engine, clock):
    @flow
    async def stamped(ctx):
        for _ in range(2):
            await pay(f"{await ctx.uuid()} {await ctx.now()} {(await ctx.random()).random()}", 1)

    run = await engine.run(stamped)
    clock.advance(60)
    evaluation = await Debugger(engine).evaluate(stamped)
    assert (evaluation.to_json()["still_passing"], len(made)) == ([run.id], 2)


async def test_a_model_that_the_log_would_change_is_refused(engine):
    class Rush(Order): ...

    @tool(effect="read")
    def find() -> Order | Rush:
        return Rush(id="1", total=1)

    @tool
    def ship(order: Order) -> None: ...

    @flow
    async def shipping(ctx, order: Order):
        asked = find(), ship(Rush(**vars(order)))
        return [str(each) for each in await asyncio.gather(*asked, return_exceptions=True)]

    run = await engine.run(shipping, Order(id="1", total=1))
    assert ["would come back from the log as Order" in each for each in run.output] == [True] * 2
    with pytest.raises(BacktrailError, match="would come back"):
        await engine.run(shipping, Rush(id="1", total=1))


async def test_a_tool_with_a_key_and_a_typed_result_serves_two_flows(engine):
    @tool(key=lambda args: args.order_id)
    def order(order_id: str) -> Order:
        made.append(order_id)
        return Order(id=order_id, total=1)

    async def ordering():
        return (await order("1")).total

    assert [(await engine.run(flow(ordering, name=name))).output for name in "ab"] == [1, 1]
    assert made == ["1"]


async def test_calls_that_share_an_id_are_told_apart_by_their_arguments(engine):
    orders = cycle(["12", "21", "21"])

    async def body(running):
        async def one(order_id):
            seen = await running.call(Call("lookup", {"order_id": order_id}, "call_0"))
            return order_id == seen.output["id"]

        same = await asyncio.gather(*map(one, next(orders)))
        await running.call(Call("pay", {"order_id": "1", "amount": 99}))
        return same

    agent = Flow(body).agent("twins", [lookup, pay])
    run = await finish(engine, agent, await engine.run(agent))
    assert run.output == [True, True]
    assert not (await Debugger(engine).replay(run, agent)).divergences


async def test_a_run_whose_answer_is_invalid_replays_the_same(engine):
    @flow
    async def wrong(ctx) -> int:
        return await ctx.model(writer, "Why?")

    run = await engine.run(wrong)
    assert run.error.type == "InvalidAnswer"
    assert not (await Debugger(engine).replay(run, wrong)).divergences
