"""`durable` for a compiled LangGraph graph, such as one from `create_agent`."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    messages_from_dict,
)
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt
from langsmith import tracing_context
from pydantic_core import from_json

from backtrail.engine.agents.agent import Agent
from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.flows.failures import call_failed
from backtrail.engine.flows.waits import wait_for_answer, wait_for_approval
from backtrail.engine.models.reply import Call
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import as_text, storable
from backtrail.integrations.conversation import converse, data_url, earlier_messages, parts_of
from backtrail.integrations.langgraph.changes import changed_requests, find_model
from backtrail.integrations.langgraph.graph import RecordedGraph
from backtrail.integrations.langgraph.watching import GraphRun, Watcher, running, watcher
from backtrail.integrations.wrapped_agent import WrappedAgent, tools_options
from backtrail.integrations.wrapped_tools import ToolsOptions
from backtrail.projections.run.state import RunState


def durable(
    graph: Pregel[Any, Any, Any, Any],
    name: str = "",
    *,
    tools: ToolsOptions | None = None,
    stream: bool | Callable[[str, Any], object] = False,
    answer: Callable[[Any], object] | None = None,
    config: RunnableConfig | None = None,
    **options: Any,
) -> Agent:
    """Return an Agent that runs a graph, and records its nodes' results and its tool calls.

    `tools` gives the options of `@tool` by the name of a tool or a node, `answer` picks the run's
    output from the final state, and the other options are those of `Agent`. `deps` gives the
    graph's context. With `stream`, the model's text reaches `engine.follow`.
    """
    if not isinstance(graph, Pregel):
        raise InvalidInput(
            f"durable takes a compiled StateGraph or an @entrypoint, not {graph!r:.80}."
        )
    if (name := name or graph.get_name()) == "LangGraph":
        raise InvalidInput('The graph has no name. Give it one, as in durable(graph, "support").')
    recorded = RecordedGraph(graph, tools := tools_options(name, tools))

    async def body(flow: Coroutine, wrapped: WrappedAgent) -> object:
        running.set(run := GraphRun(flow, wrapped, has_tools=bool(recorded.tools)))
        watcher.set(Watcher(run, bool(stream)))
        # The log is the record. This saver only carries the state across an interrupt.
        own = recorded.graph.copy({"checkpointer": InMemorySaver()})
        ours: RunnableConfig = {"configurable": {"thread_id": flow.run.id}}
        settings = merge_configs(config, ours)
        history = list(_history(flow.run))

        async def respond(input: Json) -> object:
            start = _input(own, input, history)
            history.clear()
            state = await _to_the_end(own, start, settings, flow, stream)
            if wrapped.new_instructions is not None and run.lead is None:
                raise InvalidInput(f"No recorded node of {name} has taken the new instructions.")
            return _without_ids((answer or _answer)(state))

        with (
            tracing_context(enabled=False),  # the log's spans are the only ones
            changed_requests() if run.is_changed else nullcontext(),
        ):
            return await converse(flow, respond)

    declared = recorded.tools | recorded.nodes
    wrapped = WrappedAgent(body, find_model, tools, recorded.setup)
    return wrapped.with_tools(name, declared, False, **options)


async def _to_the_end(
    graph: Pregel[Any],
    start: Any,
    config: RunnableConfig,
    flow: Coroutine,
    stream: bool | Callable[[str, Any], object],
) -> Any:
    modes: Any = ["values", "updates", *(["messages", "custom"] if stream else [])]
    while True:
        state, stopped, interrupts = None, False, dict[str, Interrupt]()
        chunks: Any = graph.astream(
            start, config, context=flow.deps, stream_mode=modes, durability="exit"
        )
        async for mode, chunk in chunks:
            if mode == "values":
                state = chunk
            elif mode == "updates" and "__interrupt__" in chunk:
                stopped = True
                interrupts |= {each.id: each for each in chunk["__interrupt__"]}
            handled = stream(mode, chunk) if callable(stream) and not flow.replaying else None
            if inspect.isawaitable(handled):
                await handled
        if not stopped:
            return state
        if interrupts:
            answers = await asyncio.gather(*(_resume(each.value) for each in interrupts.values()))
            start = Command(resume=dict(zip(interrupts, answers, strict=True)))
        else:  # `interrupt_before` or `interrupt_after`
            following = ", ".join((await graph.aget_state(config)).next) or "the end"
            start = None
            await _wait(flow, wait_for_approval.name, what=f"Go on to {following}.")


async def _resume(value: Any) -> Any:
    """Return the answer to an interrupt. A person's text is read as JSON, if it is that."""
    run = running.get()
    if decisions := _gate_calls(run, value):
        return {"decisions": decisions}
    said = await _wait(run.flow, wait_for_answer.name, question=as_text(storable(value)))
    with suppress(ValueError, TypeError):
        return from_json(said, allow_inf_nan=False)
    return said


def _gate_calls(run: GraphRun, value: Any) -> list[Json]:
    """Pass the approvals of HumanInTheLoopMiddleware on to the calls' own Actions."""
    if not (isinstance(value, dict) and value.keys() == {"action_requests", "review_configs"}):
        return []
    calls = [(request["name"], request["args"]) for request in value["action_requests"]]
    may_approve = all("approve" in each["allowed_decisions"] for each in value["review_configs"])
    if not (may_approve and all(call in run.asked.values() for call in calls)):
        return []
    run.gated |= {call_id for call_id, call in run.asked.items() if call in calls}
    return [{"type": "approve"} for _ in calls]


async def _wait(flow: Coroutine, tool: str, **args: str) -> Json:
    seen = await flow.call(Call(tool, args))
    if seen.error:
        raise call_failed(seen)
    return seen.output


def _input(graph: Pregel[Any], input: Json, history: Sequence[BaseMessage]) -> Any:
    """An object is the graph's input as it is. Anything else is the user's message."""
    if not isinstance(graph, CompiledStateGraph):  # an @entrypoint takes any value but None
        return {} if input is None else _with_messages(storable(input))
    state = _with_messages(storable(input)) if isinstance(input, dict) else {}
    if not isinstance(input, dict) and (parts := parts_of(input)):
        if "messages" not in graph.channels:
            raise InvalidInput(f"The graph has no `messages`, so it takes no text: {input!r:.80}.")
        blocks = [_block(part) for part in parts]
        state = {"messages": [HumanMessage(parts[0] if parts == [as_text(input)] else blocks)]}
    if history and "messages" in graph.channels:
        given = state.get("messages", [])
        state["messages"] = [*history, *(given if isinstance(given, list) else [given])]
    return state


def _with_messages(value: Json) -> Any:
    """Return stored input with LangChain's messages as objects again."""
    if isinstance(value, list):
        return [_with_messages(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() >= {"type", "content", "additional_kwargs", "response_metadata"}:
        return messages_from_dict([{"type": value["type"], "data": value}])[0]
    return {key: _with_messages(item) for key, item in value.items()}


def _without_ids(value: Any) -> Any:
    """A message's id may be random, and a replay must give the same answer."""
    if isinstance(value, BaseMessage):
        return value.model_copy(update={"id": None})
    if isinstance(value, dict):
        return {key: _without_ids(item) for key, item in value.items()}
    return [_without_ids(item) for item in value] if isinstance(value, list) else value


def _block(part: Any) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


def _answer(state: Any) -> object:
    """The structured response, or else the last message's text, or else the whole state."""
    fields = state if isinstance(state, dict) else {}
    if fields.get("structured_response") is not None:
        return fields["structured_response"]
    last = (fields.get("messages") or [None])[-1]
    return str(last.text) if isinstance(last, BaseMessage) else state


def _history(run: RunState) -> Iterator[BaseMessage]:
    for message in earlier_messages(run):
        if message.role == "assistant":
            calls = [{"name": c.tool, "args": c.args, "id": c.provider_id} for c in message.calls]
            yield AIMessage(message.text, tool_calls=calls)
        elif message.role == "tool":
            yield ToolMessage(message.text, tool_call_id=message.calls[0].provider_id)
        else:
            yield HumanMessage(message.text)
