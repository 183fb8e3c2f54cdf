"""Follows a cursor in the background of an `async with` block."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from backtrail.engine.runtime.cursors import Cursor, Handler
from backtrail.engine.server.client import cancel_all

logger = logging.getLogger("backtrail.feed")

LAST_PASS_SECONDS = 3.0


@asynccontextmanager
async def keeping_up(cursor: Cursor, handle: Handler) -> AsyncIterator[None]:
    """Hand new commits to `handle`. A last pass on exit delivers a short script's events too."""
    async with cursor:
        closing = asyncio.Event()
        task = asyncio.create_task(cursor.follow(handle, until=closing))
        try:
            yield
            closing.set()
            await asyncio.wait([task], timeout=LAST_PASS_SECONDS)
            if not task.done():
                logger.warning(
                    "The reader %r is behind. It goes on at its next start.", cursor.name
                )
        finally:
            await cancel_all([task])
