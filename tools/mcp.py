"""The tools of an MCP server, as Backtrail tools."""

import asyncio
import atexit
import os
import re
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import PurePath
from threading import Thread
from typing import Any, TypedDict, TypeVar, Unpack
from urllib.parse import urlsplit

from backtrail.errors import BacktrailError, InvalidInput
from backtrail.events import Json
from backtrail.events.values import as_text
from backtrail.tools.classify import classify
from backtrail.tools.commands import StrPath
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.tool import Arguments, Tool, ToolOptions

try:
    import mcp_types as types
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry

    from backtrail.tools.mcp_session import Connection, Transport, http_transport, stdio_transport
except ImportError as missing:
    raise ImportError("MCP tools need an extra: pip install 'backtrail[mcp]'") from missing

T = TypeVar("T")


class McpOptions(TypedDict, total=False):
    only: Sequence[str]
    """The tools to offer, by the server's names. The default is all of them."""
    prefix: str
    defaults: ToolOptions
    """Declared for every tool. Without an `effect` it is a write, whatever the server claims."""
    options: Mapping[str, ToolOptions]
    """Declared for single tools, by the server's names."""
    connect_timeout: float


class McpServer:
    """`async with` gives the tools and closes the server. `tools()` needs no event loop."""

    def __init__(self, label: str, transport: Callable[[], Transport], options: McpOptions) -> None:
        if unknown := options.keys() - McpOptions.__annotations__.keys():
            raise InvalidInput(
                f"MCP servers have no option {min(unknown)!r}. A tool's options go in defaults=."
            )
        self._connection = Connection(label, transport, options.get("connect_timeout", 30.0))
        self._options = options

    def tools(self) -> list[Tool]:
        """Connect and list the tools. The connection lasts until `close` or the process's exit."""
        return _in_background(self._open()).result()

    def close(self) -> None:
        _in_background(self._close()).result()

    async def __aenter__(self) -> list[Tool]:
        return await asyncio.wrap_future(_in_background(self._open()))

    async def __aexit__(self, *_: object) -> None:
        await asyncio.wrap_future(_in_background(self._close()))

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
        input_fault = _checker(remote.input_schema)
        output_fault = _checker(remote.output_schema or {})

        def parse(arguments: dict[str, Json]) -> Arguments:
            if fault := input_fault(arguments):
                raise ValueError(fault)
            return arguments

        async def run(ctx: ToolContext, arguments: Arguments) -> Json:
            progress = partial(asyncio.get_running_loop().call_soon_threadsafe, ctx.progress)
            call = self._connection.call(remote.name, arguments, progress)
            result = await asyncio.wrap_future(_in_background(call))
            if result.is_error:
                raise ToolError(_complaint(result))
            if fault := output_fault(result.structured_content):
                message = f"The result does not fit the tool's own schema: {fault}"
                raise ToolError(message, "bad_output", happened=True)
            structured = result.structured_content
            return _content(result) if structured is None else structured

        declared = self._options.get("defaults", ToolOptions())
        declared = declared | self._options.get("options", {}).get(remote.name, ToolOptions())
        return Tool(
            name=_provider_name(self._options.get("prefix", "") + remote.name),
            description=remote.description or remote.title or "",
            parameters=remote.input_schema,
            parse=parse,
            run=run,
            **declared,
        )


def mcp_stdio(
    argv: Sequence[StrPath],
    *,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    **options: Unpack[McpOptions],
) -> McpServer:
    """A server that is a program. It gets `env`, and basics such as PATH and HOME."""
    if isinstance(argv, str) or not argv:
        raise InvalidInput("An MCP server's command is a list, such as ['python', 'server.py'].")
    command = [os.fspath(part) for part in argv]
    transport = partial(stdio_transport, command, env, os.fspath(cwd) if cwd else None)
    return McpServer(PurePath(command[0]).name, transport, options)


def mcp_http(
    url: str, *, headers: Mapping[str, str] | None = None, **options: Unpack[McpOptions]
) -> McpServer:
    """A server that speaks Streamable HTTP."""
    host = urlsplit(url).netloc.rpartition("@")[2]  # the rest of a URL may hold a key
    return McpServer(host or url, partial(http_transport, url, headers), options)


def _in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _background_loop())


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="mcp", daemon=True).start()
    return loop


def _checker(schema: dict[str, Json]) -> Callable[[Json], str | None]:
    # With an empty registry, a `$ref` to a URL is never fetched.
    validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())

    def fault(value: Json) -> str | None:
        with suppress(Exception):  # where its schema is broken, the server must judge
            if error := best_match(validator.iter_errors(value)):
                return f"{error.json_path}: {error.message}"
        return None

    return fault


def _provider_name(name: str) -> str:
    """MCP allows dots and 128 characters in a name, and model providers do not."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if len(plain) <= 64 else f"{plain[:55]}_{sha256(name.encode()).hexdigest()[:8]}"


def _content(result: types.CallToolResult) -> Json:
    blocks = [
        block.text
        if isinstance(block, types.TextContent)
        else block.model_dump(mode="json", by_alias=True, exclude_none=True)
        for block in result.content
    ]
    return "\n".join(map(str, blocks)) if all(isinstance(b, str) for b in blocks) else blocks


def _complaint(result: types.CallToolResult) -> str:
    parts = [as_text(part) for part in (_content(result), result.structured_content) if part]
    return " ".join(dict.fromkeys(parts)) or "The tool reported an error, with no message."
