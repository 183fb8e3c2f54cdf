"""`replay --mode` tests the failure that the report blames."""

import asyncio

import pytest

from backtrail import Agent, Call, Debugger, Fail, Fallback, Reply, Review, ToolError, tool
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


async def test_an_error_that_a_fallback_hid_is_fixed_only_in_its_own_tool(memory, debugger):
    def shop(works):
        def stock():
            if not works:
                raise ToolError("broken", "internal")

        spare = tool(lambda: 0, name="spare", effect="read")
        tools = [tool(stock, effect="read", on={"internal": Fallback(spare)})]
        return Agent("shop", ScriptedModel(Call("stock"), "None left."), tools=tools)

    run = await memory.verdict(await memory.run(shop(False), "go"), False)
    broken, mended = [await debugger.retest(run, shop(works)) for works in (False, True)]

    assert (broken.fault.tool, broken.finding, mended.finding) == ("stock", "present", "step_fixed")
