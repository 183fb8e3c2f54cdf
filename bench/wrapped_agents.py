"""Compare the CPU time of a step in a wrapped agent with that in the same agent alone.

Run it as `python -m bench.wrapped_agents [FRAMEWORK...]`. Each conversation makes 20 writes with 10
tools, through a streaming Chat Completions server in another process. Alone, it stores nothing,
but for `langgraph_sqlite`, which has LangGraph's own checkpointer in place of the log.
"""

import argparse
import asyncio
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median
from typing import Any

from backtrail import Agent, Engine

STEPS, TOOLS, TEXT_CHUNKS, GOAL = 20, 10, 30, 1.15
INSTRUCTIONS = "Follow the shop's refund policy. " * 60
FRAMEWORKS = "pydantic_ai", "langgraph", "langgraph_sqlite", "openai_agents"
Pair = tuple[Callable[[], Awaitable[object]], Agent]


class Provider(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        step = self.rfile.read(int(self.headers["content-length"])).count(b'"tool_call_id"')
        body = "".join(f"data: {event}\n\n" for event in [*map(json.dumps, chunks(step)), "[DONE]"])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def chunks(step: int) -> list[dict[str, Any]]:
    deltas: list[Any] = [{"role": "assistant", "content": "word "}] * TEXT_CHUNKS
    if step < STEPS:
        text = json.dumps({"order_id": str(step), "note": "n" * 160})
        call = {"id": f"c{step}", "type": "function", "function": {"name": f"tool{step % TOOLS}"}}
        pieces = [{"function": {"arguments": text[at : at + 20]}} for at in range(0, len(text), 20)]
        deltas += [{"tool_calls": [{"index": 0, **each}]} for each in (call, *pieces)]
    last = {"delta": {}, "finish_reason": "tool_calls" if step < STEPS else "stop"}
    choices = [*({"delta": each} for each in deltas), last]
    head = {"id": f"r{time.time_ns()}", "object": "chat.completion.chunk", "created": 1}
    sent: Any = [head | {"model": "m", "choices": [{"index": 0, **each}]} for each in choices]
    sent[-1]["usage"] = {"prompt_tokens": 900, "completion_tokens": 40, "total_tokens": 940}
    return sent


def functions() -> list[Any]:
    def make(number: int) -> Any:
        async def function(order_id: str, note: str) -> str:
            """Add a note to an order."""
            return f"{order_id} " + "result " * 146

        function.__name__ = f"tool{number}"
        return function

    return list(map(make, range(TOOLS)))


async def drain(_: object, events: Any) -> None:
    async for _ in events:
        pass


def pydantic_ai() -> Pair:
    import pydantic_ai

    from backtrail.integrations.pydantic_ai import durable

    agent = pydantic_ai.Agent("openai-chat:m", instructions=INSTRUCTIONS, tools=functions())
    return lambda: agent.run("Go.", event_stream_handler=drain), durable(agent, "a", stream=True)


def langgraph(saver: Any = None) -> Pair:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from backtrail.integrations.langgraph import durable

    model = ChatOpenAI(model="m", streaming=True)
    graph: Any = create_agent(model, functions(), system_prompt=INSTRUCTIONS, checkpointer=saver)

    def alone() -> Any:
        config = {"configurable": {"thread_id": os.urandom(8).hex()}}
        return graph.ainvoke({"messages": "Go."}, config, durability="sync" if saver else None)

    return alone, durable(graph, "a")


def openai_agents() -> Pair:
    import agents
    from openai import AsyncOpenAI

    from backtrail.integrations.openai_agents import durable

    agents.set_tracing_disabled(True)
    model, turns = agents.OpenAIChatCompletionsModel("m", AsyncOpenAI()), {"max_turns": STEPS + 1}
    tools: Any = list(map(agents.function_tool, functions()))
    agent = agents.Agent("a", instructions=INSTRUCTIONS, model=model, tools=tools)
    wrapped = durable(agent, stream=True, run_options=turns)
    return lambda: drain(
        0, agents.Runner.run_streamed(agent, "Go.", **turns).stream_events()
    ), wrapped


async def build(name: str, home: str, stack: AsyncExitStack) -> Pair:
    if name != "langgraph_sqlite":
        return globals()[name]()
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    saver = AsyncSqliteSaver.from_conn_string(f"{home}/checkpoints.sqlite")
    return langgraph(await stack.enter_async_context(saver))


async def step_ms(run: Callable[[], Awaitable[object]], runs: int) -> float:
    gc.collect()
    began = time.process_time()
    await asyncio.gather(*(run() for _ in range(runs)))
    return 1000 * (time.process_time() - began) / (runs * STEPS)


async def compare(engine: Engine, name: str, pair: Pair, runs: int, rounds: int) -> None:
    bare, wrapped = pair

    async def durably() -> None:
        run = await engine.run(wrapped, "Go.")
        assert (run.status, len(run.steps)) == ("completed", STEPS), run.error

    await bare()
    await durably()
    pairs = [(await step_ms(bare, runs), await step_ms(durably, runs)) for _ in range(rounds)]
    alone, ours = map(median, zip(*pairs, strict=True))
    ratios = [b / a for a, b in pairs]
    spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| {name} | {alone:.1f} | {ours:.1f} | {spread} | {GOAL} |", flush=True)


async def measure(names: list[str], runs: int, rounds: int) -> None:
    print("| Framework | Alone, ms a step | Wrapped | Times | Goal |")
    with tempfile.TemporaryDirectory() as home:
        async with Engine(home) as engine, AsyncExitStack() as stack:
            for name in names:
                await compare(engine, name, await build(name, home, stack), runs, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", metavar="FRAMEWORK", help=", ".join(FRAMEWORKS))
    parser.add_argument("--runs", type=int, default=16, help="conversations at once")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.serve:
        with Server(("127.0.0.1", 0), Provider) as server:
            print(server.server_port, flush=True)
            server.serve_forever()
    command = [sys.executable, "-m", "bench.wrapped_agents", "--serve"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
            os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="none", PYDANTIC_AI_NO_BANNER="1")
            asyncio.run(measure(given.frameworks or list(FRAMEWORKS), given.runs, given.rounds))
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
