"""What a user may declare about an MCP server."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from backtrail.tools.tool import ToolOptions


class McpOptions(TypedDict, total=False):
    """The keywords that `mcp_stdio` and `mcp_http` share."""

    only: Sequence[str]
    """The tools to offer, by the server's names. The default is all of them."""
    prefix: str
    defaults: ToolOptions
    """Declared for every tool. Without an `effect` it is a write, whatever the server claims."""
    options: Mapping[str, ToolOptions]
    """Declared for single tools, by the server's names."""
    connect_timeout: float
