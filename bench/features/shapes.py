"""Agents of other shapes than one async call a step."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel

from backtrail import Agent, Call, Reply, RunState, Step, Tool, ToolContext, Workflow, ref, tool
from bench.features.desk import NO_LIMIT, Order, look_up, order, prose
from bench.features.feature import Case, Feature, Table


@tool(effect="read")
def sync_read(number: int) -> Order:
    """Find an order."""
    return order(number)


@tool
def sync_write(number: int) -> Order:
    """Place an order."""
    return order(number)


@tool(key=lambda args: args.key)
async def keyed_write(key: str) -> str:
    """Pay once for each key."""
    return "paid"


class Basket(BaseModel):
    orders: list[Order] = []


@tool(effect="read")
async def add_to_basket(ctx: ToolContext, number: int) -> int:
    """Keep an order in the run's working data."""
    ctx.data.orders.append(order(number))
    return len(ctx.data.orders)


def numbered(run: RunState, n: int) -> dict[str, Any]:
    return {"number": n}


def calling(
    used: Tool, steps: int = 1, at_once: int = 1, args: Callable = numbered, **options: Any
) -> Agent:
    """An agent with a sync model, as most people write one."""

    def rules(run: RunState) -> Reply:
        if (done := len(run.steps)) == steps:
            return Reply(answer="done")
        numbers = range(done * at_once, (done + 1) * at_once)
        return Reply(calls=[Call(used.name, args(run, n)) for n in numbers])

    return Agent(used.name, rules, **{"tools": [used], "limits": NO_LIMIT} | options)


def returning(value: object) -> Agent:
    @tool(effect="read")
    async def fetch(number: int) -> Any:
        """Return a large value."""
        return value

    return calling(fetch)


def prompting(steps: int) -> Agent:
    """Its model asks for the prompt at each step, as one that calls a provider would."""
    inner = calling(look_up, steps)

    def rules(run: RunState) -> Reply:
        assert len(agent.prompt(run).messages) > len(run.steps)
        return inner.model(run)

    agent = Agent("prompting", rules, tools=[look_up], limits=NO_LIMIT)
    return agent


def with_tools(count: int) -> Agent:
    def another(n: int) -> Tool:
        async def function(placed: Order, count: int = 1) -> Order:
            """One of many."""
            return placed

        return tool(name=f"tool_{n}")(function)

    return calling(look_up, 10, tools=[look_up, *map(another, range(count))])


def delegating(children: int) -> Agent:
    child = calling(look_up, 2).as_tool(name="child")
    return calling(child, at_once=children, args=lambda run, n: {"task": f"order {n}"})


def workflow(numbers: Sequence[object]) -> Agent:
    steps = [Step(f"s{n}", look_up, {"number": number}) for n, number in enumerate(numbers)]
    return Workflow("flow", steps).agent()


def succeeded(run: Any) -> int:
    """How many calls of a completed run gave a result."""
    results = [seen for step in run["steps"] for seen in step["observations"]]
    return sum(not seen["error"] for seen in results) if run["status"] == "completed" else 0


def shape(name: str, make: Callable[[int], Agent], calls: int | None = None) -> Feature:
    """A run of an agent that is made for the size. It makes that many calls, or else `calls`."""

    async def given(c: Case) -> None:
        c.agent = make(c.size)

    return Feature(
        name,
        given,
        lambda c, run: succeeded(run) == (calls or c.size),
        python=lambda c: c.engine.run(c.agent, "Go."),
    )


async def define_and_run(c: Case) -> RunState:
    return await c.engine.run(with_tools(c.size), "Go.")


STEPS = [
    shape("sync reads", lambda n: calling(sync_read, n)),
    shape("sync writes", lambda n: calling(sync_write, n)),
    shape(
        "business keys", lambda n: calling(keyed_write, n, args=lambda r, n: {"key": f"{r.id}{n}"})
    ),
    shape("growing data", lambda n: calling(add_to_basket, n, data=Basket)),
    shape("a prompt each step", prompting),
    shape("workflow, a chain", lambda n: workflow([0, *(ref(f"s{k}.id") for k in range(n - 1))])),
]
CALLS_AT_ONCE = [
    shape("parallel async reads", lambda n: calling(look_up, at_once=n)),
    shape("parallel sync reads", lambda n: calling(sync_read, at_once=n)),
    shape("writes in one turn", lambda n: calling(sync_write, at_once=n)),
    shape("sub-agents", delegating),
    shape("workflow, a fan", lambda n: workflow(range(n))),
]
TOOLS = [
    shape("10 steps among tools", with_tools, calls=10),
    Feature("defining them too", None, lambda c, run: succeeded(run) == 10, python=define_and_run),
]
KILOBYTES = [
    shape("a long text", lambda kb: returning(prose(kb, 115 * kb)), calls=1),
    shape("many records", lambda kb: returning([order(n) for n in range(kb * 3 // 2)]), calls=1),
]

TABLES = [
    Table(20, "steps", STEPS),
    Table(20, "calls", CALLS_AT_ONCE),
    Table(30, "tools", TOOLS),
    Table(500, "KB", KILOBYTES),
]
