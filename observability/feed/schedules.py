"""Starting an agent at the times of a cron expression.

The run's id follows from the tick, so the log itself turns away a second start.
"""

import asyncio
import inspect
import logging
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Any, Literal, TypeAlias, get_args
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from backtrail.engine.agents.agent import Agent
from backtrail.engine.engine import Engine
from backtrail.engine.log.protocol import digest
from backtrail.engine.runtime.reused_ids import IdTaken
from backtrail.engine.server.client import cancel_all
from backtrail.errors import BacktrailError, InvalidInput, RunNotFound
from backtrail.events.values import storable
from backtrail.observability.feed.failed_starts import checked_tenant, record_failed_start

logger = logging.getLogger("backtrail.feed")

Missed: TypeAlias = Literal["latest", "skip", "all"]

_ON_TIME = 60.0
"""A tick that is later than this many seconds was missed."""
_LOOK_EVERY = 5.0  # the clock may jump, or the machine sleep
_BATCH = 100


@dataclass(frozen=True, eq=False)
class Schedule:
    """Starts an agent at each tick of a cron expression, once however many processes serve it."""

    cron: str
    agent: Agent[Any, Any]
    _: KW_ONLY
    timezone: str = "UTC"
    input: object = None
    """Each run's input, or a function of the tick's `datetime`. The default is the tick as text."""
    tenant: str | None = None
    metadata: Mapping[str, object] | None = None
    missed: Missed = "latest"
    """Which of the ticks that passed while nothing served the schedule still get a run."""
    name: str = ""
    """Identifies the schedule among those of its agent and tenant, in place of its times."""

    def __post_init__(self) -> None:
        if not (isinstance(self.agent, Agent) and isinstance(self.cron, str)):
            raise InvalidInput(f"Expected Schedule(cron, agent), but got {self.agent!r:.80}.")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, TypeError, OSError):
            raise InvalidInput(
                f"{self.timezone!r:.80} is no time zone. Use a name such as 'Europe/Oslo'."
            ) from None
        try:
            next(CronSim(self.cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise InvalidInput(
                f"{self.cron!r:.80} is not a cron expression that ever ticks ({error}). It has a "
                "minute, hour, day, month and weekday, as in '0 9 * * MON-FRI'."
            ) from None
        if self.missed not in get_args(Missed):
            raise InvalidInput(f"`missed` is latest, skip or all, not {self.missed!r:.80}.")
        if inspect.iscoroutinefunction(self.input):
            raise InvalidInput("A schedule's input is a value or a sync function.")
        checked_tenant(self.tenant)
        storable([None if callable(self.input) else self.input, dict(self.metadata or {})])

    @property
    def needs(self) -> tuple[Agent[Any, Any], ...]:
        """The agents that a worker must have for this schedule."""
        return (self.agent,)

    def ticks(self, after: datetime) -> Iterator[datetime]:
        """Yield the ticks that follow a moment, in the schedule's time zone."""
        last = after.timestamp()
        for tick in CronSim(self.cron, after.astimezone(ZoneInfo(self.timezone))):
            if tick.timestamp() > last:  # in an hour that comes twice, the first may be past
                last = tick.timestamp()
                yield tick

    def run_id(self, tick: datetime) -> str:
        """Return the id of a tick's run."""
        return f"{self.agent.name}-{self._key[:12]}-{tick.astimezone(UTC):%Y%m%dT%H%M%SZ}"

    async def catch_up(self, engine: Engine) -> list[str]:
        """Submit the runs of the ticks that are due, and return their ids.

        The very first call only notes the time: a new schedule has missed nothing.
        """
        store, now = engine.backend.cursors, engine.services.clock()
        started: list[str] = []
        while True:
            revision, record = await store.get(self._key)
            due = self._due(record["last"], now) if record else []
            if record and not due:
                return started
            for tick in due:
                started.append(await self._start(engine, tick))
            await store.put(self._key, {"last": due[-1].timestamp() if due else now}, revision)

    @asynccontextmanager
    async def running(self, engine: Engine) -> AsyncIterator[None]:
        """Submit each tick's run in the background. A `Worker` drives them."""
        await self.catch_up(engine)
        task = asyncio.create_task(self._keep_time(engine))
        try:
            yield
        finally:
            await cancel_all([task])

    @property
    def _key(self) -> str:
        times = self.name or (self.cron.upper().split(), self.timezone)
        return digest(repr(("schedule", self.agent.name, self.tenant, times)))

    def _due(self, last: float, now: float) -> list[datetime]:
        if self.missed == "all":
            return list(islice(self._between(last, now), _BATCH))
        if on_time := list(self._between(max(last, now - _ON_TIME), now)):
            return on_time
        if self.missed == "skip":
            return []
        # Backwards only to get near: an outage may have passed millions of ticks.
        earlier = CronSim(self.cron, datetime.fromtimestamp(now, ZoneInfo(self.timezone)), True)
        near = next((tick.timestamp() - 1 for tick in earlier if tick.timestamp() <= now), last)
        return list(deque(self._between(max(last, near), now), maxlen=1))

    def _between(self, after: float, until: float) -> Iterator[datetime]:
        ticks = self.ticks(datetime.fromtimestamp(after, UTC))
        return takewhile(lambda tick: tick.timestamp() <= until, ticks)

    async def _start(self, engine: Engine, tick: datetime) -> str:
        run_id = self.run_id(tick)
        source = {"name": self.name, "cron": self.cron, "tick": tick.isoformat()}
        metadata = {**(self.metadata or {}), "schedule": source}
        try:
            task = self._input(tick)
            # Another process was first, or the run has been forgotten since.
            with suppress(IdTaken, RunNotFound):
                await engine.submit(
                    self.agent, task, id=run_id, tenant=self.tenant, metadata=metadata
                )
        except InvalidInput as error:
            await record_failed_start(
                engine,
                self.agent,
                run_id,
                error,
                what=f"A tick of {self.cron!r}",
                error_type="BadTick",
                input=source["tick"],
                metadata=storable(metadata),
                tenant=self.tenant,
            )
        return run_id

    def _input(self, tick: datetime) -> object:
        if not callable(self.input):
            return tick.isoformat() if self.input is None else self.input
        try:
            return self.input(tick)
        except Exception as error:  # the user's function may raise anything
            raise InvalidInput(f"Its input function raised {error!r}.") from error

    async def _keep_time(self, engine: Engine) -> None:
        clock, done = engine.services.clock, 0.0
        while True:
            coming = next(self.ticks(datetime.fromtimestamp(done, UTC)), None) if done else None
            if coming and (left := coming.timestamp() - clock()) > 0:
                await asyncio.sleep(min(left, _LOOK_EVERY))
                continue
            try:
                now = clock()
                await self.catch_up(engine)
                done = now
            except Exception as error:
                is_bug = not isinstance(error, BacktrailError)
                logger.error("The schedule %r tries again. %s", self.cron, error, exc_info=is_bug)
                await asyncio.sleep(_LOOK_EVERY)


@asynccontextmanager
async def running_schedules(engine: Engine, parts: Sequence[object]) -> AsyncIterator[None]:
    """Serve those of an app's parts that are schedules."""
    schedules = [part for part in parts if isinstance(part, Schedule)]
    counts = Counter(each._key for each in schedules)
    if twice := next((each for each in schedules if counts[each._key] > 1), None):
        raise InvalidInput(
            f"Two schedules start the agent {twice.agent.name!r} as {twice.name or twice.cron!r}. "
            "Give each a `name` of its own."
        )
    async with AsyncExitStack() as stack:
        for each in schedules:
            await stack.enter_async_context(each.running(engine))
        yield
