"""Compare the CPU time of a step in a wrapped agent with that in the same agent alone.

PYTHONPATH=tests python bench/wrapped_agents.py [FRAMEWORK...]
"""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from statistics import median
from typing import Any

from backtrail import Agent, Engine
from support.scripted_provider import scripted_provider

STEPS, RUNS, ROUNDS = 20, 4, 5
Pair = tuple[Callable[[], Awaitable[object]], Agent]


async def note(text: str) -> str:
    """Write a note."""
    return text * 50


def pydantic_ai() -> Pair:
    import pydantic_ai

    from backtrail.integrations.pydantic_ai import durable

    agent = pydantic_ai.Agent("openai-chat:gpt-4o", tools=[note])
    return lambda: agent.run("Go."), durable(agent, "notes")


def langgraph() -> Pair:
    from langchain.agents import create_agent

    from backtrail.integrations.langgraph import durable

    graph: Any = create_agent("openai:gpt-4o", [note])
    return lambda: graph.ainvoke({"messages": "Go."}), durable(graph, "notes")


def openai_agents() -> Pair:
    import agents

    from backtrail.integrations.openai_agents import durable

    agents.set_tracing_disabled(True)
    agents.set_default_openai_api("chat_completions")
    agent = agents.Agent("notes", model="gpt-4o", tools=[agents.function_tool(note)])
    turns = {"max_turns": STEPS + 1}
    return lambda: agents.Runner.run(agent, "Go.", **turns), durable(agent, run_options=turns)


async def step_ms(run: Callable[[], Awaitable[object]]) -> float:
    began = time.thread_time()  # the provider has other threads
    await asyncio.gather(*(run() for _ in range(RUNS)))
    return 1000 * (time.thread_time() - began) / (RUNS * STEPS)


async def compare(engine: Engine, name: str) -> None:
    bare, wrapped = globals()[name]()

    async def durably() -> None:
        assert len((await engine.run(wrapped, "Go.")).steps) == STEPS

    await bare()
    await durably()
    rounds = [(await step_ms(bare), await step_ms(durably)) for _ in range(ROUNDS)]
    alone, ours = map(median, zip(*rounds, strict=True))
    print(f"{name}: {alone:.1f} ms alone, {ours:.1f} ms wrapped, {ours / alone:.2f} times")


async def main() -> None:
    with scripted_provider() as provider, tempfile.TemporaryDirectory() as home:
        provider.turns = [*([("note", {"text": f"Note {n}. "})] for n in range(STEPS)), "Done."]
        os.environ.update(OPENAI_BASE_URL=provider.url, OPENAI_API_KEY="none")
        async with Engine(home) as engine:
            for name in sys.argv[1:] or ("pydantic_ai", "langgraph", "openai_agents"):
                await compare(engine, name)


if __name__ == "__main__":
    asyncio.run(main())
