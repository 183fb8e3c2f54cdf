"""The tools of MCP servers. The SDK is an extra, and is imported on first use."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import PurePath
from typing import TYPE_CHECKING, Unpack
from urllib.parse import urlsplit

from backtrail.errors import BacktrailError, InvalidInput
from backtrail.tools.mcp.options import McpOptions
from backtrail.tools.processes.run_command import StrPath

if TYPE_CHECKING:
    from backtrail.tools.mcp.server import McpServer


def mcp_stdio(
    argv: Sequence[StrPath],
    *,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    **options: Unpack[McpOptions],
) -> "McpServer":
    """Return an MCP server run as a program. It gets `env`, and basics such as PATH and HOME."""
    _check(options)
    from backtrail.tools.mcp.server import McpServer
    from backtrail.tools.mcp.session import stdio_transport

    if isinstance(argv, str) or not argv:
        raise InvalidInput("An MCP server's command is a list, such as ['python', 'server.py'].")
    command = [os.fspath(part) for part in argv]
    transport = partial(stdio_transport, command, env, os.fspath(cwd) if cwd else None)
    return McpServer(PurePath(command[0]).name, transport, options)


def mcp_http(
    url: str, *, headers: Mapping[str, str] | None = None, **options: Unpack[McpOptions]
) -> "McpServer":
    """Return the MCP server at `url`, which must speak Streamable HTTP."""
    _check(options)
    from backtrail.tools.mcp.server import McpServer
    from backtrail.tools.mcp.session import http_transport

    host = urlsplit(url).netloc.rpartition("@")[2]  # the rest of a URL may hold a key
    return McpServer(host or url, partial(http_transport, url, headers), options)


def _check(options: McpOptions) -> None:
    if not find_spec("mcp"):
        raise BacktrailError('MCP tools need the `mcp` extra: pip install ".[mcp]" in a checkout.')
    if unknown := options.keys() - McpOptions.__annotations__.keys():
        raise InvalidInput(
            f"MCP servers have no option {min(unknown)!r}. A tool's options go in defaults=."
        )
