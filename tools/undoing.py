"""A tool's `undo` function, as a write tool of its own."""

from collections.abc import Awaitable

from backtrail.events import Json
from backtrail.tools.context import ToolContext
from backtrail.tools.function import call_like_tool
from backtrail.tools.tool import Arguments, Tool, undo_name


def undo_tool(tool: Tool) -> Tool:
    """The function may name `ctx`, any of the call's arguments, and its `result`."""
    name = undo_name(tool.name)

    def parse(recorded: dict[str, Json]) -> Arguments:
        return {"result": recorded["result"]} | tool.parse(recorded["args"])

    def run(ctx: ToolContext, args: Arguments) -> Awaitable[object]:
        assert tool.undo
        return call_like_tool(tool.undo, ctx, args, lane=name)

    return Tool(
        name=name,
        description="",
        parameters={},
        parse=parse,
        run=run,
        timeout=tool.timeout,
        secrets=tool.secrets,
    )
