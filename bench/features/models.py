"""Agents on a provider's model: Backtrail's own, and those of other frameworks.

Each request holds the whole history, so ten times the steps send a hundred times the bytes. The
rows marked "alone" show what that costs a framework without Backtrail.
"""

from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Any, NamedTuple

from backtrail import Agent, Limits, RunState, ask_person, provider
from bench.features import desk
from bench.features.feature import Case, Feature, Table, counts_to_size
from bench.features.long_runs import all_steps, in_rounds
from bench.features.model_server import calls_of, model_server

MOST_STEPS = 10_000
OPTIONS = {"look_up": {"effect": "read"}, "refund": {"approve": True}}


class Built(NamedTuple):
    agent: Agent
    alone: Callable[[str], Awaitable[int]] | None = None
    """Runs the framework's own agent on a task, and returns its number of steps."""


async def look_up(number: int) -> str:
    """Find an order."""
    return desk.order(number).model_dump_json()


async def refund(number: int) -> str:
    """Pay money back."""
    return "paid"


def own(url: str) -> Built:
    model = provider("openai-chat:gpt-4o", base_url=url)
    tools = [desk.look_up, desk.refund, ask_person]
    return Built(Agent("own", model, tools=tools, limits=Limits(steps=MOST_STEPS)))


def _client(url: str) -> Any:
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=url, api_key="none")


def pydantic_ai(url: str) -> Built:
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from backtrail.integrations.pydantic_ai import durable

    async def alone(task: str) -> int:
        return len((await agent.run(task, **options)).all_messages()) // 2 - 1

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=_client(url)))
    agent = pydantic_ai.Agent(model, tools=[look_up, refund])
    options = {"usage_limits": pydantic_ai.UsageLimits(request_limit=MOST_STEPS)}
    return Built(durable(agent, "wrapped", tools=OPTIONS, run_options=options), alone)


def langgraph(url: str) -> Built:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from backtrail.integrations.langgraph import durable

    async def alone(task: str) -> int:
        return len((await graph.ainvoke({"messages": task}))["messages"]) // 2 - 1

    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="none")
    graph = create_agent(model, [look_up, refund])
    return Built(durable(graph, "wrapped", tools=OPTIONS), alone)


def openai_agents(url: str) -> Built:
    import agents

    from backtrail.integrations.openai_agents import durable

    async def alone(task: str) -> int:
        return len((await agents.Runner.run(agent, task, **options)).raw_responses) - 1

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel("gpt-4o", _client(url))
    tools = [agents.function_tool(look_up), agents.function_tool(refund)]
    agent, options = agents.Agent("wrapped", model=model, tools=tools), {"max_turns": MOST_STEPS}
    return Built(durable(agent, tools=OPTIONS, run_options=options), alone)


def rows(name: str, build: Callable[[str], Built], **tools: str) -> list[Feature]:
    """A row for each of `tools`, in which the model calls that tool at every step."""

    async def given(c: Case) -> None:
        c.agent, c.alone = build(await c.stack.enter_async_context(model_server()))

    def calling(tool: str) -> Callable[[Case], Awaitable[RunState]]:
        return lambda c: in_rounds(c, c.agent, calls_of(tool, c.size))

    def alone(c: Case) -> Awaitable[int]:
        return c.alone(calls_of("look_up", c.size))

    features = [Feature(f"{name}, {k}", given, all_steps, python=calling(tools[k])) for k in tools]
    if build is not own:
        features.append(Feature(f"{name}, alone", given, counts_to_size, python=alone))
    return features


async def a_key_for_each_tenant(c: Case) -> None:
    def key(run: RunState) -> str:
        return f"key-{sha256(run.tenant.encode()).hexdigest()}"

    url = await c.stack.enter_async_context(model_server())
    c.agent = Agent("own", provider("openai-chat:gpt-4o", base_url=url, api_key=key))


async def a_run_for_each_tenant(c: Case) -> int:
    runs = [await c.engine.run(c.agent, "Go.", tenant=f"{c.id}-{n}") for n in range(c.size)]
    return sum(run.output == "done" for run in runs)


KEYS = Feature(
    "tenants, a key each", a_key_for_each_tenant, counts_to_size, python=a_run_for_each_tenant
)
PROVIDER = rows("provider", own, steps="look_up", approvals="refund", questions="ask_person")
WRAPPED = [
    row
    for build in (pydantic_ai, langgraph, openai_agents)
    for row in rows(build.__name__, build, steps="look_up", approvals="refund")
]

TABLES = [Table(20, "steps", PROVIDER), Table(20, "tenants", [KEYS]), Table(4, "steps", WRAPPED)]
