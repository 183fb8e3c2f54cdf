"""The agent that most rows use. A run's input says how many orders it looks up, and how it ends."""

from random import Random

from pydantic import BaseModel

from backtrail import Agent, Call, Limits, Reply, RunState, ToolError, ask_person, tool

APP = f"{__name__}:desk"
NO_LIMIT = Limits(steps=10**6)

_WORDS = "parcel late größe déjà 返品 refund key token https://shop.example/a?b=1 ✓ 4x".split()  # noqa: SIM905
_REFUSALS = [
    "order {0} was closed on 2026-12-{1:02}",
    "no customer with the address c{0}@shop.example",
    'HTTP 422 {{"error": "amount {0}.{1} is over the limit"}}',
    "KeyError: 'shipping_{1}' in /srv/shop/orders/{0}.json",
]


class Order(BaseModel):
    id: int
    email: str
    note: str
    prices: dict[str, float]


def prose(seed: int, words: int) -> str:
    return " ".join(Random(seed).choices(_WORDS, k=words))


def order(number: int) -> Order:
    prices = {f"SKU-{number + line:06}": 9.5 * line for line in range(5)}
    return Order(id=number, email=f"c{number}@shop.example", note=prose(number, 60), prices=prices)


def refusal(number: int) -> str:
    return _REFUSALS[number % 7 % len(_REFUSALS)].format(number, 1 + number % 28)


@tool(effect="read")
async def look_up(number: int) -> Order:
    """Find an order."""
    return order(number)


@tool(approve=True)
async def refund(number: int) -> str:
    """Pay money back, once a person agrees."""
    return "paid"


@tool(breaker=None)
async def wire(number: int) -> str:
    """Send money, and lose the reply."""
    raise TimeoutError("no reply from the bank")


@tool(effect="read")
async def reopen(number: int) -> str:
    """Fail in one of several ways."""
    raise ToolError(refusal(number), kind="business_rule")


def task(steps: int, then: str = "answer", first: int = 0) -> str:
    """`then` may name a tool to call after the look-ups, which start at the order `first`."""
    return f"{steps},{then},{first}"


async def rules(run: RunState) -> Reply:
    steps, then, first = run.input.split(",")
    done = len(run.steps)
    args = {"number": int(first) + done}
    if done < int(steps):
        return Reply(thought=prose(done, 15), calls=[Call("look_up", args)])
    if done == int(steps) and then != "answer":
        return Reply(calls=[Call(then, {"question": "Which?"} if then == "ask_person" else args)])
    return Reply(answer="done", gave_up=then == "reopen")


desk = Agent("desk", rules, tools=[look_up, refund, wire, reopen, ask_person], limits=NO_LIMIT)
