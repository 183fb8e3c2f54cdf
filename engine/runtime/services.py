"""What all the runs of one engine share."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext

from backtrail.engine.resilience.alerts import Alerts
from backtrail.engine.resilience.breakers import Breakers
from backtrail.engine.resilience.kv_cache import KvCache
from backtrail.engine.resilience.load_shedding import LoadShedder
from backtrail.engine.resilience.rate_limits import RateLimiter
from backtrail.engine.resilience.result_cache import ResultCache
from backtrail.engine.runtime.backend import Backend
from backtrail.engine.runtime.definitions import Definitions
from backtrail.engine.runtime.recent_runs import Conversations, OpenRuns
from backtrail.engine.runtime.shielding import Shields
from backtrail.engine.runtime.trace_context import call_context, exports
from backtrail.engine.runtime.world import World
from backtrail.projections.run.state import RunState

logger = logging.getLogger("backtrail")


def telemetry_is_configured() -> bool:
    """Whether the environment asks for traces, metrics, alerts or JSON logs."""
    named = "BACKTRAIL_ALERT_WEBHOOK", "BACKTRAIL_LOG_FORMAT"
    return exports("TRACES") or exports("METRICS") or any(map(os.environ.get, named))


def _untraced(run: RunState, call_id: str = "", attempt: int = 0) -> AbstractContextManager[str]:
    return nullcontext("")


class Services:
    """The backend, and the caches and limits that are built on it."""

    def __init__(self, backend: Backend, owner: object = None) -> None:
        self.owner = owner
        """Handed to tools as `ctx.engine`. Nothing in the runtime looks inside it."""
        self.world: World | None = None
        """Set only in the services of an eval."""
        self.shields = Shields()
        self.log, self.signals, self.presence = backend.log, backend.signals, backend.presence
        self.clock = clock = backend.clock
        self.skip_to = backend.skip_to
        self.definitions = Definitions(self.log)
        self.conversations, self.open_runs = Conversations(self.log), OpenRuns(self.log)
        self.kv_cache = KvCache(backend.kv, self.signals, clock, self.spawn)
        self.breakers = Breakers(self.kv_cache, clock)
        self.lean_mode = LoadShedder(self.kv_cache, clock, self.spawn)
        self.result_cache = ResultCache(backend.kv, clock)
        self.rate_limiter = RateLimiter()
        self.alerts = Alerts()
        self.open_replies: set[Callable[[str], None]] = set()
        """For each reply that is streaming in, what repeats it to the followers of a run."""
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
