"""Makes each tool call of a Pydantic AI agent an Action."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any

from pydantic_ai import (
    AgentStreamEvent,
    ApprovalRequired,
    CallDeferred,
    ModelMessage,
    ModelRetry,
    RequestUsage,
    RunContext,
    RunUsage,
    ToolFailed,
    ToolReturn,
)
from pydantic_ai.durable_exec import JSON_CODEC
from pydantic_ai.messages import ToolReturnContent
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset
from pydantic_core import to_json

from backtrail.engine.flows.failures import call_failed
from backtrail.engine.models.reply import Reply
from backtrail.events import Json, Usage
from backtrail.events.values import as_text, storable
from backtrail.integrations.requests import count
from backtrail.integrations.wrapped_agent import Running
from backtrail.integrations.wrapped_tools import Approval, decline, is_approved, is_for_the_model
from backtrail.tools.context import ToolContext
from backtrail.tools.waits import Ask

_EXTRAS = "pydantic_ai"
"""The key of a stored result that holds more than the tool's value."""


@dataclass
class AgentRun(Running):
    """The Backtrail run that a Pydantic AI agent's code is in."""

    tools: set[str] = field(default_factory=set)
    """The names of the tools whose calls become Actions."""


running: ContextVar[AgentRun | None] = ContextVar("running", default=None)
in_step: ContextVar[bool] = ContextVar("in_step", default=False)
latest_call: ContextVar[str] = ContextVar("latest_call", default="")
_emitted: ContextVar[list[Any]] = ContextVar("emitted")


class _ToolRunContext(RunContext[Any]):
    """Keeps what a tool emits, so that a resumed run can emit it again."""

    async def emit(self, event: Any, /) -> Any:
        _emitted.get([]).append(event)
        return await super().emit(event)


class RecordedToolset(WrapperToolset[Any]):
    """Wraps all of an agent's tools. The engine decides whether and when each call runs."""

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """Return the wrapped tools, and note their names."""
        tools = await super().get_tools(ctx)
        if run := running.get():
            run.tools = {name for name, tool in tools.items() if tool.tool_def.kind != "external"}
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        """Return the call's recorded result, or raise its error as the framework expects."""
        if not (run := running.get()):
            return await super().call_tool(name, tool_args, ctx, tool)
        call_id, asked, ran_here = ctx.tool_call_id or "", storable(tool_args), False
        latest_call.set(call_id)

        async def perform(attempt: ToolContext, args: dict[str, Any]) -> object:
            nonlocal ran_here
            ran_here = True
            running.set(None)  # an agent that the tool runs is a part of this call
            given = tool_args if args == asked else tool.args_validator.validate_json(to_json(args))
            approved = ctx.tool_call_approved or is_approved(attempt)
            with _own_usage(ctx) as usage:
                same = {each.name: getattr(ctx, each.name) for each in fields(ctx) if each.init}
                own: Any = {"tool_call_approved": approved, "pending_messages": [], "usage": usage}
                return await self._attempt(name, given, _ToolRunContext(**same | own), tool)

        seen = await run.call(name, asked, call_id, perform, scope=(ctx.run_id, ctx.run_step))
        if not seen.error:
            return await _loaded(storable(seen.output), ctx, emit=not ran_here)
        if seen.error.type == ModelRetry.__name__:
            raise ModelRetry(seen.error.message)
        raise ToolFailed(seen.error.message) if is_for_the_model(seen) else call_failed(seen)

    async def _attempt(
        self, name: str, args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> object:
        emitted: list[Any] = []
        _emitted.set(emitted)
        try:
            result = await super().call_tool(name, args, ctx, tool)
        except ModelRetry as retry:
            decline(retry, retry.message)
        except ToolFailed as failed:
            decline(failed, failed.message)
        except ApprovalRequired as required:
            return Approval(as_text(storable(required.metadata or "")))
        except CallDeferred as deferred:
            return Ask(as_text(storable(deferred.metadata or f"What is the result of {name}?")))
        return _stored(result, emitted, ctx)


@contextmanager
def _own_usage(ctx: RunContext[Any]) -> Iterator[RunUsage]:
    """Give a call its own `ctx.usage`, to count what the agents that it delegates to add."""
    before, usage = copy(ctx.usage), copy(ctx.usage)
    try:
        yield usage
    finally:
        if usage.requests > before.requests:
            ctx.usage.incr(used := usage - before)
            cost = None if used.cost is None else float(used.cost)
            count(Reply(usage=tokens_of(used), cost=cost))


def tokens_of(used: RunUsage | RequestUsage) -> Usage:
    """Return the framework's counts as the log's."""
    return Usage(
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cached_tokens=used.cache_read_tokens,
    )


def _stored(result: object, emitted: list[Any], ctx: RunContext[Any]) -> object:
    """Return a tool's value as JSON, with whatever else it gave the run."""
    extras: dict[str, Json] = {}
    if emitted:
        extras["emitted"] = JSON_CODEC.dump(list[AgentStreamEvent], emitted)
    if ctx.pending_messages:
        extras["enqueued"] = [
            [JSON_CODEC.dump(list[ModelMessage], each.messages), each.priority]
            for each in ctx.pending_messages
        ]
    if isinstance(result, ToolReturn):
        return {"value": JSON_CODEC.dump(ToolReturn, result), _EXTRAS: extras | {"whole": True}}
    try:
        value = JSON_CODEC.dump(ToolReturnContent, result)
    except ValueError:
        return result  # the engine refuses it by name, and knows that the tool has run
    if extras or (isinstance(value, dict) and _EXTRAS in value):
        return {"value": value, _EXTRAS: extras}
    return value


async def _loaded(stored: Json, ctx: RunContext[Any], emit: bool) -> Any:
    if not (isinstance(stored, dict) and stored.keys() == {"value", _EXTRAS}):
        return stored if isinstance(stored, str) else JSON_CODEC.load(ToolReturnContent, stored)
    extras = stored[_EXTRAS]
    for messages, priority in extras.get("enqueued", ()):
        ctx.enqueue(*JSON_CODEC.load(list[ModelMessage], messages), priority=priority)
    for event in JSON_CODEC.load(list[AgentStreamEvent], extras.get("emitted", [])) if emit else ():
        await ctx.emit(event)
    return JSON_CODEC.load(ToolReturn if "whole" in extras else ToolReturnContent, stored["value"])
