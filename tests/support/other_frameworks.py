"""An agent on each of two other frameworks, traced as their own guides say. Run it with a name."""

import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def find_parcel(number: str) -> str:
    """Find a parcel."""
    raise ConnectionError(f"the carrier did not answer about parcel {number}")


def pydantic_ai():
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def script(messages, info):
        call = ToolCallPart("track", {"number": "71"})
        return ModelResponse([call if len(messages) == 1 else TextPart("I cannot find it.")])

    Agent.instrument_all()
    agent = Agent(FunctionModel(script), name="pydantic_ai")

    @agent.tool_plain
    def track(number: str) -> str:
        try:
            return find_parcel(number)
        except ConnectionError as error:
            raise ModelRetry(str(error)) from error

    agent.run_sync("Where is parcel 71?")


def langgraph():
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    call = {"name": "find_parcel", "args": {"number": "71"}, "id": "call-1"}
    replies = [AIMessage("", tool_calls=[call]), AIMessage("I cannot find it.")]
    model = GenericFakeChatModel(messages=iter(replies))
    graph = StateGraph(MessagesState)
    graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([find_parcel], handle_tool_errors=True))
    graph.add_edge(START, "agent")
    graph.add_conditional_edges("agent", tools_condition)
    graph.add_edge("tools", "agent")
    graph.compile().invoke({"messages": [("user", "Where is parcel 71?")]})


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    {"pydantic_ai": pydantic_ai, "langgraph": langgraph}[sys.argv[1]]()
