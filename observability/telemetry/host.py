"""What the parts of telemetry share within one process."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from backtrail.engine.engine import Engine
from backtrail.engine.runtime.cursors import Cursor, Handler
from backtrail.observability.telemetry.settings import Settings


@dataclass
class Host:
    """Holds the engine, the settings and the background jobs of one process's telemetry."""

    engine: Engine
    settings: Settings
    resident: bool
    """Whether the process is long-lived: a worker, the console or `observe`, but not a script."""
    stack: AsyncExitStack
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    jobs: list[Callable[[], Coroutine[Any, Any, None]]] = field(default_factory=list)
    """Each returns soon after `closing` is set."""
    metrics_url: str | None = None

    async def cursor(self, name: str, start: Literal["now", "beginning"]) -> Cursor:
        return await self.stack.enter_async_context(Cursor(self.engine.backend, name, start))

    def follow(self, cursor: Cursor, handle: Handler, every: float = 1.0) -> None:
        self.jobs.append(partial(cursor.follow, handle, every, self.closing))
