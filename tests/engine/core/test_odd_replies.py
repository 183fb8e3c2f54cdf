"""Replies and declarations that must not leave a run stuck or unreadable."""

import pytest
from pydantic import BaseModel

from backtrail import Agent, Call, Reply, Usage, tool
from backtrail.errors import InvalidInput
from support.agents import results, scripted


@pytest.mark.parametrize(
    "spent",
    [
        {"usage": Usage(input_tokens=10**5000)},
        {"usage": Usage(output_tokens=-5)},
        {"usage": {"prompt_tokens": 5}},
        {"cost": 10**400},
        {"cost": float("nan")},
    ],
)
async def test_usage_that_cannot_be_counted_is_refused_by_name(timeless, spent):
    run = await timeless.run(Agent("odd", lambda run: Reply(answer=1, **spent)))
    assert (run.error.type, await timeless.load(run)) == ("InvalidReply", run)


class Report(BaseModel):
    total: int


@pytest.mark.parametrize(("contract", "output"), [(Report, {"total": 3}), (str, '{"total": 3}')])
async def test_an_answer_may_be_json_text(timeless, contract, output):
    agent = Agent("sums", lambda run: Reply(answer='{"total": 3}'), output=contract)
    assert (await timeless.run(agent)).output == output


async def holds(run):
    return True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fallback_answer": print}, "fallback_answer"),
        ({"invariants": [holds]}, "async"),
        ({"checks": [holds]}, "async"),
        ({"tools": [scripted()]}, "as_tool"),
    ],
)
def test_a_faulty_agent_is_refused_before_any_run(options, message):
    with pytest.raises(InvalidInput, match=message):
        scripted(**options)


async def test_tools_may_come_from_a_generator(timeless):
    tools = (tool(lambda: 1, name=name) for name in "ab")
    assert results(await timeless.run(scripted(Call("b"), tools=tools))) == [1]
