"""The metrics of a whole log. Only the process that holds the cursor has any to show."""

import asyncio

from backtrail.engine.engine import Engine
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.runtime.cursors import Cursor, Entry, stored_position
from backtrail.observability.telemetry.changes import Changes
from backtrail.observability.telemetry.metrics import catalog
from backtrail.observability.telemetry.metrics.catalog import Readings, Series
from backtrail.observability.telemetry.metrics.counting import Totals

_PROJECTIONS = "traces", "alerts", "feed"


class Meter:
    """Follows the log, and keeps the current readings of its metrics."""

    def __init__(self, engine: Engine, cursor: Cursor) -> None:
        self._engine, self._cursor, self._changes = engine, cursor, Changes(engine.log)
        self._readings: Readings = {}

    @property
    def readings(self) -> Readings:
        """The readings of the last complete pass, so that catching up never looks like a surge."""
        return self._readings if self._cursor.held else {}

    async def handle(self, batch: list[Entry]) -> None:
        totals = Totals(self._cursor.memo)
        async for _, commit in self._changes.of(batch):
            totals.count(commit)
        if not batch:
            self._readings = totals.readings() | {
                catalog.BREAKER: await self._breakers(totals),
                catalog.QUEUE: await self._queues(),
                catalog.LAG: await self._lags(),
            }

    async def _breakers(self, totals: Totals) -> Series:
        names = totals.names("tool") + totals.names("model")
        states = await asyncio.gather(*map(self._engine.services.breakers.open_until, names))
        return {(name,): [until is not None] for name, until in zip(names, states, strict=True)}

    async def _queues(self) -> Series:
        depths: Series = {}
        if isinstance(log := self._engine.log, JetStreamLog):
            for name, queue in ("ready", log.names.ready), ("timers", log.names.timers):
                info = await log.requester.api(f"STREAM.INFO.{queue.stream}")
                depths[name,] = [info["state"]["messages"]]
        return depths

    async def _lags(self) -> Series:
        backend, names = self._engine.backend, (self._cursor.name, *_PROJECTIONS)
        positions = {name: await stored_position(backend, name) for name in names}
        end = sum(await backend.log.ends())
        return {(name,): [end - sum(done)] for name, done in positions.items() if done}
