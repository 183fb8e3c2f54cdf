"""Appends one run's events, with one commit in flight at a time.

Invariants:
- One commit is in flight at a time, and it names its predecessor.
- `state` is the acknowledged state plus the buffer.
- After a conflict, results stay in the buffer. All else in it was a decision, and is dropped.
- Once the run's caller has left, no Intent is taken, so no write starts.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict, Log, Wake
from backtrail.errors import ServerError
from backtrail.events import Event, Intent, Journal, Position
from backtrail.projections.run.evolve import evolve, fold
from backtrail.projections.run.state import RunState


@dataclass(slots=True)
class _Batch:
    events: list[Event]
    data: list[bytes]
    is_result: bool
    wake: Wake | None
    stored: bool | None = None
    """None while it is in the buffer."""


class Writer:
    """Buffers events, commits them in order, and notices when another worker has the run."""

    def __init__(
        self,
        log: Log,
        state: RunState,
        position: Position,
        on_news: Callable[[], None],
        is_abandoned: Callable[[], bool],
    ) -> None:
        self.state = self._acknowledged = state
        self.position = position
        self.fenced = False
        self.orphans: list[Event] = []
        """Results that could not be recorded, because another worker has the run."""
        self.rebases = 0
        self._log, self._journal, self._claim = log, Journal(state.id), state.worker
        self._on_news, self._is_abandoned = on_news, is_abandoned
        self._buffer: list[_Batch] = []
        self._lock = asyncio.Lock()
        self._failure: Exception | None = None
        self._background: asyncio.Task[None] | None = None
        self._send_is_due = False

    @property
    def unacknowledged(self) -> int:
        return self.state.events - self._acknowledged.events

    @property
    def oldest_unacknowledged(self) -> float | None:
        return self._buffer[0].events[0].at if self._buffer else None

    @property
    def is_tentative(self) -> bool:
        """Whether `state` rests on a decision that a conflict may yet drop."""
        return not all(batch.is_result for batch in self._buffer)

    def add(self, events: Sequence[Event]) -> None:
        """Record results. They are sent as soon as the caller yields, and nobody waits for them."""
        if self.fenced:
            self.orphans += events
            return
        self._stage(events, is_result=True)
        self._send_soon()

    async def commit(self, events: Sequence[Event], wake: Wake | None = None) -> bool:
        """Record a decision and wait for the disk. False: it is not stored, so decide again."""
        if self.fenced or (self._is_abandoned() and any(isinstance(e, Intent) for e in events)):
            return False
        return await self._wait_until_stored(self._stage(events, is_result=False, wake=wake))

    async def flush(self) -> None:
        if self._buffer:
            await self._wait_until_stored(self._buffer[-1])

    async def catch_up(self) -> None:
        async with self._lock:
            if not (self.fenced or self._failure):
                await self._rebase()
        self._send_in_background()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def _stage(self, events: Sequence[Event], is_result: bool, wake: Wake | None = None) -> _Batch:
        batch, state = _Batch([], [], is_result, wake), self.state
        for event in events:
            event, data = encode(event)
            state = evolve(state, event)
            batch.events.append(event)
            batch.data.append(data)
        self.state = state
        self._buffer.append(batch)
        return batch

    async def _wait_until_stored(self, batch: _Batch) -> bool:
        async with self._lock:
            while batch.stored is None:
                await self._send()
        if self._buffer:
            self._send_soon()
        return batch.stored

    def _send_soon(self) -> None:
        if not self._send_is_due:
            self._send_is_due = True
            asyncio.get_running_loop().call_soon(self._send_in_background)

    def _send_in_background(self) -> None:
        self._send_is_due = False
        idle = not self._lock.locked() and (self._background is None or self._background.done())
        if self._buffer and idle and not self._failure:
            self._background = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        try:
            if not self._lock.locked():  # else whoever holds it sends the buffer
                await self.flush()
        except Exception:
            self._on_news()  # `check` raises it in the runner

    async def _send(self) -> None:
        self.check()
        batches, state = self._buffer[:], self.state
        data = [item for batch in batches for item in batch.data]
        try:
            try:
                end = await self._log.append(self._journal, self.position, data, batches[-1].wake)
            except Conflict:
                await self._rebase()
                return
        except BaseException as error:
            # The commit may yet land, so nothing may be sent after it.
            lost = ServerError(f"Writing to {self._journal} was interrupted. Run it again.")
            self._failure = error if isinstance(error, Exception) else lost
            raise
        self.position, self._acknowledged = end, state
        del self._buffer[: len(batches)]
        for batch in batches:
            batch.stored = True

    async def _rebase(self) -> None:
        missed, self.position = await self._log.read(self._journal, self.position)
        if not missed:
            return
        self.state = self._acknowledged = fold(self._acknowledged, missed)
        self.fenced = self.state.worker != self._claim
        self.rebases += 1
        buffered, self._buffer = self._buffer, []
        for batch in buffered:
            if batch.is_result and not self.fenced:
                self._buffer.append(batch)
                self.state = fold(self.state, batch.events)
            else:
                batch.stored = False
                self.orphans += batch.events if batch.is_result else ()
        self._on_news()

    def close(self) -> None:
        if self._background:
            self._background.cancel()
        self._on_news = lambda: None  # a cycle through the runner would leave the run to the GC
        self._failure = self._failure or ServerError(f"The writer of {self._journal} is closed.")
