"""The outside world of an engine: NATS, or stand-ins for it."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from backtrail.engine.coordination.memory import MemoryKeyValue, MemoryPresence, MemorySignals
from backtrail.engine.coordination.protocol import KeyValue, Presence, Signals
from backtrail.engine.log.memory import MemoryLog
from backtrail.engine.log.protocol import Log

if TYPE_CHECKING:
    from backtrail.engine.server import Server


@dataclass(frozen=True)
class Backend:
    """An engine's log, signals, stores and clock. By default all are in memory."""

    log: Log = field(default_factory=MemoryLog)
    signals: Signals = field(default_factory=MemorySignals)
    presence: Presence = field(default_factory=MemoryPresence)
    kv: KeyValue = field(default_factory=MemoryKeyValue)
    clock: Callable[[], float] = time.time
    server: "Server | None" = None
    cursors: KeyValue = field(default_factory=MemoryKeyValue)
    """How far each named reader of the log has come. Unlike `kv`, these never expire."""
    skip_to: Callable[[float], None] | None = None
    """Moves a test's clock to the end of a backoff, which would otherwise be waited for."""


@asynccontextmanager
async def open_nats(
    home: str | Path | None, url: str | None, create: bool = True, namespace: str | None = None
) -> AsyncIterator[Backend]:
    """Open a backend on the embedded server of a home, or on the server at `url`."""
    from backtrail.engine.nats.archived_log import ArchivedLog
    from backtrail.engine.nats.kv import NatsKeyValue
    from backtrail.engine.nats.presence import NatsPresence
    from backtrail.engine.nats.signals import NatsSignals
    from backtrail.engine.server import open_server

    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(
            open_server(home, url, create=create, namespace=namespace)
        )
        client = await server.connect()
        stack.push_async_callback(client.close)
        log = await ArchivedLog.on(server, client)
        stack.push_async_callback(log.audit.share_marks)
        names = log.names
        kv = await NatsKeyValue.open(log.requester, log.replicas, names.board_bucket, days_kept=30)
        cursors = await NatsKeyValue.open(log.requester, log.replicas, names.cursors_bucket)
        signals, presence = NatsSignals(client, names), NatsPresence(client, names, server.connect)
        stack.push_async_callback(signals.close)
        stack.push_async_callback(presence.close)
        yield Backend(log, signals, presence, kv, server=server, cursors=cursors)
