"""The tools and the model that the tests of flows share."""

from pydantic import BaseModel

from backtrail import Reply, Usage, tool


class Order(BaseModel):
    id: str
    total: int


made = []


@tool(effect="read")
def lookup(order_id: str) -> Order:
    if order_id == "missing":
        raise KeyError(order_id)
    return Order(id=order_id, total=40)


@tool(approve=lambda args: args.amount > 50)
async def pay(order_id: str, amount: int) -> str:
    made.append((order_id, amount))
    return f"paid {amount}"


def writer(run):
    made.append("model")
    return Reply(answer=f"re: {run.input}", model="m", usage=Usage(input_tokens=7), cost=0.5)
