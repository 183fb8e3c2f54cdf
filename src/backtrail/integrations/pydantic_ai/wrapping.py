"""`durable` for a Pydantic AI agent."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from pydantic_ai import (
    BinaryContent,
    DeferredToolRequests,
    FunctionToolset,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserError,
    UserPromptPart,
)
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.durable_exec import BaseDurabilityCapability, replay_scope
from pydantic_ai.toolsets import AbstractToolset, WrapperToolset

from backtrail.engine.agents.agent import Agent
from backtrail.engine.flows.coroutine import Coroutine
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.integrations.conversation import converse, earlier_messages, output_type, parts_of
from backtrail.integrations.pydantic_ai.capability import BacktrailDurability
from backtrail.integrations.pydantic_ai.toolset import Running, running
from backtrail.integrations.wrapped_tools import Declared, ToolsOptions, WrappedAgent
from backtrail.projections.run.state import RunState

_OURS = {"deps", "message_history", "conversation", "deferred_tool_results", "event_stream_handler"}


def durable(
    agent: AbstractAgent[Any, Any],
    name: str = "",
    *,
    tools: ToolsOptions | None = None,
    stream: bool | EventStreamHandler[Any] = False,
    run_options: dict[str, Any] | None = None,
    **options: Any,
) -> Agent:
    """Return an Agent that runs a Pydantic AI agent, and records its model requests and calls.

    `tools` gives the options of `@tool` by name, `run_options` go to `agent.run`, and the other
    options are those of `Agent`. With `stream`, the model's text reaches `engine.follow`.
    """
    if not isinstance(agent, AbstractAgent):
        raise InvalidInput(f"durable takes a Pydantic AI agent, not {agent!r:.80}.")
    if not (name := name or agent.name or ""):
        raise InvalidInput('The agent has no name. Give it one, as in durable(agent, "support").')
    extra = dict(run_options or {})
    for option in extra.keys() & _OURS:
        raise InvalidInput(f"Agent {name}: Backtrail sets `{option}`, so run_options cannot.")
    added = [*extra.pop("capabilities", ()), *_durability(agent, name, stream)]

    async def body(flow: Coroutine) -> object:
        running.set(Running(flow))
        history = list(_history(flow.run))
        capabilities = [ReinjectSystemPrompt(), *added] if history else added

        async def respond(input: Json) -> object:
            result = await agent.run(
                _prompt(input),
                deps=flow.deps,
                message_history=list(history),
                capabilities=capabilities,
                **extra,
            )
            history[:] = result.all_messages()
            return result.output

        with replay_scope(is_replaying=lambda: True):  # the log's spans are the only ones
            return await converse(flow, respond)

    outputs = extra.get("output_type", agent.output_type)
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    options.setdefault("output", output_type([o for o in outputs if o is not DeferredToolRequests]))
    toolsets = [_unwrapped(each) for each in (*agent.toolsets, *extra.get("toolsets", ()))]
    fixed = [each for each in toolsets if isinstance(each, FunctionToolset)]
    declared = {
        key: Declared(tool.description or "", tool.function_schema.json_schema, dict, tool.timeout)
        for each in fixed
        for key, tool in each.tools.items()
    }
    more_may_come = len(fixed) < len(toolsets) or any(
        tool.prepare for each in fixed for tool in each.tools.values()
    )
    return WrappedAgent(body).with_tools(name, declared, tools, more_may_come, **options)


def _durability(
    agent: AbstractAgent[Any, Any], name: str, stream: bool | EventStreamHandler[Any]
) -> list[BacktrailDurability]:
    """Return the capability that each run adds, unless the agent was built with it."""
    if BacktrailDurability.from_agent(agent):
        if stream:
            raise InvalidInput(f"Agent {name}: give `stream` to its BacktrailDurability.")
        return []
    if other := BaseDurabilityCapability.from_agent(agent):
        raise InvalidInput(f"Agent {name} runs on {other.engine_name}. Remove that capability.")
    durability = BacktrailDurability(name=name, stream=stream)
    try:
        durability.for_agent(agent)
    except UserError as error:
        raise InvalidInput(f"Agent {name} cannot be made durable: {error}") from None
    return [durability]


def _unwrapped(toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    """Look through the wrappers that leave the names of tools alone."""
    same_names = "ApprovalRequiredToolset", "FilteredToolset"
    while isinstance(toolset, WrapperToolset) and type(toolset).__name__ in same_names:
        toolset = toolset.wrapped
    return toolset


def _prompt(input: Json) -> Any:
    parts = [
        part
        if isinstance(part, str)
        else BinaryContent(b64decode(part.base64), media_type=part.media_type)
        for part in parts_of(input)
    ]
    return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts or None


def _history(run: RunState) -> Iterator[ModelMessage]:
    for message in earlier_messages(run):
        if message.role == "assistant":
            calls = [ToolCallPart(c.tool, c.args, c.provider_id) for c in message.calls]
            yield ModelResponse([TextPart(message.text), *calls] if message.text else calls)
        elif message.role == "tool":
            (call,) = message.calls
            yield ModelRequest([ToolReturnPart(call.tool, message.text, call.provider_id)])
        else:
            yield ModelRequest([UserPromptPart(message.text)])
