"""A support agent for a small shop. `backtrail demo` gives you a copy of this file to edit."""

from functools import partial
from urllib.parse import quote

from pydantic import BaseModel

from backtrail import (
    Agent,
    CannotHappen,
    Happened,
    Limits,
    NotFound,
    Retry,
    RunState,
    Step,
    ToolContext,
    WaitAndRetry,
    Workflow,
    ask_person,
    check,
    ref,
    tool,
)
from backtrail.demo.address import shop_url
from backtrail.demo.model import scripted_model


class Order(BaseModel):
    """An order as the agent expects it."""

    id: str
    item: str
    amount: float


async def ask_shop(
    ctx: ToolContext, collection: str, order_id: str, post: object = None
) -> dict[str, object]:
    """Send a request to the shop. `ctx.http` records it, so a tool can be replayed on its reply."""
    url = f"{shop_url(ctx)}/{collection}/{quote(order_id, safe='')}"
    reply = await (ctx.http.post(url, json=post) if post else ctx.http.get(url))
    return dict(reply.raise_for_status().json())


@tool(effect="read", on={"transient": Retry(attempts=5)})
async def lookup_order(ctx: ToolContext, order_id: str) -> Order:
    """Find an order by its number."""
    order = await ask_shop(ctx, "orders", order_id)
    return Order.model_validate(order)


@tool(effect="read")
async def ask_warehouse(ctx: ToolContext, order_id: str) -> dict[str, object]:
    """What the warehouse last knew of an order's parcel."""
    return await ask_shop(ctx, "warehouse", order_id)


# After three failed calls in a row the breaker opens, and calls go straight to the fallback.
@tool(effect="read", on={"transient": Retry(backoff=0.05)}, fallback=[ask_warehouse], fee=0.01)
async def track_parcel(ctx: ToolContext, order_id: str) -> dict[str, object]:
    """Ask the carrier where an order's parcel is."""
    return await ask_shop(ctx, "parcels", order_id)


# Lean mode withdraws an optional tool while another one keeps failing.
@tool(effect="read", optional=True)
async def find_offer(ctx: ToolContext, order_id: str) -> dict[str, object]:
    """Find a discount that goes with an order."""
    return await ask_shop(ctx, "offers", order_id)


def reference(ctx: ToolContext) -> str:
    """Return a reference for this attempt, so that the shop can void it and still take the next."""
    return f"{ctx.idempotency_key}-{ctx.attempt}"


async def settle_refund(ctx: ToolContext, order_id: str) -> Happened | CannotHappen | NotFound:
    """Ask about a refund whose reply never came. The shop voids one that it has not begun."""
    found = await ask_shop(ctx, "settlements", order_id, {"reference": reference(ctx)})
    if found["state"] == "paid":
        return Happened(found)
    return CannotHappen() if found["state"] == "void" else NotFound()


# A write: it never runs again unless it is certain that nothing was paid.
@tool(
    atomic=True,  # its one request is its only change, so a refusal means that nothing was paid
    on={"transient": [Retry(attempts=5), WaitAndRetry(90, times=3)]},  # outlasts an open breaker
    approve=lambda args: args.amount > 100,
    key=lambda args: args.order_id,  # one refund an order, however many tickets ask for it
    reconcile=settle_refund,
    fee=0.25,
)
async def refund(ctx: ToolContext, order_id: str, amount: float) -> dict[str, object]:
    """Pay money back."""
    return await ask_shop(ctx, "refunds", order_id, {"amount": amount, "reference": reference(ctx)})


async def release_item(ctx: ToolContext, order_id: str) -> dict[str, object]:
    """Undo the reservation of an item."""
    return await ask_shop(ctx, "releases", order_id, {"reference": ctx.idempotency_key})


# If its run fails afterwards, the reservation is undone.
@tool(effect="idempotent", atomic=True, undo=release_item)
async def reserve_item(ctx: ToolContext, order_id: str) -> dict[str, object]:
    """Set a new item aside for an order."""
    return await ask_shop(ctx, "reservations", order_id, {"reference": ctx.idempotency_key})


@tool(effect="idempotent", atomic=True)
async def book_courier(ctx: ToolContext, order_id: str) -> dict[str, object]:
    """Have a courier bring the new item and collect the old one."""
    return await ask_shop(ctx, "couriers", order_id, {"reference": ctx.idempotency_key})


# An exchange always goes the same way, so it is a workflow and needs no model.
exchanges = Workflow(
    "exchanges",
    [
        Step("reserve", reserve_item, {"order_id": ref("input")}),
        Step("courier", book_courier, {"order_id": ref("input")}, needs=["reserve"]),
    ],
    answer=ref("courier.day"),
).agent()

# A sub-agent: each call is a run of its own.
exchange = exchanges.as_tool("exchange", "Given an order's number, swap its item. Returns the day.")


@check
def paid_if_promised(run: RunState) -> str | None:
    """Finds a failure that raises no error."""
    results = [seen for step in run.steps for seen in step.observations]
    paid = any(seen.tool == "refund" and not seen.error for seen in results)
    if "refunded" in str(run.output) and not paid:
        return 'said "refunded" with no refund call'
    return None


INSTRUCTIONS = (
    "You answer a shop's support tickets. Look up each order first. Refund an order that came "
    "damaged or late, exchange a wrong item or else refund it, and track an order that has "
    "not come. Promise only what you have done."
)

agent = Agent(
    "support",
    model=partial(scripted_model, instructions=INSTRUCTIONS),
    instructions=INSTRUCTIONS,
    tools=[lookup_order, track_parcel, find_offer, refund, exchange, ask_person],
    limits=Limits(steps=12, cost=2.0),
    checks=[paid_if_promised],
    fallback_answer="Sorry, I could not sort this out. A colleague will write to you.",
    version="1.4",
)
