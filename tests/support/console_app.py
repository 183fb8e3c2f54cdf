"""The agents that the console's tests serve."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, TypeAdapter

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
    flow,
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


@tool(timeout=0.05, breaker=Breaker(failures=1, cooldown=3600))
async def transfer(amount: int) -> str:
    """Send money so slowly that the breaker opens."""
    await asyncio.sleep(60)
    return "sent"


def _stall_on_seven(number):
    if number == 7:
        Path("validating").touch()
        while not Path("validated").exists():
            time.sleep(0.05)
    return number


@tool(timeout=0.05, breaker=None)
async def invoice() -> Annotated[int, AfterValidator(_stall_on_seven)]:
    """A write whose result takes the console as long to check as a test likes."""
    await asyncio.sleep(60)
    return 1


@tool(effect="read", breaker=Breaker(failures=1, cooldown=3600), optional=True)
def stock() -> int:
    """Ask a warehouse that is down."""
    raise ToolError("the warehouse is down", kind="unavailable")


@tool(effect="read")
def echo(value: object, note: str = "") -> object:
    """Give the value back."""
    return value


@tool(effect="read")
def receipt() -> Receipt:
    """Read a reply that lacks a field."""
    return TypeAdapter(Receipt).validate_python({"total": 1})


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
def reserve(item: str) -> str:
    """Set an item aside."""
    return item


async def recall(item: str) -> None:
    """Take an item back, slowly."""
    await asyncio.sleep(60)


@tool(undo=recall, timeout=0.5, breaker=None)
async def lend(item: str) -> str:
    """Hand an item out."""
    return item


@tool(effect="read")
def hold(until: str) -> str:
    """Wait until a file exists."""
    while not Path(until).exists():
        time.sleep(0.05)
    return until


@tool(approve=True, key=lambda args: args.order)
def settle(ctx: ToolContext, order: str) -> None:
    """Pay, and then be declined, so that a later call with its key asks for a second approval."""
    with Path("ledger").open("a") as ledger:
        print(ctx.run.id, 1, file=ledger)
    raise ToolError("no receipt was printed", kind="business_rule")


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
        *(transfer, invoice, receipt, settle, lend),
        support.as_tool("delegate", "Refund."),
    ],
    limits=Limits(steps=5000, repeats=None),
)
keeper = Agent("keeper", obeying, tools=[stock], lean_mode=LeanMode(min_calls=1))
hasty = Agent("hasty", obeying, tools=[publish], limits=Limits(wait=5))
pressed = Agent("pressed", obeying, tools=[wire], limits=Limits(seconds=5))
personal = Agent("personal", obeying, tools=[echo], instructions=lambda run: f"Serve {run.id}.")


@flow(tools=[lookup])
async def coded(order: str):
    return await lookup(order)


def _lookup_named(name):
    def look() -> None:
        """Look for an order."""

    return tool(name=name, effect="read")(look)


LONG_NAMES = [
    f"look_up_the_order_{end}"
    for place in ("north", "south")
    for end in (f"in_the_warehouse_at_{place}", f"in_{place}_and_report_to_the_desk")
]
CHINESE_NAMES = [
    name.format(place)
    for place in "北南"
    for name in (
        "在仓库里查询这位客户的全部订单{}区",
        "在仓库里查询这位客户{}区的全部订单和退款记录",
    )
]
_looks = list(map(_lookup_named, LONG_NAMES))
wordy = Agent("wordy", obeying, tools=_looks)
charted = Workflow("charted", [Step(name, _looks[0], {}) for name in LONG_NAMES + CHINESE_NAMES])
counting = Workflow("counting", [Step("查询库存", lambda: 1 / 0)])
booking = Workflow(
    "booking",
    [Step("keep", reserve, {"item": "lamp"}), Step("send", post, {"parcel": ref("keep")})],
)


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
agents += [hasty, pressed, personal, coded, wordy]
agents += [charted.agent(), booking.agent(), counting.agent()]
