"""What workers serve: a support desk that hands refunds to billing, and a digest for each shop."""

import os
from contextlib import AbstractContextManager

from database import TENANTS, Order, Shop, open_shop
from pydantic import BaseModel

from backtrail import Agent, RunState, Schedule, ToolContext, ToolError, handoff, provider, tool


class Digest(BaseModel):
    refunded_cents: int
    summary: str


def shop_of(run: RunState) -> AbstractContextManager[Shop]:
    if run.tenant is None:
        raise ValueError("This agent works for a shop, so its run needs a tenant.")
    return open_shop(run.tenant)


def model_key(run: RunState) -> str:
    return os.environ[f"{run.tenant}_MODEL_KEY".upper()]


@tool(effect="read")
def find_order(ctx: ToolContext[Shop], order_id: str) -> Order:
    """Look an order up."""
    if order := ctx.deps.order(order_id):
        return order
    raise ToolError(f"There is no order {order_id}.", "not_found")


def is_large(ctx: ToolContext[Shop], cents: int) -> bool:
    return cents > ctx.deps.approval_above


@tool(effect="idempotent", key=lambda args: args.order_id, approve=is_large)
def refund(ctx: ToolContext[Shop], order_id: str, cents: int) -> str:
    """Pay money back for an order, once."""
    order = find_order(ctx, order_id)
    if not 0 < cents <= order.cents:
        raise ToolError(f"The order cost {order.cents} cents.", "invalid_input")
    ctx.deps.refund(ctx.idempotency_key, order_id, cents)
    return f"Refunded {cents} cents for the {order.item}."


@tool(effect="read")
def list_refunds(ctx: ToolContext[Shop]) -> dict[str, int]:
    """Return the cents refunded for each order."""
    return ctx.deps.refunds()


model = provider(os.environ.get("SUPPORT_MODEL", "anthropic:claude-sonnet-5-5"), api_key=model_key)
billing = Agent(
    "billing",
    model,
    instructions=lambda run: f"You make refunds for {run.tenant}. Check the order first.",
    tools=[find_order, refund],
)
support = Agent(
    "support",
    model,
    instructions=lambda run: f"You answer the customers of {run.tenant}. Refunds go to billing.",
    tools=[find_order, handoff(billing)],
    deps=shop_of,
    output=str,
)
digest = Agent(
    "digest",
    model,
    instructions="Sum up the shop's refunds for its owner.",
    tools=[list_refunds],
    deps=shop_of,
    output=Digest,
)
mornings = [Schedule("0 7 * * *", digest, timezone="Europe/Oslo", tenant=name) for name in TENANTS]
app = [support, *mornings]
