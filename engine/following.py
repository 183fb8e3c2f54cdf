"""A run's events as they happen."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

from backtrail.engine.loading import run_journal
from backtrail.engine.log.protocol import digest
from backtrail.engine.seal import seal
from backtrail.engine.services import Services
from backtrail.errors import RunNotFound
from backtrail.events import START, Event, RunEnded

_QUICKEST, _SLOWEST = 0.005, 0.1
_WAIT_FOR_START = 5.0
_PROGRESS_KEPT, _PROGRESS_CHARS = 1000, 10_000


class Progress(Event):
    """From `ctx.progress`. It reaches those who follow the run, and is not stored."""

    type: Literal["progress"] = "progress"
    call_id: str
    text: str = ""
    fraction: float | None = None


def send_progress(
    services: Services, run_id: str, call_id: str, text: str, fraction: float | None
) -> None:
    note, _ = seal(Progress(at=services.clock(), call_id=call_id, text=text, fraction=fraction))
    data = note.model_copy(update={"text": note.text[:_PROGRESS_CHARS]}).model_dump_json()
    services.signals.send(f"progress.{digest(run_id)}", data.encode())


async def follow(services: Services, run_id: str) -> AsyncIterator[Event]:
    """Polls the log, since a consumer for each viewer would run into the server's limit."""
    journal, end, pause, began = run_journal(run_id), START, _QUICKEST, services.clock()
    notes: deque[bytes] = deque(maxlen=_PROGRESS_KEPT)
    noted = asyncio.Event()

    def on_progress(data: bytes) -> None:
        notes.append(data)
        noted.set()

    async with services.signals.listen(f"progress.{digest(run_id)}", on_progress):
        while True:
            events, end = await services.log.read(journal, end)
            noted.clear()
            news: list[Event] = [Progress.model_validate_json(notes.popleft()) for _ in list(notes)]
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
