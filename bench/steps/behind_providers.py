"""Each contender's agent loop behind a streaming provider.

A contender takes an API's name, its URL and the tools. It returns an async function that runs one
conversation and reads its stream, or None if it does not speak that API.
"""

import json
import os
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

INSTRUCTIONS = "You are a careful support agent. " * 60
MODELS = {
    "Chat": "openai-chat:gpt-4o",
    "Responses": "openai:gpt-5",
    "Anthropic": "anthropic:claude-sonnet-4-5",
    "Gemini": "google:gemini-2.5-flash",
}


def point_at(url: str) -> None:
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        os.environ[name] = url
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"):
        os.environ[name] = "none"


async def drain(events) -> None:
    async for _ in events:
        pass


async def backtrail(api, url, functions, stack: AsyncExitStack):
    from backtrail import Agent, Engine, Limits, tool

    limits = Limits(steps=1000, prompt_tokens=1_000_000)  # no compaction, as the peers have none
    tools = list(map(tool, functions))
    agent = Agent("a", MODELS[api], instructions=INSTRUCTIONS, tools=tools, limits=limits)
    home = stack.enter_context(TemporaryDirectory(prefix="bench-"))
    engine = await stack.enter_async_context(Engine(home=home))
    return lambda task: engine.run(agent, task)


async def pydantic_ai(api, url, functions, stack):
    from pydantic_ai import Agent

    agent = Agent(MODELS[api], instructions=INSTRUCTIONS, tools=functions)
    return lambda task: agent.run(task, event_stream_handler=lambda _, events: drain(events))


async def openai_agents(api, url, functions, stack):
    import agents
    from openai import AsyncOpenAI

    kinds = {"Chat": agents.OpenAIChatCompletionsModel, "Responses": agents.OpenAIResponsesModel}
    if api not in kinds:
        return None
    agents.set_tracing_disabled(True)
    model = kinds[api](MODELS[api].partition(":")[2], AsyncOpenAI())
    tools = list(map(agents.function_tool, functions))
    agent = agents.Agent("a", instructions=INSTRUCTIONS, model=model, tools=tools)
    return lambda task: drain(agents.Runner.run_streamed(agent, task, max_turns=50).stream_events())


async def langgraph(api, url, functions, stack):
    """With no checkpointer, which is its cheapest."""
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    vendor = {"Anthropic": "anthropic", "Gemini": "google_genai"}.get(api, "openai")
    options = {"use_responses_api": api == "Responses"} if vendor == "openai" else {}
    name = MODELS[api].partition(":")[2]
    model = init_chat_model(name, model_provider=vendor, base_url=url, streaming=True, **options)
    agent = create_agent(model, functions, system_prompt=INSTRUCTIONS)
    return lambda task: agent.ainvoke({"messages": [("user", task)]}, {"recursion_limit": 200})


async def floor(api, url, functions, stack):
    """No engine, no tool schemas and nothing stored: aiohttp, and `json` for each event."""
    import aiohttp

    async def converse(task):
        history = [INSTRUCTIONS, task]
        while True:
            body = {"model": "m", "messages": history}
            async with client.post(url, json=body) as reply:
                text = b"".join([chunk async for chunk in reply.content.iter_any()]).decode()
            lines = [line for line in text.splitlines() if line.startswith("data: {")]
            events = [json.loads(line[6:]) for line in lines]
            if not any('"name": "tool' in line for line in lines):
                return events
            history += ["word " * 70, await functions[0]("17", "")]

    client = await stack.enter_async_context(aiohttp.ClientSession())
    return converse


CONTENDERS = {f.__name__: f for f in (backtrail, pydantic_ai, openai_agents, langgraph, floor)}
