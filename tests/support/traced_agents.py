"""Runs a real agent on another framework four times, and writes its spans as an OTLP request.

Its model is a loopback server. Three runs give a structured answer, and one dies of a `KeyError`.
Run it with the framework's name and the path to write.
"""

import json
import os
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

ANSWER = {"city": "Oslo", "days": 2}


class Delivery(BaseModel):
    city: str
    days: int


def track(parcel: str) -> str:
    """Find a parcel."""
    return {"red": "in Oslo"}[parcel]


class Model(BaseHTTPRequestHandler):
    """Calls `track`, and then answers: through the output tool, if the framework offers one."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        last, tools = request["messages"][-1], {t["function"]["name"] for t in request["tools"]}
        if last["role"] == "user":
            tool, args = "track", {"parcel": last["content"]}
        else:
            tool, args = next(iter(tools - {"track"}), None), ANSWER
        function = {"name": tool, "arguments": json.dumps(args)}
        call = {"id": f"call_{tool}", "type": "function", "function": function}
        message = {"tool_calls": [call]} if tool else {"content": json.dumps(args)}
        choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": "stop"}
        reply = {"id": "r", "object": "chat.completion", "created": 1, "model": "gpt-4o"}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply | {"choices": [choice]}).encode())


def pydantic_ai():
    from pydantic_ai import Agent

    Agent.instrument_all()
    return Agent("openai-chat:gpt-4o", name="desk", tools=[track], output_type=Delivery).run_sync


def langgraph():
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy
    from langchain_openai import ChatOpenAI
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    model = ChatOpenAI(model="gpt-4o")
    agent = create_agent(model, [track], name="desk", response_format=ToolStrategy(Delivery))
    return lambda task: agent.invoke({"messages": [("user", task)]})


def openai_agents():
    import agents
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    agents.set_default_openai_api("chat_completions")
    agents.set_trace_processors([])
    OpenAIAgentsInstrumentor().instrument()
    tool = agents.function_tool(track, failure_error_function=None)
    agent = agents.Agent(name="desk", model="gpt-4o", tools=[tool], output_type=Delivery)
    return lambda task: agents.Runner.run_sync(agent, task)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}", OPENAI_API_KEY="x")
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    run = globals()[sys.argv[1]]()
    for _ in range(3):
        run("red")
    with suppress(Exception):
        run("blue")
    Path(sys.argv[2]).write_bytes(encode_spans(spans.get_finished_spans()).SerializeToString())
