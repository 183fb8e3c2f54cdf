"""`reconcile`, `undo` and rules, written in the ways that come to mind."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest
from pydantic import BaseModel

from backtrail import Agent, Call, Happened, Reply, tool
from backtrail.errors import InvalidInput
from support.agents import reasons, results, scripted

if TYPE_CHECKING:
    from backtrail import ToolContext


def pay(order: str) -> str:
    raise TimeoutError


def hinted(context: ToolContext, order: str):
    return Happened(f"{context.call_id} {order}")


@pytest.mark.parametrize(
    ("reconcile", "result", "waits"),
    [
        (hinted, ["c1-1 17"], []),
        (lambda ctx, args: Happened(args.order), ["17"], []),
        (lambda *args, **named: Happened(named), [{"order": "17"}], []),
        (lambda order: True, ["It took effect."], []),
        (lambda order: False, [], ["in_doubt"]),
        (lambda order: "no such payment", [], ["in_doubt"]),
    ],
)
async def test_reconcile_gets_what_it_names(timeless, reconcile, result, waits):
    tools = [tool(pay, reconcile=reconcile)]
    run = await timeless.run(scripted(Call("pay", {"order": "17"}), tools=tools))
    assert (results(run), reasons(run)) == (result, waits)


@pytest.mark.parametrize("option", ["reconcile", "undo"])
def test_a_companion_that_could_never_be_called_is_refused_at_once(option):
    with pytest.raises(InvalidInput, match=r"takes `order_id`, but .* ctx, args, order"):
        tool(pay, **{option: lambda order_id: None})


@pytest.mark.parametrize("option", ["approve", "key", "check"])
def test_an_async_rule_is_refused(option):
    async def rule(args):
        return args.order

    with pytest.raises(InvalidInput, match="cannot be an async function"):
        tool(pay, **{option: rule})


async def test_undo_gets_the_result_in_the_local_type_that_it_asks_for(timeless):
    class Booking(BaseModel):
        room: int

    def release(result: Booking):
        released.append(result)

    @tool(undo=release)
    def book() -> Booking:
        return Booking(room=101)

    def model(run):
        return Reply(gave_up=True) if run.steps else Reply(calls=[Call("book")])

    released = []
    await timeless.run(Agent("trips", model, tools=[book]))
    assert released == [Booking(room=101)]
