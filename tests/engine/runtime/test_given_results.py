"""A result that a person gives is held to the tool's return type, with no agent at hand."""

from enum import Enum

import pytest
from pydantic import BaseModel

from backtrail import Agent, Call, tool
from backtrail.errors import InvalidInput
from backtrail.testing import ScriptedModel


class Receipt(BaseModel):
    number: int


def payer(returns):
    def pay():
        raise TimeoutError

    pay.__annotations__["return"] = returns
    return Agent("payer", ScriptedModel(Call("pay"), "Done."), tools=[tool(pay)])


@pytest.mark.parametrize(
    ("returns", "wrong", "given", "stored"),
    [
        (Receipt, {"number": "x"}, {"number": 7}, {"number": 7}),
        (list[int], "paid", [1], [1]),
        (str, 1.5, 1017, "1017"),
    ],
)
async def test_a_resolution_must_fit(timeless, returns, wrong, given, stored):
    run = await timeless.run(agent := payer(returns), "Go.")
    with pytest.raises(InvalidInput, match="does not fit what pay returns"):
        await timeless.resolve(run, "c1-1", happened=True, output=wrong)
    await timeless.resolve(run, "c1-1", happened=True, output=given)
    run = await timeless.run(agent, id=run.id)
    assert run.steps[0].observations[0].output == stored


async def test_a_sub_agents_call_is_held_to_its_own_tool(timeless):
    model = ScriptedModel(Call("payer", {"task": "Pay."}), "Done.")
    run = await timeless.run(Agent("lead", model, tools=[payer(Receipt).as_tool()]), "Go.")
    with pytest.raises(InvalidInput, match="does not fit what pay returns"):
        await timeless.resolve(run, run.waiting[0].call_id, happened=True, output="paid")
    await timeless.resolve(run, run.waiting[0].call_id, happened=True, output={"number": 7})


async def test_a_type_with_no_schema_takes_any_result(timeless):
    run = await timeless.run(agent := payer(Enum("Odd", {"one": object()})), "Go.")
    await timeless.resolve(run, "c1-1", happened=True, output="paid")
    assert (await timeless.run(agent, id=run.id)).output == "Done."
