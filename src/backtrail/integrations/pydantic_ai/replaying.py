"""What a replay leaves out of a Pydantic AI agent, since it is offline and asks no model."""

import sys
from dataclasses import dataclass
from typing import Any

from pydantic_ai import FunctionToolset, RunContext, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from backtrail.engine.flows.original import original_of
from backtrail.events import Action, Thought
from backtrail.integrations.wrapped_agent import Running
from backtrail.projections.run.state import RunState


def needs_prompts(run: RunState) -> bool:
    """Return False in a replay, unless the run failed in code that may be its instructions."""
    original = original_of(run)
    if not (original and original.is_offline):
        return True
    errors = (event.error for event in original.events if isinstance(event, Thought))
    return any(error and error.layer == "flow" for error in errors)


def without_servers(toolset: AbstractToolset[Any], run: Running) -> AbstractToolset[Any]:
    """In a replay, return the toolset with the tools on record in place of its MCP servers."""
    original, mcp = original_of(run.flow.run), sys.modules.get("pydantic_ai.mcp")
    if not (original and original.is_offline and mcp):
        return toolset
    servers: list[AbstractToolset[Any]] = []

    def local(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        if not isinstance(leaf, mcp.MCPToolset):
            return leaf
        servers.append(leaf)
        return FunctionToolset()

    rest = toolset.visit_and_replace(local)
    renamed = {options.get("name"): name for name, options in run.agent.options.items()}
    called = {renamed.get(e.tool, e.tool) for e in original.events if isinstance(e, Action)}
    return _Unconnected(rest, servers[0], called) if servers else toolset


@dataclass
class _Unconnected(WrapperToolset[Any]):
    """Offers each tool that was called, and that is not among the wrapped ones, as a server's."""

    server: Any
    called: set[str]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        missing = (ToolDefinition(name=name) for name in self.called - tools.keys())
        return tools | {each.name: self.server.tool_for_tool_def(each, ctx=ctx) for each in missing}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        owner = self.server if tool.toolset is self.server else self.wrapped
        return await owner.call_tool(name, tool_args, ctx, tool)  # the replay refuses a server's
