"""A tool's `undo` function, as a write tool of its own."""

import inspect
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass

from backtrail.events import Json
from backtrail.events.values import restored
from backtrail.tools.callbacks import call_like_tool
from backtrail.tools.context import ToolContext
from backtrail.tools.function import FunctionTool
from backtrail.tools.tool import Arguments, Tool, undo_name


@dataclass(frozen=True, kw_only=True, eq=False)
class UndoTool(Tool):
    """A write tool that runs another tool's `undo` function."""

    undoes: Tool

    def given(self, recorded: dict[str, Json]) -> dict[str, Json]:
        """Return those of the call's arguments and result that the undo function takes."""
        assert self.undoes.undo
        values = {"result": recorded["result"], **recorded["args"]}
        named = inspect.signature(self.undoes.undo).parameters
        if any(each.kind is each.VAR_KEYWORD for each in named.values()):
            return values
        if "args" in named and "args" not in values:
            return values
        return {name: value for name, value in values.items() if name in named}


def undo_tool(tool: Tool) -> Tool:
    """Make a tool of `tool.undo`, which may take `ctx`, the call's arguments and its `result`."""
    name = undo_name(tool.name)

    def parse(recorded: dict[str, Json]) -> Arguments:
        return {"result": _result(tool, recorded["result"])} | tool.parse(recorded["args"])

    def run(ctx: ToolContext, args: Arguments) -> Awaitable[object]:
        assert tool.undo
        return call_like_tool(tool.undo, ctx, args, pool=name)

    return UndoTool(
        undoes=tool,
        name=name,
        description="",
        parameters={},
        parse=parse,
        run=run,
        timeout=tool.timeout,
        secrets=tool.secrets,
        breaker=None,  # a refusal would only send the undo to a person, and back
    )


def _result(tool: Tool, stored: Json) -> object:
    """Return the stored result, as the tool's return type if the undo function asks for that."""
    if isinstance(tool, FunctionTool) and tool.undo_result_type:
        with suppress(ValueError):  # a person may have supplied a result of another type
            return restored(tool.undo_result_type, stored)
    return stored
