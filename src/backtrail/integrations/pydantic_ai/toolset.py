"""Makes each tool call of a Pydantic AI agent an Action."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    ModelResponse,
    ModelRetry,
    RequestUsage,
    RunContext,
    RunUsage,
    ToolFailed,
    capture_run_messages,
)
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_core import to_json

from backtrail.engine.flows.failures import call_failed
from backtrail.engine.models.reply import Reply
from backtrail.events import Json, Usage
from backtrail.events.values import as_text, storable
from backtrail.integrations.pydantic_ai.replaying import without_servers
from backtrail.integrations.pydantic_ai.results import loaded_result, stored_result
from backtrail.integrations.requests import count, record_requests
from backtrail.integrations.wrapped_agent import Running
from backtrail.integrations.wrapped_tools import Approval, decline, is_approved, is_for_the_model
from backtrail.tools.context import ToolContext
from backtrail.tools.waits import Ask


@dataclass
class AgentRun(Running):
    """The Backtrail run that a Pydantic AI agent's code is in."""

    tools: set[str] = field(default_factory=set)
    """The names of the tools whose calls become Actions."""
    types: Mapping[str, TypeAdapter[Any] | None] = field(default_factory=dict)
    """The types in which hooks get the tools' results."""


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

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        """Return the toolset for one run. That of a replay connects to no server."""
        run = running.get()
        wrapped = without_servers(self.wrapped, run) if run else self.wrapped
        return RecordedToolset(await wrapped.for_run(ctx))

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
        kind = run.types.get(name)

        async def perform(attempt: ToolContext, args: dict[str, Any]) -> object:
            nonlocal ran_here
            ran_here = True
            running.set(None)  # an agent that the tool runs is a part of this call
            given = tool_args if args == asked else tool.args_validator.validate_json(to_json(args))
            approved = ctx.tool_call_approved or is_approved(attempt)
            before, usage = copy(ctx.usage), copy(ctx.usage)  # calls beside it have their own
            same = {each.name: getattr(ctx, each.name) for each in fields(ctx) if each.init}
            own: Any = {"tool_call_approved": approved, "pending_messages": [], "usage": usage}
            try:
                with counting(usage):
                    return await self._attempt(
                        name, given, _ToolRunContext(**same | own), tool, kind
                    )
            finally:
                if usage.requests > before.requests:
                    ctx.usage.incr(usage - before)

        seen = await run.call(name, asked, call_id, perform, scope=(ctx.run_id, ctx.run_step))
        if not seen.error:
            return await loaded_result(storable(seen.output), kind, ctx, emit=not ran_here)
        if seen.error.type == ModelRetry.__name__:
            raise ModelRetry(seen.error.message)
        raise ToolFailed(seen.error.message) if is_for_the_model(seen) else call_failed(seen)

    async def _attempt(
        self,
        name: str,
        args: dict[str, Any],
        ctx: RunContext[Any],
        tool: ToolsetTool[Any],
        kind: TypeAdapter[Any] | None,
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
        return stored_result(result, kind, emitted, ctx)


async def record(key: str, work: Callable[[], Awaitable[Json]], ctx: RunContext[Any]) -> Json:
    """Run a hook's code once, and count the requests of an agent that it runs."""
    if not (run := running.get()):
        return await work()

    async def counted() -> Json:
        running.set(None)
        with counting(ctx.usage):
            return await work()

    return await record_requests(run.flow, key, counted)


@contextmanager
def counting(usage: RunUsage) -> Iterator[None]:
    """Count what is added to `usage`, or else the requests of the first agent that is run."""
    before = copy(usage)
    with capture_run_messages() as messages:
        try:
            yield
        finally:
            if usage.requests > before.requests:
                count(_reply(usage - before))
            else:
                for each in messages:  # those of another run are its history
                    if isinstance(each, ModelResponse) and each.run_id == messages[-1].run_id:
                        model = ":".join(filter(None, (each.provider_name, each.model_name)))
                        count(_reply(each.usage, each.text or "", model))


def tokens_of(used: RunUsage | RequestUsage) -> Usage:
    """Return the framework's counts as the log's."""
    return Usage(
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cached_tokens=used.cache_read_tokens,
    )


def _reply(used: RunUsage | RequestUsage, text: str = "", model: str = "") -> Reply:
    cost = None if used.cost is None else float(used.cost)
    return Reply(text, model=model, usage=tokens_of(used), cost=cost)
