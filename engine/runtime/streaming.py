"""What a run tells its followers as it works: tokens and progress. None of it is stored."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from secrets import token_hex
from typing import Literal

from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import digest
from backtrail.engine.runtime.loading import load
from backtrail.engine.runtime.services import Services
from backtrail.errors import RunNotFound
from backtrail.events import Event, Json
from backtrail.events.base import Record
from backtrail.projections.run.state import RunState
from backtrail.tools.secrets.stream import StreamMask

REPEAT = "repeat"
"""The signal with which a follower asks for a run's replies so far."""
_LIVE_CHARS = 10_000
_CHILD_ID = re.compile(r"/c\d+-\d+$")


class Live(Event):
    """An event that reaches those who follow a run, and is not stored."""


class Progress(Live):
    """A note from `ctx.progress`."""

    type: Literal["progress"] = "progress"
    call_id: str
    text: str = ""
    fraction: float | None = None


class Token(Live):
    """A piece of a model's reply as it streams in."""

    type: Literal["token"] = "token"
    text: str
    offset: int = 0
    """How many characters of this reply came before. At 0, a new reply begins."""
    agent: str = ""
    call_id: str | None = None
    """The call whose sub-agent is speaking, or None for the run's own agent."""


class Partial(Live):
    """As much of a typed answer as has streamed in. It is JSON, and not yet validated."""

    type: Literal["partial"] = "partial"
    value: Json
    agent: str = ""
    call_id: str | None = None


class Signal(Record):
    """A live event on its way to followers."""

    event: Progress | Token
    reply: str = ""
    """Tells a token's reply from the next one, and from a retry."""
    is_typed: bool = False


def live_topic(run_id: str) -> str:
    """Return where a run's live events are sent."""
    return f"live.{digest(run_id)}"


def repeat_replies(services: Services, run_id: bytes) -> None:
    """Answer a `REPEAT` signal."""
    for repeat in services.open_replies:
        repeat(run_id.decode())


def send_live(services: Services, run_id: str, kind: type[Progress], **fields: Json) -> None:
    """Send a note of progress to whoever follows the run."""
    event, _ = encode(kind(at=services.clock(), **fields))
    signal = Signal(event=event.model_copy(update={"text": event.text[:_LIVE_CHARS]}))
    services.signals.send(live_topic(run_id), signal.model_dump_json().encode())


class ReplyStream:
    """Sends one reply, masked, to the followers of its run and of the runs above it."""

    def __init__(self, services: Services, run: RunState, agent: str, is_typed: bool) -> None:
        self._agent = agent
        self._services, self._run, self._is_typed = services, run, is_typed
        self._id, self._mask = token_hex(8), StreamMask()
        self._audience = [run.id]
        self._sent: list[str] = []
        self._length = 0

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Repeat the reply so far to whoever asks, until the block ends."""
        self._audience += await _ancestors(self._services, self._run)
        self._services.open_replies.add(self._repeat)
        try:
            yield
        finally:
            self._services.open_replies.remove(self._repeat)
        self._show(self._mask.rest())

    def add(self, piece: str) -> None:
        """Take the next piece of the reply's text."""
        self._show(self._mask.add(piece))

    def _repeat(self, run_id: str) -> None:
        if run_id in self._audience:
            self._send(run_id, "".join(self._sent), 0)

    def _show(self, text: str) -> None:
        if text:
            text = encode(Token(at=0, text=text))[0].text
            self._sent.append(text)
            for run_id in self._audience:
                self._send(run_id, text, self._length)
            self._length += len(text)

    def _send(self, run_id: str, text: str, offset: int) -> None:
        run, services = self._run, self._services
        for start in range(0, len(text), _LIVE_CHARS):
            token = Token(
                at=services.clock(),
                text=text[start : start + _LIVE_CHARS],
                offset=offset + start,
                agent=self._agent,
                call_id=run.id[len(run_id) + 1 :] or None,
            )
            signal = Signal(event=token, reply=self._id, is_typed=self._is_typed)
            services.signals.send(live_topic(run_id), signal.model_dump_json().encode())


async def _ancestors(services: Services, run: RunState) -> list[str]:
    """An id that only looks like a sub-agent's proves nothing, so the log is asked."""
    found = []
    while run.parent:
        found.append(run.parent.run_id)
        if not _CHILD_ID.search(run.parent.run_id):
            break
        try:
            run, _ = await load(services.log, run.parent.run_id)
        except RunNotFound:
            break
    return found
