"""Each of many things that a flow awaits together costs what one of a few does."""

import asyncio

from backtrail import FlowContext, flow
from backtrail.engine.flows.coroutine import Coroutine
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
