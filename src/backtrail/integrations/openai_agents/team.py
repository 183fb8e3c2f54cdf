"""Copies an agent and those that it hands off to, so that each tool call is an Action."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import fields
from functools import cache, lru_cache, partial
from typing import Any, get_type_hints

import agents
from agents import FunctionTool, Handoff, Model
from agents.function_schema import function_schema
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from pydantic import PydanticUserError, TypeAdapter

from backtrail.engine.flows.failures import call_failed
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import restored, storable
from backtrail.integrations.openai_agents.hooks import Hooks, guardrail
from backtrail.integrations.openai_agents.models import RecordedModel, count_the_rest, running
from backtrail.integrations.openai_agents.private import agent_of, made_with
from backtrail.integrations.openai_agents.servers import connected
from backtrail.integrations.requests import replies
from backtrail.integrations.wrapped_tools import Declared, ToolsOptions, is_for_the_model
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError

_HOSTED = (
    agents.WebSearchTool,
    agents.FileSearchTool,
    agents.CodeInterpreterTool,
    agents.ImageGenerationTool,
    agents.ToolSearchTool,
)
"""They run inside a model request, and change nothing of the user's."""


class Team:
    """Copies of an agent and of those that it hands off to, which record what they do."""

    def __init__(self, options: ToolsOptions) -> None:
        self._options = options
        self.members: dict[int, tuple[agents.Agent[Any], agents.Agent[Any]]] = {}
        self.declared: dict[str, Declared] = {}
        self.hooks = Hooks(options, self.declared)
        self.is_open = False
        """Whether some tools are known only during a run."""

    def recorded(self, agent: agents.Agent[Any]) -> agents.Agent[Any]:
        """Return the copy of an agent. Raises for what cannot be made durable."""
        if id(agent) in self.members:
            return self.members[id(agent)][1]
        if type(agent).__name__ == "SandboxAgent":
            raise InvalidInput(f"The sandbox of agent {agent.name} cannot be made durable.")
        for server in (s for s in agent.mcp_servers if getattr(s, "max_retry_attempts", 0)):
            raise InvalidInput(
                f"The MCP server {server.name} would repeat a write that has failed. Leave out its "
                "max_retry_attempts, and declare its reads in tools=, which are then retried."
            )
        given = {each.name: getattr(agent, each.name) for each in fields(agent) if each.init}
        kind: Any = type(agent)
        twin = _with_recorded_servers(kind)(**given) if agent.mcp_servers else copy(agent)
        self.members[id(agent)] = agent, twin
        self.is_open |= bool(agent.mcp_servers)
        if isinstance(agent.model, Model):
            twin.model = RecordedModel(agent.model)
        twin.tools = [self._tool(agent, each) for each in agent.tools]
        twin.handoffs = [self._handoff(each) for each in agent.handoffs]
        twin.hooks = agent.hooks and self.hooks.recorded(agent.hooks, agent.name)
        twin.input_guardrails = list(map(guardrail, agent.input_guardrails))
        twin.output_guardrails = list(map(guardrail, agent.output_guardrails))
        return twin

    def _tool(self, agent: agents.Agent[Any], tool: Any) -> Any:
        if isinstance(tool, _HOSTED):
            return tool
        if not isinstance(tool, FunctionTool):
            raise InvalidInput(
                f"The {type(tool).__name__} of agent {agent.name} cannot be made durable, since "
                "its calls cannot be recorded before they run. Use a function tool."
            )
        schema = tool.params_json_schema
        given = schema.get("properties", {})
        defaults = {key: each["default"] for key, each in given.items() if "default" in each}
        function = _plain_function(tool) if "process" in self._options.get(tool.name, {}) else None
        self.declared.setdefault(
            tool.name,
            Declared(tool.description, schema, defaults.__or__, tool.timeout_seconds, function),
        )
        return _recorded_tool(tool)

    def _handoff(self, handoff: Any) -> Any:
        if not isinstance(handoff, Handoff):
            return self.recorded(handoff)
        if target := made_with(handoff)[0]:
            self.recorded(target)
        self.is_open |= target is None
        invoke = self.hooks.handoff(handoff)

        async def hand_over(*given: Any) -> agents.Agent[Any]:
            to = await invoke(*given)
            return (self if id(to) in self.members else Team(self._options)).recorded(to)

        twin = copy(handoff)
        twin.on_invoke_handoff = hand_over
        return twin


@cache
def _with_recorded_servers(kind: Any) -> type[agents.Agent[Any]]:
    class WithRecordedServers(kind):  # type: ignore[misc]
        async def get_mcp_tools(self, run_context: Any) -> list[Any]:
            run = running.get()
            assert run
            for server in (each for each in self.mcp_servers if id(each) not in run.servers):
                await run.connections.enter_async_context(connected(server))
                run.servers.add(id(server))
            return list(map(_recorded_tool, await super().get_mcp_tools(run_context)))

    return WithRecordedServers


def _plain_function(tool: FunctionTool) -> Callable[..., object] | None:
    function = inspect.unwrap(tool)  # type: ignore[arg-type]
    return function if callable(function) and not function_schema(function).takes_context else None


def _as_returned(tool: FunctionTool, output: Json) -> object:
    """Give a stored object its class again, since the SDK words the two differently."""
    if isinstance(output, dict | list):
        with suppress(ValueError, KeyError, NameError, TypeError):
            return restored(_result_type(inspect.unwrap(tool)), output)  # type: ignore[arg-type]
    return output


@lru_cache(maxsize=1024)
def _result_type(function: Callable[..., object]) -> TypeAdapter[Any]:
    hint = get_type_hints(function).get("return", Any)
    with suppress(PydanticUserError):
        return TypeAdapter(hint)
    return TypeAdapter(Any)


def _recorded_tool(tool: FunctionTool) -> FunctionTool:
    # The SDK would turn an exception or a timeout into text, and hide a write in doubt.
    raising, twin = set_function_tool_failure_error_function(copy(tool), None), copy(tool)
    twin.on_invoke_tool, twin.timeout_seconds = partial(_call, tool, raising), None
    twin.tool_input_guardrails = list(map(guardrail, tool.tool_input_guardrails or ()))
    twin.tool_output_guardrails = list(map(guardrail, tool.tool_output_guardrails or ()))
    return twin


async def _call(tool: FunctionTool, raising: FunctionTool, ctx: Any, text: str) -> Any:
    run = running.get()
    assert run

    async def perform(_: ToolContext, args: dict[str, Any]) -> object:
        running.set(None)  # an agent that the tool runs is a part of this call
        inner, shared = agent_of(tool), ctx.usage
        ctx.usage = agents.Usage() if inner else shared  # or calls beside it would add to it too
        try:
            return await raising.on_invoke_tool(ctx, json.dumps(args))
        except agents.ModelBehaviorError as error:
            if not str(error).startswith(f"Invalid JSON input for tool {tool.name}"):
                raise
            raise ToolError(str(error), "invalid_input", happened=False) from None
        finally:
            if inner:
                count_the_rest(ctx.usage, replies.get() or (), inner.model)
                shared.add(ctx.usage)
                ctx.usage = shared

    seen = await run.call(tool.name, text, ctx.tool_call_id, perform, scope=run.replies)
    if not seen.error:
        return _as_returned(tool, storable(seen.output))
    if is_for_the_model(seen):
        return seen.error.message
    error = call_failed(seen)
    told = await maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=ctx, error=error
    )
    if told is None:
        raise error
    return told
