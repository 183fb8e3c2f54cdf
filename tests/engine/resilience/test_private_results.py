"""A stored result of a tool that can see its run answers only runs that look the same to it."""

import pytest
from pydantic import BaseModel

from backtrail import LAST_GOOD, Call, Retry, ToolContext, ToolError, tool
from support.agents import results, scripted


class Session(BaseModel):
    user: str = ""


@pytest.mark.parametrize("place", ["metadata", "data"])
async def test_a_cached_read_is_not_given_to_another_user(timeless, place):
    asked = []

    @tool(effect="read", cache=60)
    async def whoami(ctx: ToolContext) -> str:
        asked.append(getattr(ctx.run, place)["user"])
        return asked[-1]

    agent = scripted(Call("whoami"), tools=[whoami], data=Session)
    for user in ("ada", "bo", "ada", "bo"):
        assert results(await timeless.run(agent, **{place: {"user": user}})) == [user]
    assert asked == ["ada", "bo"]


async def test_nor_is_the_last_good_result(timeless):
    answers = ["ada's orders"]

    @tool(effect="read", on={"unavailable": Retry(attempts=1)}, fallback=[LAST_GOOD])
    async def orders(ctx: ToolContext) -> str:
        if not answers:
            raise ToolError("down", kind="unavailable")
        return answers.pop()

    agent = scripted(Call("orders"), tools=[orders])
    runs = [await timeless.run(agent, metadata={"user": user}) for user in ("ada", "bo", "ada")]
    assert list(map(results, runs)) == [["ada's orders"], ["ToolError"], ["ada's orders"]]


async def test_a_tool_without_ctx_is_shared(timeless):
    rates = [2, 1]
    rate = tool(lambda: rates.pop(), name="rate", effect="read", cache=60)
    agent = scripted(Call("rate"), tools=[rate])
    for user in ("ada", "bo"):
        assert results(await timeless.run(agent, metadata={"user": user})) == [1]
