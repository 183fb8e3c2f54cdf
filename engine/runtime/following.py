"""Follows a run: its stored events, with live ones between them."""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, cast, get_args

from pydantic_core import from_json

from backtrail.engine.log.encode import encode
from backtrail.engine.runtime.loading import load, run_journal
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.streaming import REPEAT, Partial, Progress, Signal, Token, live_topic
from backtrail.engine.runtime.subagent_updates import has_moved
from backtrail.errors import InvalidInput, RunNotFound
from backtrail.events import START, Json, RunEnded, RunEvent
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState, child_id

Until: TypeAlias = Literal["ended", "waiting"]
Followed: TypeAlias = RunEvent | Token | Partial | Progress

_QUICKEST, _SLOWEST = 0.005, 0.1
_WAIT_FOR_START = 5.0
_LIVE_KEPT, _REPLIES_KEPT = 10_000, 1000
_ASK_EVERY = 0.25
_BRIEF_WAIT = 60.0
_JSON_START = re.compile(r"[{\[]")


async def follow(
    services: Services, run_id: str, until: Until = "ended", after: int = 0
) -> AsyncIterator[Followed]:
    """Yield a run's events. It polls, since a consumer for each viewer would pass NATS's limit."""
    if until not in get_args(Until):
        raise InvalidInput(f"`until` is 'ended' or 'waiting', not {until!r:.80}.")
    journal, end, pause, began = run_journal(run_id), START, _QUICKEST, services.clock()
    state, replies, asked_at = RunState(run_id), _Replies(), -_ASK_EVERY
    notes: deque[bytes] = deque(maxlen=_LIVE_KEPT)
    noted = asyncio.Event()

    def on_live(data: bytes) -> None:
        notes.append(data)
        noted.set()

    async with services.signals.listen(live_topic(run_id), on_live):
        while True:
            if replies.is_behind and time.monotonic() - asked_at >= _ASK_EVERY:
                replies.is_behind, asked_at = False, time.monotonic()
                services.signals.send(REPEAT, run_id.encode())
            events, end = await services.log.read(journal, end)
            await asyncio.sleep(0)  # signals that were sent before these events are delivered
            noted.clear()
            signals = [Signal.model_validate_json(notes.popleft()) for _ in list(notes)]
            news = deque(event for signal in signals for event in replies.take(signal))
            for event in events:
                while news and news[0].at <= event.at:
                    yield news.popleft()
                if (after := after - 1) < 0:
                    yield cast(RunEvent, event)
            if any(isinstance(event, RunEnded) for event in events):
                return
            for note in news:
                yield note
            if until == "waiting" and await _waits(services, state := fold(state, events)):
                return
            if end == START and services.clock() - began > _WAIT_FOR_START:
                raise RunNotFound(run_id)
            pause = _QUICKEST if events else min(2 * pause, _SLOWEST)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await noted.wait()


async def _waits(services: Services, run: RunState) -> bool:
    """Whether the run waits for a person or for long. A backoff is part of its work."""
    if run.status != "waiting":
        return False
    for call_id, call in run.calls.items():
        if call.has_child:  # a parent learns only later that its child was given an answer
            with suppress(RunNotFound):
                child, _ = await load(services.log, child_id(run.id, call_id))
                if has_moved(call, child) or not await _waits(services, child):
                    return False
    soon = services.clock() + _BRIEF_WAIT
    timers = (wait.until for wait in run.waiting if wait.reason == "timer")
    return not any(until is not None and until <= soon for until in timers)


@dataclass
class _Reply:
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    parsed_at: int = 0
    value: Json = None


class _Replies:
    """Joins tokens into replies that have no gap and no repeat."""

    def __init__(self) -> None:
        self.is_behind = True
        """Some text may be missing, so the run must be asked to repeat it."""
        self._by_id: dict[str, _Reply] = {}

    def take(self, signal: Signal) -> Iterator[Token | Partial | Progress]:
        token = signal.event
        if not (isinstance(token, Token) and signal.reply):
            yield token
            return
        reply = self._by_id[signal.reply] = self._by_id.pop(signal.reply, _Reply())
        if len(self._by_id) > _REPLIES_KEPT:
            del self._by_id[next(iter(self._by_id))]
        if token.offset > reply.length:
            self.is_behind = True
        elif text := token.text[reply.length - token.offset :]:
            yield token.model_copy(update={"text": text, "offset": reply.length})
            reply.pieces.append(text)
            reply.length += len(text)
            if signal.is_typed:
                yield from _partial(reply, token)


def _partial(reply: _Reply, token: Token) -> Iterator[Partial]:
    if reply.length <= reply.parsed_at * 1.01:  # keeps the work linear in the reply's length
        return
    reply.parsed_at, text = reply.length, "".join(reply.pieces)
    if not (start := _JSON_START.search(text)):
        return
    with suppress(ValueError):  # such as words before a call
        value = from_json(text[start.start() :], allow_partial="trailing-strings")
        if value and value != reply.value:
            reply.value = value
            partial = Partial(at=token.at, value=value, agent=token.agent, call_id=token.call_id)
            yield encode(partial)[0]
