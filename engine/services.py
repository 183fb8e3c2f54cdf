"""What all the runs of one engine share."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from backtrail.engine.backend import Backend
from backtrail.engine.definitions import Definitions
from backtrail.engine.guards.alerts import Alerts
from backtrail.engine.guards.breakers import Breakers
from backtrail.engine.guards.lean import Lean
from backtrail.engine.guards.mirror import Mirror
from backtrail.engine.guards.shelf import Shelf
from backtrail.engine.guards.throttles import Throttles
from backtrail.engine.loading import Conversations
from backtrail.engine.tracing import call_context, exports
from backtrail.projections.state import RunState

if TYPE_CHECKING:
    from backtrail.engine.engine import Engine

logger = logging.getLogger("backtrail")


def telemetry_is_configured() -> bool:
    named = "BACKTRAIL_ALERT_WEBHOOK", "BACKTRAIL_LOG_FORMAT"
    return exports("TRACES") or exports("METRICS") or any(map(os.environ.get, named))


def _untraced(run: RunState, call_id: str = "", attempt: int = 0) -> AbstractContextManager[str]:
    return nullcontext("")


class Services:
    def __init__(self, engine: "Engine", backend: Backend) -> None:
        self.engine = engine
        self.log, self.signals, self.presence = backend.log, backend.signals, backend.presence
        self.clock = clock = backend.clock
        self.definitions = Definitions(self.log)
        self.conversations = Conversations(self.log)
        self.mirror = Mirror(backend.board, self.signals, clock, self.spawn)
        self.breakers = Breakers(self.mirror, clock)
        self.lean_mode = Lean(self.mirror, clock, self.spawn)
        self.shelf = Shelf(backend.board, clock)
        self.throttles = Throttles()
        self.alerts = Alerts()
        self.traced = call_context if telemetry_is_configured() else _untraced
        self._background: dict[asyncio.Task[object], None] = {}

    def spawn(self, work: Coroutine[None, None, object]) -> None:
        """Start work that no run waits for. It ends with the engine."""
        task = asyncio.create_task(work)
        self._background[task] = None
        task.add_done_callback(self._finished)

    async def close(self) -> None:
        if self._background:
            _, unfinished = await asyncio.wait(self._background, timeout=0.1)
            for task in list(self._background):
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)

    def _finished(self, task: asyncio.Task[object]) -> None:
        del self._background[task]
        if not task.cancelled() and (error := task.exception()):
            logger.warning("Background work failed: %s", error)
