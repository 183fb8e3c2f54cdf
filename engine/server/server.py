"""Choosing the server, and connecting to it."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nats
from nats.aio.client import Client

from backtrail.engine.server.home import prepare_home

logger = logging.getLogger("backtrail.server")


@dataclass
class Server:
    home: Path
    embedded: bool
    replicas: int | None
    options: dict[str, Any]

    async def connect(self) -> Client:
        return await nats.connect(**self.options)


@asynccontextmanager
async def open_server(
    home: str | Path | None = None, url: str | None = None
) -> AsyncIterator[Server]:
    if home is None:
        url = url or os.environ.get("BACKTRAIL_NATS_URL")
    folder = prepare_home(home or os.environ.get("BACKTRAIL_HOME") or ".backtrail")
    replicas = int(os.environ.get("BACKTRAIL_REPLICAS") or 0) or None
    options = {"max_reconnect_attempts": -1, "reconnect_time_wait": 0.1, "ping_interval": 5}

    async def note(error: Exception) -> None:
        logger.info("NATS: %r", error)
        if not url:
            await embedded.revive()

    if url:
        access = {"servers": url.split(","), "error_cb": note}
        yield Server(folder, False, replicas, options | access)
        return
    from backtrail.engine.server.embedded import open_embedded

    async with open_embedded(folder) as embedded:
        access = {"servers": [embedded.url], "token": embedded.token, "error_cb": note}
        yield Server(folder, True, replicas, options | access)
