"""The agents that the console's tests serve."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

from backtrail import (
    Agent,
    Breaker,
    Call,
    LeanMode,
    Limits,
    Provider,
    Reply,
    Step,
    ToolContext,
    ToolError,
    Usage,
    Workflow,
    ask_person,
    failed,
    first,
    planning_agent,
    ref,
    tool,
)

SPENT = {"usage": Usage(input_tokens=900, output_tokens=40), "cost": 0.003}
AMOUNTS = {"17": 40, "18": 400}


@tool(effect="read")
def lookup(order: str) -> dict:
    """Find an order."""
    if order not in AMOUNTS:
        raise ToolError(f"order {order} was not found", kind="not_found")
    return {"amount": AMOUNTS[order]}


@tool(approve=lambda args: args.amount > 100)
def refund(ctx: ToolContext, order: str, amount: int) -> str:
    """Pay money back."""
    with Path("ledger").open("a") as ledger:
        print(ctx.run.id, amount, file=ledger)
    return "paid"


def refunding(run):
    if not run.steps:
        return Reply("Look the order up.", [Call("lookup", {"order": run.input})], **SPENT)
    [seen] = run.steps[-1].observations
    if seen.error:
        return Reply("I cannot help.", gave_up=True, **SPENT)
    if len(run.steps) == 1:
        args = run.steps[0].actions[0].args | seen.output
        return Reply("Pay it back.", [Call("refund", args)], **SPENT)
    return Reply(answer="Refunded.", **SPENT)


support = Agent(
    "support", refunding, instructions="Be kind.", tools=[lookup, refund], version="1.4"
)


@tool(timeout=0.05, breaker=None)
async def wire(amount: int) -> str:
    """Send money, slowly."""
    await asyncio.sleep(60)
    return "sent"


@dataclass
class Receipt:
    number: int


@tool(timeout=0.05, breaker=None)
async def charge(amount: int) -> Receipt:
    """Take money, slowly."""
    await asyncio.sleep(60)
    return Receipt(1)


@tool(effect="read", breaker=Breaker(failures=1, cooldown=3600), optional=True)
def stock() -> int:
    """Ask a warehouse that is down."""
    raise ToolError("the warehouse is down", kind="unavailable")


@tool(effect="read")
def echo(value: object, note: str = "") -> object:
    """Give the value back."""
    return value


@tool(effect="read")
def complain(message: str) -> None:
    """Fail."""
    raise ToolError(message, kind="business_rule")


@tool(atomic=True)
def post(parcel: str) -> None:
    """A write that is refused."""
    raise ToolError(f"the parcel {parcel} is too heavy", kind="business_rule")


@tool
def release(item: str) -> None:
    """Put an item back."""


@tool(undo=release)
def reserve(item: str) -> None:
    """Set an item aside."""


@tool(effect="read")
def hold(until: str) -> str:
    """Wait until a file exists."""
    while not Path(until).exists():
        time.sleep(0.05)
    return until


@tool(approve=True)
def publish(value: object) -> None:
    """Wait for approval."""


def obeying(run):
    """Makes the calls that its input lists, and answers with the last result."""
    if len(run.steps) < len(run.input):
        step = run.input[len(run.steps)]  # a name and its arguments, or several such pairs in a row
        calls = list(map(Call, step[::2], step[1::2]))
        return Reply(" ".join(map(str, step[1].values())), calls)
    seen = run.steps[-1].observations[-1]
    return Reply("No.", gave_up=True) if seen.error else Reply(answer=seen.output or "Done.")


clerk = Agent(
    "clerk",
    obeying,
    tools=[
        *(wire, charge, echo, complain, post, reserve, hold, publish, ask_person),
        support.as_tool("delegate", "Refund."),
    ],
    limits=Limits(steps=5000, repeats=None),
)
keeper = Agent("keeper", obeying, tools=[stock], lean_mode=LeanMode(min_calls=1))


class Chatty(Provider):
    """Streams until a file named after the run exists."""

    name = "chatty"

    async def reply(self, request):
        while not Path(request.run.id).exists():
            request.on_text("thinking ")
            await asyncio.sleep(0.05)
        return Reply(answer="That is all.")


purchase = Workflow(
    "purchase",
    [
        Step("live", lookup, {"order": ref("input")}),
        Step("listed", lookup, {"order": "17"}, when=failed("live")),
        Step("pay", refund, {"order": "17", "amount": first("live.amount", "listed.amount")}),
    ],
)
PLAN = {
    "steps": [
        {"name": "find", "tool": "lookup", "args": {"order": "17"}},
        {"name": "tell", "tool": "echo", "args": {"value": {"$from": "find.amount"}}},
    ]
}
planner = planning_agent("planner", lambda run: Reply(answer=PLAN), tools=[lookup, echo])
agents = [support, clerk, keeper, Agent("chatty", Chatty()), purchase.agent(), planner]
