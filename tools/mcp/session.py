"""A connection to one MCP server, opened when needed and replaced when it breaks.

All of this runs on one background loop, so the tools work from any thread or loop.
"""

import asyncio
import math
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from threading import Thread
from typing import Any, TypeAlias, TypeVar

import anyio
import httpx2
import mcp_types as types
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import Client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from backtrail.errors import BacktrailError
from backtrail.events import Json, Kind
from backtrail.per_process import per_process
from backtrail.tools.classify import classify
from backtrail.tools.classify.known_errors import MCP_CODES
from backtrail.tools.errors import ToolError
from backtrail.tools.execution.threads import require_threads

T = TypeVar("T")
Transport: TypeAlias = AbstractAsyncContextManager[Any]

_MAX_PAGES = 1_000
_KINDS: dict[int, Kind] = {
    types.INVALID_PARAMS: "invalid_input",
    types.METHOD_NOT_FOUND: "not_found",
    **MCP_CODES,
}
_STATUSES_TO_KEEP = frozenset({401, 403, 429, 502, 503, 504})


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run a coroutine on the event loop that all MCP connections share."""
    try:
        return asyncio.run_coroutine_threadsafe(work, _background_loop())
    except BacktrailError:
        work.close()
        raise


@per_process
def _background_loop() -> asyncio.AbstractEventLoop:
    require_threads(real=True)
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="mcp", daemon=True).start()
    return loop


def stdio_transport(argv: list[str], env: Mapping[str, str] | None, cwd: str | None) -> Transport:
    """Return a transport that starts the server's program and talks to it through pipes."""
    server = StdioServerParameters(command=argv[0], args=argv[1:], env=dict(env or {}), cwd=cwd)
    # The SDK's default is sys.stderr as it was at import, which may have no descriptor.
    return stdio_client(server, errlog=sys.__stderr__ or sys.stderr)


@asynccontextmanager
async def http_transport(url: str, headers: Mapping[str, str] | None) -> AsyncIterator[Any]:
    """Open a Streamable HTTP transport to the server."""
    hooks = {"response": [_keep_status]}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=None, event_hooks=hooks) as http,
        streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams


async def _keep_status(response: httpx2.Response) -> None:
    """Raise a failed reply as a RequestError's cause, since the SDK would drop its status."""
    if response.request.method == "POST" and response.status_code in _STATUSES_TO_KEEP:
        await response.aread()
        try:
            response.raise_for_status()
        except httpx2.HTTPStatusError as error:
            raise httpx2.RequestError(str(error)) from error


class _Session:
    """Holds one client in a task of its own, since the SDK fails the task that opened it."""

    def __init__(self, transport: Callable[[], Transport], timeout: float) -> None:
        self.client: Client | None = None
        self.error: BaseException | None = None
        self.incoming: object = None
        self.settled = asyncio.Event()
        self.ended = asyncio.Event()
        self.task = asyncio.create_task(self._hold(transport, timeout))

    @property
    def is_usable(self) -> bool:
        """False once the server has gone, so the next write is not needlessly left in doubt."""
        stream = self.incoming
        hung_up = (
            isinstance(stream, MemoryObjectReceiveStream)
            and not stream.statistics().open_send_streams
        )
        return not (hung_up or self.ended.is_set())

    async def _hold(self, transport: Callable[[], Transport], timeout: float) -> None:
        try:
            with anyio.fail_after(timeout) as handshake:
                watched = self._watched(transport())
                async with Client(watched, cache=None, validate_tool_results=False) as client:
                    handshake.deadline = math.inf
                    self.client = client
                    self.settled.set()
                    await self.ended.wait()
        except Exception as error:
            self.error = error
        finally:
            self.ended.set()
            self.settled.set()

    @asynccontextmanager
    async def _watched(self, transport: Transport) -> AsyncIterator[Any]:
        async with transport as streams:
            self.incoming = streams[0]
            yield streams


class Connection:
    """Lists and calls one server's tools, and opens a new session when the last has broken."""

    def __init__(self, label: str, transport: Callable[[], Transport], timeout: float) -> None:
        self.label = label
        self.transport = transport
        self.timeout = timeout
        self.sessions = per_process(list[_Session])  # the last is current; others are shutting down

    async def list_tools(self) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor = None
        async with self._client() as client, asyncio.timeout(self.timeout):
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if (cursor := page.next_cursor) is None:  # an empty one is still a cursor
                    return tools
        raise ToolError(f"Its list of tools has over {_MAX_PAGES} pages.", "bad_output")

    async def call(
        self, name: str, arguments: Json, on_progress: Callable[[str, float | None], object]
    ) -> types.CallToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            on_progress(message or "", progress / total if total else None)

        async with self._client() as client:
            return await client.call_tool(name, arguments, progress_callback=report)

    async def close(self) -> None:
        sessions = self.sessions()[:]
        self.sessions().clear()
        for session in sessions:
            session.ended.set()
        await asyncio.gather(*(session.task for session in sessions))

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        session = self._session()
        await session.settled.wait()
        if session.client is None:
            raise self._unreachable(session.error)
        try:
            yield session.client
        except MCPError as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError) and (
                error.__cause__ is None  # one failed HTTP request leaves the others unharmed
            ):
                session.ended.set()
            failure = self._translated(error)
        else:
            return
        raise failure

    def _session(self) -> _Session:
        sessions = self.sessions()
        if not (sessions and sessions[-1].is_usable):
            sessions[:] = [session for session in sessions if not session.task.done()]
            for session in sessions:
                session.ended.set()
            sessions.append(_Session(self.transport, self.timeout))
        return sessions[-1]

    def _unreachable(self, error: BaseException | None) -> ToolError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = classify(_http_error(error) or error or ConnectionError())
        return ToolError(
            f"The MCP server {self.label} could not be reached: {cause.message}",
            "unavailable" if cause.kind == "unknown" else cause.kind,
            status=cause.status,
            retry_after=cause.retry_after,
            happened=False,
        )

    def _translated(self, error: MCPError) -> BaseException:
        if cause := _http_error(error):
            return cause
        if isinstance(error, SessionNotFoundError):
            return ToolError(f"{self.label} has lost the session.", "unavailable", happened=False)
        if isinstance(error, ConnectionClosedError):
            return ToolError(f"{self.label} closed the connection before it replied.", "network")
        return ToolError(error.message, _KINDS.get(error.code, "unknown"))


def _http_error(error: BaseException | None) -> BaseException | None:
    cause = error.__cause__ if isinstance(error, ConnectionClosedError) else None
    if cause and isinstance(cause.__cause__, httpx2.HTTPStatusError):
        return cause.__cause__
    return cause
