"""Keeps an agent's MCP servers connected while a run of this process uses them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any

_connections: dict[int, "_Connection"] = {}


@asynccontextmanager
async def connected(server: Any) -> AsyncIterator[None]:
    """Connect a server, unless the user's own code has. Runs that overlap share the connection."""
    while (connection := _connections.get(id(server))) and connection.is_unused.is_set():
        await asyncio.wait([connection.task])  # it is being closed
    if connection is None and getattr(server, "session", True) is not None:
        yield
        return
    connection = connection or _Connection(server)
    connection.users += 1
    try:
        await asyncio.shield(connection.opened)
        yield
    finally:
        connection.users -= 1
        if not connection.users:
            connection.is_unused.set()
            await asyncio.wait([connection.task])


class _Connection:
    """An MCP client must be closed by the task that opened it, so it has a task of its own."""

    def __init__(self, server: Any) -> None:
        self.users, self.is_unused = 0, asyncio.Event()
        self.opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._hold(server), context=Context())
        _connections[id(server)] = self

    async def _hold(self, server: Any) -> None:
        try:
            await server.connect()
            self.opened.set_result(None)
            await self.is_unused.wait()
        except Exception as error:
            self.opened.set_exception(error)
        finally:
            self.opened.cancel()
            try:
                await server.cleanup()
            finally:
                del _connections[id(server)]
