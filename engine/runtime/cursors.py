"""Named readers of the whole log, which go on from where they stopped.

A cursor hands over every commit at least once, in order within a journal. One process at a time
holds each name; the others stand by, and take over when it ends or stops answering.
"""

import asyncio
import logging
import operator
import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from itertools import count
from secrets import token_hex
from typing import Literal, NamedTuple, Self, TypeAlias

from pydantic_core import from_json, to_json

from backtrail.engine.log.protocol import PARTITIONS, digest
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import ServerError
from backtrail.events import Commit, Json
from backtrail.events.commit import decode_commit

logger = logging.getLogger("backtrail")

_BATCH = 500
_WAIT_FOR_HOLDER = 1.5
_BUSY_PAUSE, _IDLE_PAUSE, _LONGEST_RETRY = 0.02, 0.5, 15.0

_TOKEN, _numbers = token_hex(8), count()
_open_claims: set[str] = set()


class Entry(NamedTuple):
    """One commit, and its place in the log."""

    partition: int
    seq: int
    data: bytes
    """The commit, as one line of JSON."""

    def commit(self) -> Commit:
        return decode_commit(self.data)


Handler: TypeAlias = Callable[[list[Entry]], Awaitable[object]]


class Cursor:
    """A named reader, for `async with`. `start` matters only when the name is first opened."""

    def __init__(
        self, backend: Backend, name: str, start: Literal["now", "beginning"] = "beginning"
    ) -> None:
        self.name, self._start = name, start
        self.held = False
        self.memo: dict[str, Json] = {}
        """A handler's own notes. They are stored with the position, so they change exactly once."""
        self._backend, self._store, self._key = backend, backend.cursors, digest(name)
        self._process = f"{_TOKEN}{os.getpid()}"
        self._claim = f"{self._process}.{next(_numbers)}"
        self._identity, self._revision, self._stored = "", 0, b""
        self._position = [0] * PARTITIONS

    async def __aenter__(self) -> Self:
        self._identity = await self._backend.log.identity()
        if not (await self._store.get(self._key))[0]:
            if self._start == "now":
                self._position = await self._backend.log.ends()
            await self._store.put(self._key, self._record(""), 0)
        _open_claims.add(self._claim)
        return self

    async def __aexit__(self, *_: object) -> None:
        _open_claims.discard(self._claim)
        # Only a courtesy: it spares the next holder the wait for an answer.
        with suppress(TimeoutError, ServerError):
            async with asyncio.timeout(1):
                revision, record = await self._store.get(self._key)
                if record and record["holder"] == self._claim:
                    await self._store.put(self._key, record | {"holder": ""}, revision)
        self.held = False

    async def follow(
        self, handle: Handler, every: float | None = None, until: asyncio.Event | None = None
    ) -> None:
        """Work until cancelled, or until the event is set and a last pass is made.

        A batch whose handler raises is handed over again. With `every`, the log is looked at
        only that often, and each complete pass ends with an empty batch.
        """
        pause, failures, until = _BUSY_PAUSE, 0, until or asyncio.Event()
        while True:
            is_last = until.is_set()
            try:
                handled = await (self._catch_up_last if is_last else self.catch_up)(handle)
                if every and handled is not None:
                    await handle([])
                    await self.save()
            except Exception as error:
                failures, is_last = failures + 1, until.is_set()
                if is_last or failures.bit_count() == 1:  # ever more rarely
                    logger.warning("The reader %r is held up: %s", self.name, error)
                pause = min(max(2 * pause, _IDLE_PAUSE), _LONGEST_RETRY)
            else:
                failures = 0
                pause = every or (_BUSY_PAUSE if handled else min(1.5 * pause, _IDLE_PAUSE))
            if is_last:
                return
            await rest(pause, until)

    async def catch_up(self, handle: Handler) -> int | None:
        """Handle all that the log holds now. How many commits; None if another holds the name."""
        if not await self.take():
            return None
        handled, batch, ends = 0, [], await self._backend.log.ends()
        for partition, end in enumerate(ends):
            async with aclosing(self._entries(partition, end)) as entries:
                async for entry in entries:
                    batch.append(entry)
                    if len(batch) == _BATCH:
                        await handle(batch)
                        self._position[: partition + 1] = *ends[:partition], entry.seq
                        if not await self.save():
                            return None
                        handled, batch = handled + len(batch), []
        if batch:
            await handle(batch)
        self._position = ends
        return handled + len(batch) if await self.save() else None

    async def take(self) -> bool:
        """Hold the name unless a live process does, and load its position and memo."""
        holder = await self._load()
        self.held = holder == self._claim
        if not (self.held or (holder and await self._backend.presence.holds(holder))):
            await self._backend.presence.announce(self._process, _open_claims.__contains__)
            self.held = True
            await self.save()
        return self.held

    async def save(self) -> bool:
        """Store the memo now. False if the name has passed to another process, or was reset."""
        if self.held and (stored := to_json(self._record(self._claim))) != self._stored:
            revision = await self._store.put(self._key, from_json(stored), self._revision)
            self.held = revision is not None
            self._revision, self._stored = revision or 0, stored
        return self.held

    async def reset(self) -> None:
        """Go back to the beginning with an empty memo, whoever holds the name."""
        self._position, self.memo, self.held = [0] * PARTITIONS, {}, False
        await self._store.put(self._key, self._record(""))

    async def _catch_up_last(self, handle: Handler) -> int | None:
        """The holder may be leaving too, so wait a moment to see that it has come this far."""
        ends, give_up = await self._backend.log.ends(), time.monotonic() + _WAIT_FOR_HOLDER
        while (handled := await self.catch_up(handle)) is None:
            if time.monotonic() > give_up or all(map(operator.ge, self._position, ends)):
                break
            await asyncio.sleep(_BUSY_PAUSE)
        return handled

    async def _load(self) -> str:
        self._revision, record = await self._store.get(self._key)
        self._stored = to_json(record)
        record = from_json(self._stored)  # a copy, since a store in memory shares its values
        if not record or record["log"] != self._identity:
            self._position, self.memo = [0] * PARTITIONS, {}
            return ""
        self._position, self.memo = record["position"], record["memo"]
        return str(record["holder"])

    def _record(self, holder: str) -> Json:
        return {
            "name": self.name,
            "log": self._identity,
            "holder": holder,
            "position": self._position,
            "memo": self.memo,
        }

    async def _entries(self, partition: int, end: int) -> AsyncGenerator[Entry, None]:
        async for batch in self._backend.log.scan(partition, self._position[partition], end):
            for seq, data in batch:
                yield Entry(partition, seq, data)


async def rest(seconds: float, until: asyncio.Event) -> bool:
    """Sleep, but not past the event. False once it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await until.wait()
    return not until.is_set()


async def stored_position(backend: Backend, name: str) -> list[int] | None:
    """Return the last handled sequence of each partition, or None for a name never opened."""
    _, record = await backend.cursors.get(digest(name))
    return list(record["position"]) if record else None
