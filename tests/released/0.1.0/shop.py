"""The agent whose runs are stored beside this file. A run's input names its calls."""

from backtrail import Agent, Call, Reply, ToolError, tool


@tool(effect="read")
def look(order: str) -> dict:
    """Find an order."""
    if order == "gone":
        raise ToolError(f"There is no order {order}.", "not_found")
    return {"order": order, "total": 40}


@tool(key=lambda args: args.order, undo=lambda order: f"refunded {order}")
def pay(order: str, cents: int = 4000) -> str:
    """Pay for an order."""
    if order == "bug":
        raise KeyError("receipt")
    if order == "slow":
        raise TimeoutError("no reply")
    return f"paid {order}"


@tool(approve=True)
def ship(order: str) -> str:
    """Send an order."""
    return "shipped"


def model(run):
    if any(seen.error for step in run.steps for seen in step.observations):
        return Reply("It did not work.", gave_up=True)
    if len(run.steps) == len(run.input):
        return Reply(answer="Done.")
    name, order = run.input[len(run.steps)]
    return Reply(calls=[Call(name, {"order": order})])


agent = Agent("shop", model, tools=[look, pay, ship])
