"""Version 1.5 of the support agent, whose `lookup_order` accepts `total` as well as `amount`."""

from dataclasses import replace

from backtrail import ToolContext, tool
from backtrail.demo import support
from backtrail.demo.support import Order, ask_shop


@tool(effect="read", on=support.lookup_order.on)
async def lookup_order(ctx: ToolContext, order_id: str) -> Order:
    """Find an order by its number."""
    order = await ask_shop(ctx, "orders", order_id)
    return Order.model_validate({"amount": order.get("total"), **order})


agent = replace(
    support.agent,
    tools=[lookup_order if each is support.lookup_order else each for each in support.agent.tools],
    version="1.5",
)
