"""A run's events as they happen."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import digest
from backtrail.engine.runtime.loading import run_journal
from backtrail.engine.runtime.services import Services
from backtrail.errors import RunNotFound
from backtrail.events import START, Event, Json, RunEnded
from backtrail.events.base import Record

_QUICKEST, _SLOWEST = 0.005, 0.1
_WAIT_FOR_START = 5.0
_LIVE_KEPT, _LIVE_CHARS = 10_000, 10_000


class Progress(Event):
    """A note from `ctx.progress`. It reaches those who follow the run, and is not stored."""

    type: Literal["progress"] = "progress"
    call_id: str
    text: str = ""
    fraction: float | None = None


class Token(Event):
    """A piece of the model's reply as it streams in. It is not stored either."""

    type: Literal["token"] = "token"
    text: str


class _Live(Record):
    event: Progress | Token


def send_live(
    services: Services, run_id: str, kind: type[Progress | Token], **fields: Json
) -> None:
    """Send a token or a note of progress to whoever follows the run."""
    event, _ = encode(kind(at=services.clock(), **fields))
    live = _Live(event=event.model_copy(update={"text": event.text[:_LIVE_CHARS]}))
    services.signals.send(f"live.{digest(run_id)}", live.model_dump_json().encode())


async def follow(services: Services, run_id: str) -> AsyncIterator[Event]:
    """Yield a run's events. It polls, since a consumer for each viewer would pass NATS's limit."""
    journal, end, pause, began = run_journal(run_id), START, _QUICKEST, services.clock()
    notes: deque[bytes] = deque(maxlen=_LIVE_KEPT)
    noted = asyncio.Event()

    def on_live(data: bytes) -> None:
        notes.append(data)
        noted.set()

    async with services.signals.listen(f"live.{digest(run_id)}", on_live):
        while True:
            events, end = await services.log.read(journal, end)
            noted.clear()
            news: list[Event] = [
                _Live.model_validate_json(notes.popleft()).event for _ in list(notes)
            ]
            for event in events:
                while news and news[0].at <= event.at:
                    yield news.pop(0)
                yield event
            if any(isinstance(event, RunEnded) for event in events):
                return
            for note in news:
                yield note
            if end == START and services.clock() - began > _WAIT_FOR_START:
                raise RunNotFound(run_id)
            pause = _QUICKEST if events else min(2 * pause, _SLOWEST)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await noted.wait()
