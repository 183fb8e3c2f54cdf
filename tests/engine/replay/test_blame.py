"""`replay --mode` tests the failure that the report blames."""

import asyncio

import pytest

from backtrail import Agent, Call, Debugger, Fail, Reply, Review, ToolError, tool
from backtrail.testing import ScriptedModel
from support.history import memory_engine


def two_reads(broken, slow, **options):
    def read(name):
        async def look():
            await asyncio.sleep(0.02 * (name == slow))
            if name in broken:
                raise ToolError(f"{name} is broken", "internal")
            return name

        return tool(look, name=name, effect="read", **options)

    model = ScriptedModel([Call("stock"), Call("price")], Reply(gave_up=True))
    return Agent("shop", model, tools=[read("stock"), read("price")])


@pytest.mark.parametrize("options", [{}, {"on": {"internal": Fail()}}], ids=["tell", "fail"])
@pytest.mark.parametrize(("last", "other"), [("stock", "price"), ("price", "stock")])
async def test_of_two_failing_reads_the_modes_own_must_be_fixed(tmp_path, last, other, options):
    async with memory_engine(tmp_path) as engine:
        await engine.run(two_reads({last, other}, last, **options), "go")
        [mode] = await Review(engine).sql("SELECT id, tool FROM modes WHERE failed_runs > 0")

        async def passes(*broken):
            agent = two_reads(broken, last, **options)
            return (await Debugger(engine).replay_all(agent, mode=mode["id"])).ok

        assert mode["tool"] == last
        assert [await passes(last, other), await passes(last)] == [False, False]
        assert [await passes(other), await passes()] == [True, True]
