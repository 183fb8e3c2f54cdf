"""Takes spans, and moves each trace to the log once it looks whole.

A span leaves the buffer only after the log has it. Storing it again adds nothing, so a kill
at any point loses nothing and doubles nothing.
"""

import asyncio
import logging
from contextlib import suppress
from typing import NoReturn

from backtrail.engine.engine import Engine
from backtrail.engine.importers.span_buffer import SUFFIX, Due, SpanBuffer
from backtrail.engine.importers.spans import Span
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict, Tail, WasForgotten
from backtrail.events import Journal, RunStarted
from backtrail.observability.otlp_intake.merging import news
from backtrail.observability.otlp_intake.wire import read_export

logger = logging.getLogger("backtrail.otlp")

QUIET_SECONDS = 1.0
"""A trace whose root has come is stored after this long without another span."""
PATIENCE_SECONDS = 300.0
"""A trace without its root, as after a crash, is stored after this long."""
_AT_ONCE = 64
_POLL_SECONDS, _FINISH_SECONDS = 0.25, 5.0


class Intake:
    """Buffers received spans on disk, and stores their traces as runs."""

    def __init__(self, engine: Engine) -> None:
        self._log, self._clock = engine.log, engine.services.clock
        self._buffer = SpanBuffer(engine.home)

    async def receive(self, body: bytes, media_type: str) -> bytes:
        """Buffer a request's spans, and return the reply to the exporter once they are on disk."""
        export = await asyncio.to_thread(read_export, body, media_type)
        now = self._clock()
        await asyncio.to_thread(self._buffer.add, export.arrivals, now, now + QUIET_SECONDS)
        return export.reply(media_type)

    async def run(self) -> NoReturn:
        while True:
            try:
                await self.store_due()
            except Exception as error:
                logger.warning("Received spans are kept, but are not in the log yet: %s", error)
                await asyncio.sleep(10)
            await asyncio.sleep(_POLL_SECONDS)

    async def finish(self) -> None:
        """Store the traces that are whole, if the log is there. The rest stay on disk."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.store_due(QUIET_SECONDS), _FINISH_SECONDS)

    async def store_due(self, ahead: float = 0) -> None:
        """Store the traces that are due now, or will be within `ahead` seconds."""
        now = self._clock() + ahead
        while batch := await asyncio.to_thread(self._buffer.due, now, _AT_ONCE):
            stored: list[Span] = []
            postponed: list[tuple[Due, float]] = []
            work = (self._store(due, now) for due in batch)
            results = await asyncio.gather(*work, return_exceptions=True)
            for due, result in zip(batch, results, strict=True):
                if isinstance(result, BaseException):
                    logger.warning("The trace %r is kept for another try: %s", due.trace, result)
                    postponed.append((due, now + PATIENCE_SECONDS))
                elif result is None:
                    postponed.append((due, due.last_received + PATIENCE_SECONDS))
                else:
                    stored += result
            await asyncio.to_thread(self._buffer.update, stored, postponed)

    async def _store(self, due: Due, now: float) -> list[Span] | None:
        """Store a trace. Return the spans to drop from the buffer, or None to wait for more."""
        is_overdue = now >= due.last_received + PATIENCE_SECONDS
        while True:
            try:
                journal, (stored, end) = await self._run_of(due.trace)
            except WasForgotten:
                return [
                    span for span, _ in await asyncio.to_thread(self._buffer.arrivals, due.trace)
                ]
            if not (stored or due.has_entry or is_overdue):
                return None
            arrivals = await asyncio.to_thread(self._buffer.arrivals, due.trace)
            events = await asyncio.to_thread(news, stored, arrivals) if arrivals else []
            if not (events or stored or is_overdue):
                return None
            with suppress(Conflict):
                if events:
                    await self._log.append(journal, end, [encode(event)[1] for event in events])
                return [span for span, _ in arrivals]

    async def _run_of(self, trace: str) -> tuple[Journal, Tail]:
        """Find the trace's journal. A run that the engine drives is skipped, even with that id."""
        journal = Journal(trace)
        while (tail := await self._log.read(journal)).events:
            if isinstance(start := tail.events[0], RunStarted) and start.imported:
                break
            journal = Journal(journal.name + SUFFIX)
        return journal, tail
