"""What a flow costs does not grow with what else it awaits, or has awaited."""

import asyncio
import weakref

from backtrail import FlowContext, flow, tool
from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.flows.model import Flow
from backtrail.engine.models.reply import Call
from backtrail.testing import memory_engine


async def double(number):
    return 2 * number


@flow
async def doubles(ctx: FlowContext, count: int) -> list[int]:
    return await asyncio.gather(*(ctx.record(double, number) for number in range(count)))


async def test_a_result_is_given_without_a_look_at_all_the_others(monkeypatch):
    looks, waiting = [], Coroutine._waiting
    monkeypatch.setattr(
        Coroutine, "_waiting", lambda *args: (looks.append(1) or each for each in waiting(*args))
    )
    async with memory_engine() as engine:
        assert (await engine.run(doubles, 100)).result == list(range(0, 200, 2))
    assert len(looks) < 10 * 100


async def test_a_call_that_has_ended_keeps_nothing_of_its_framework():
    class Attempt:
        pass

    @tool
    def pay() -> str:
        return "paid"

    async def body(coroutine):
        attempt = Attempt()
        kept = weakref.ref(attempt)
        await coroutine.call(Call("pay", {}, "first"), attempt, scope=1)
        del attempt
        await coroutine.call(Call("pay", {}, "second"), scope=2)
        return kept() is None

    async with memory_engine() as engine:
        assert (await engine.run(Flow(body).agent("a", tools=[pay]), "Go.")).output is True
