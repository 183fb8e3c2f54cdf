"""Makes each call of a function tool an Action, and gives the SDK what it would have got."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import lru_cache, partial
from typing import Any

import agents
import openai
from agents import FunctionTool
from agents.function_schema import FuncSchema, function_schema
from agents.tool import (
    default_tool_timeout_error_message,
    maybe_invoke_function_tool_failure_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from pydantic import PydanticUserError, TypeAdapter

from backtrail.engine.flows.failures import call_failed
from backtrail.errors import InvalidInput
from backtrail.events import Json, Observation
from backtrail.events.values import map_text, restored, storable
from backtrail.integrations.openai_agents.hooks import guardrail, stored_or_text
from backtrail.integrations.openai_agents.models import count_the_rest
from backtrail.integrations.openai_agents.private import agent_of
from backtrail.integrations.openai_agents.running import TeamRun, running
from backtrail.integrations.requests import replies
from backtrail.integrations.wrapped_tools import (
    MODEL_SECONDS,
    Declared,
    is_for_the_model,
    return_type,
)
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.secrets.masking import mask


def declared(tool: FunctionTool, in_a_process: bool) -> Declared:
    """Return what a tool says about itself."""
    schema, function = tool.params_json_schema, _function(tool)
    timeout = tool.timeout_seconds or (MODEL_SECONDS if agent_of(tool) else None)
    plain = function if function and in_a_process and not _schema(function).takes_context else None
    return Declared(
        tool.description, schema, _defaults(tool).__or__, timeout, plain, return_type(function)
    )


def recorded(tool: FunctionTool) -> FunctionTool:
    """Return a copy of a tool whose calls are Actions."""
    twin = _standing_in(tool, partial(_call, tool, _raising(tool)))
    twin.timeout_seconds = None  # the engine's, or the SDK would hide a write in doubt
    if callable(tool.needs_approval) and (function := _function(tool)):
        twin.needs_approval = partial(_needs_approval, tool.needs_approval, function)
    return twin


def delegating(tool: FunctionTool, with_recorded_agent: FunctionTool) -> FunctionTool:
    """Return a copy of an agent's tool, whose requests and calls are the run's own."""
    return _standing_in(
        with_recorded_agent, partial(_delegate, tool, _raising(with_recorded_agent))
    )


def is_recorded(tool: object) -> bool:
    """Return whether the tool is one of these copies."""
    return getattr(getattr(tool, "on_invoke_tool", None), "func", None) in (_call, _delegate)


def nested_approval(agent: agents.AgentBase[Any]) -> InvalidInput:
    """Return the error for an approval inside an agent that runs as a single call."""
    return InvalidInput(
        f"A tool of agent {agent.name} needs approval, but that agent runs as one call, which "
        "cannot wait. Give its as_tool no needs_approval, on_stream, run_config, hooks, session or "
        "conversation, and leave it out of tools=."
    )


def _standing_in(tool: FunctionTool, invoke: Any) -> FunctionTool:
    twin = copy(tool)
    twin.on_invoke_tool = invoke
    twin.tool_input_guardrails = list(map(guardrail, tool.tool_input_guardrails or ()))
    twin.tool_output_guardrails = list(map(guardrail, tool.tool_output_guardrails or ()))
    return twin


def _raising(tool: FunctionTool) -> FunctionTool:
    """The SDK would turn an exception into text, and hide a write in doubt."""
    return set_function_tool_failure_error_function(copy(tool), None)


def _defaults(tool: FunctionTool) -> dict[str, Json]:
    given = tool.params_json_schema.get("properties", {})
    return {key: each["default"] for key, each in given.items() if "default" in each}


def _function(tool: FunctionTool) -> Callable[..., object] | None:
    function: Any = inspect.unwrap(tool)  # type: ignore[arg-type]
    return function if inspect.isroutine(function) else None


@lru_cache(maxsize=1024)
def _schema(function: Callable[..., object]) -> FuncSchema:
    return function_schema(function, use_docstring_info=False, strict_json_schema=False)


async def _needs_approval(rule: Any, function: Any, ctx: Any, args: Json, call_id: str) -> bool:
    """As in the SDK, a person is asked if the rule would see other values than the tool gets."""
    try:
        parsed = _schema(function).params_pydantic_model(**args)
    except ValueError:
        return True
    if parsed.model_dump(mode="json", by_alias=True) != args:
        return True
    return bool(await _awaited(rule(ctx, args, call_id)))


async def _delegate(tool: FunctionTool, raising: FunctionTool, ctx: Any, text: str) -> Any:
    run = running.get()
    assert run
    outer = running.set(run.branch(ctx.tool_call_id))
    try:
        return await raising.on_invoke_tool(ctx, text)
    except openai.APIError:
        raise  # so that the engine asks the model again, and not the agent
    except Exception as error:
        if (told := await _error_text(tool, ctx, error)) is None:
            raise
        return told
    finally:
        running.reset(outer)


async def _call(tool: FunctionTool, raising: FunctionTool, ctx: Any, text: str) -> Any:
    run, raised = running.get(), list[Exception]()
    if not run:
        return await tool.on_invoke_tool(ctx, text)  # a call has run the agent that it was given

    async def perform(_: ToolContext, args: dict[str, Any]) -> object:
        # A default of None, which the engine has filled in, may not fit its own type.
        nullable = [key for key, default in _defaults(tool).items() if default is None]
        given = {k: v for k, v in args.items() if v is not None or k not in nullable}
        try:
            return stored_or_text(await _invoke(raising, ctx, json.dumps(given)))
        except Exception as error:
            raised.append(error)
            is_invalid = str(error).startswith(f"Invalid JSON input for tool {tool.name}")
            if is_invalid and isinstance(error, agents.ModelBehaviorError):
                raise ToolError(str(error), "invalid_input", happened=False) from None
            raise

    may_be_the_answer = ctx.agent.tool_use_behavior != "run_llm_again"
    needs: Any = "value" if may_be_the_answer or tool.output_json_schema else None
    seen = await run.call(tool.qualified_name, text, ctx.tool_call_id, perform, run.turn, needs)
    if seen.error:
        return await _failed(run, tool, ctx, seen, raised)
    return _as_returned(tool, storable(seen.output))


async def _invoke(tool: FunctionTool, ctx: Any, text: str) -> object:
    if not (inner := agent_of(tool)):
        return await tool.on_invoke_tool(ctx, text)
    shared, ctx.usage = ctx.usage, agents.Usage()  # or calls beside it would add to it too
    try:
        if (answer := await tool.on_invoke_tool(ctx, text)) is None:  # it was interrupted
            raise nested_approval(inner)
        return answer
    finally:
        count_the_rest(ctx.usage, replies.get() or (), inner.model)
        shared.add(ctx.usage)
        ctx.usage = shared


async def _failed(
    run: TeamRun, tool: FunctionTool, ctx: Any, seen: Observation, raised: list[Exception]
) -> object:
    """Return what the model is told of a call's error, or raise it."""
    assert seen.error
    error = call_failed(seen)
    if tool.timeout_seconds and (seen.error.layer, seen.error.type) == ("tool", "Timeout"):
        if tool.timeout_behavior == "raise_exception":
            raise error
        about: Any = {"tool_name": tool.name, "timeout_seconds": tool.timeout_seconds}
        if not tool.timeout_error_function:
            return default_tool_timeout_error_message(**about)
        return await _awaited(tool.timeout_error_function(ctx, agents.ToolTimeoutError(**about)))
    if is_for_the_model(seen):
        return seen.error.message

    async def own_text() -> Json:
        """It is recorded, since the function may read more of an exception than the log keeps."""
        if raised and type(raised[-1]).__name__ == error.error.type:
            return map_text(stored_or_text(await _error_text(tool, ctx, raised[-1])), mask)
        with suppress(AttributeError):
            return stored_or_text(await _error_text(tool, ctx, error))
        return agents.default_tool_error_function(ctx, error)

    function = resolve_function_tool_failure_error_function(tool, ctx)
    if function in (None, agents.default_tool_error_function):
        told = await _error_text(tool, ctx, error)
    else:
        told = await run.flow.record(f"the error of {run.id_of(ctx.tool_call_id)}", own_text)
    if told is None:
        raise error
    return told


async def _error_text(tool: FunctionTool, ctx: Any, error: Exception) -> str | None:
    return await maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=ctx, error=error
    )


def _as_returned(tool: FunctionTool, output: Json) -> object:
    """Give a stored object its class again, since the SDK words the two differently."""
    if isinstance(output, dict | list):
        with suppress(ValueError, TypeError, PydanticUserError):
            typed = restored(_adapter(_function(tool)), output)
            return typed if storable(typed) == output else output  # a hint may leave keys out
    return output


@lru_cache(maxsize=1024)
def _adapter(function: Callable[..., object] | None) -> TypeAdapter[Any]:
    return TypeAdapter(return_type(function))


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
