"""A handle on an MCP server, which lists its tools and closes it."""

import asyncio
import atexit
from collections.abc import Callable

import mcp_types as types

from backtrail.errors import BacktrailError, InvalidInput
from backtrail.tools.classify import classify
from backtrail.tools.mcp.adapter import adapt
from backtrail.tools.mcp.options import McpOptions
from backtrail.tools.mcp.session import Connection, Transport, in_background
from backtrail.tools.tool import Tool, ToolOptions


class McpServer:
    """An MCP server. Get its tools with `async with`, which also closes it, or with `tools()`."""

    def __init__(self, label: str, transport: Callable[[], Transport], options: McpOptions) -> None:
        self._connection = Connection(label, transport, options.get("connect_timeout", 30.0))
        self._options = options

    def tools(self) -> list[Tool]:
        """Connect and list the tools. The connection lasts until `close` or the process's exit."""
        return in_background(self._open()).result()

    def close(self) -> None:
        """Close the connection, and stop the server if it is a program."""
        in_background(self._close()).result()

    async def __aenter__(self) -> list[Tool]:
        return await asyncio.wrap_future(in_background(self._open()))

    async def __aexit__(self, *_: object) -> None:
        await asyncio.wrap_future(in_background(self._close()))

    async def _open(self) -> list[Tool]:
        atexit.register(self.close)
        try:
            return [self._adapt(tool) for tool in self._chosen(await self._listed())]
        except BaseException:
            await self._close()
            raise

    async def _close(self) -> None:
        atexit.unregister(self.close)
        await self._connection.close()

    async def _listed(self) -> dict[str, types.Tool]:
        try:
            return {tool.name: tool for tool in await self._connection.list_tools()}
        except Exception as error:
            raise BacktrailError(
                f"No tools came from {self._connection.label}. {classify(error).message}"
            ) from error

    def _chosen(self, listed: dict[str, types.Tool]) -> list[types.Tool]:
        names = self._options.get("only", list(listed))
        if unknown := {*names, *self._options.get("options", ())} - listed.keys():
            raise InvalidInput(
                f"The MCP server {self._connection.label} has no tool {min(unknown)!r}. "
                f"It has: {', '.join(listed)}."
            )
        return [listed[name] for name in names]

    def _adapt(self, remote: types.Tool) -> Tool:
        declared = self._options.get("defaults", ToolOptions())
        declared = declared | self._options.get("options", {}).get(remote.name, ToolOptions())
        return adapt(remote, self._connection, self._options.get("prefix", ""), declared)
