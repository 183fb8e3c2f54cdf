"""Runs that this process keeps in memory, so that the next turn does not read them all again."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from cachetools import TTLCache
from pydantic_core import from_json, to_json

from backtrail.engine.log.protocol import Log, digest
from backtrail.engine.runtime.loading import load, refresh, run_journal
from backtrail.errors import BacktrailError, InvalidInput, ServerError
from backtrail.events import Position
from backtrail.projections.run.state import RunState

_BYTES = 64 * 2**20
"""Of each cache, counted as JSON. An entry that is larger still is kept, but alone."""
_SECONDS = 30 * 60
_FEW_EVENTS = 32
_SAMPLED_STEPS = 4


class OpenRuns:
    """Long runs that have waited, as this process last left them.

    Only for those who go on to append, since the log then refuses a state that it does not hold.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._kept: TTLCache[str, tuple[RunState, Position]] = TTLCache(
            _BYTES, _SECONDS, getsizeof=lambda kept: min(_size(kept[0]), _BYTES)
        )

    def keep(self, state: RunState, end: Position) -> None:
        if state.events <= _FEW_EVENTS:
            return
        known = self._kept.get(key := digest(state.id))
        # One that has waited stays past its end, since its old wake-ups will still ask for it.
        if known[1].seq < end.seq if known else not state.ended:
            self._kept[key] = _apart(state), end

    def drop(self, run_id: str) -> None:
        self._kept.pop(digest(run_id), None)

    async def get(self, id_digest: str) -> tuple[RunState, Position] | None:
        """Return a kept run, brought up to date."""
        if not (kept := self._kept.get(id_digest)):
            return None
        try:
            return await refresh(self._log, _apart(kept[0]), kept[1])
        except BacktrailError:  # reading it whole will say what is wrong
            self.drop(kept[0].id)
            return None

    @contextmanager
    def appending(self, run_id: str) -> Iterator[None]:
        """Drop the run if the server refuses the append, since it may have lost what was kept."""
        try:
            yield
        except ServerError:
            self.drop(run_id)
            raise

    async def load(self, run_id: str) -> tuple[RunState, Position]:
        return await self.get(digest(run_journal(run_id).name)) or await load(self._log, run_id)


@dataclass(eq=False)
class _Conversation:
    runs: tuple[RunState, ...] = ()
    size: int = 0


class Conversations:
    """Joins a run to those that it continues. They have ended, so only erasing changes them."""

    def __init__(self, log: Log) -> None:
        self._log, self._edition = log, ""
        self._kept: TTLCache[int, _Conversation] = TTLCache(
            _BYTES, _SECONDS, getsizeof=lambda kept: min(kept.size, _BYTES)
        )
        self._by_run: WeakValueDictionary[str, _Conversation] = WeakValueDictionary()

    async def joined(self, state: RunState) -> RunState:
        if state.continues is None or state.earlier:
            return state
        return replace(state, earlier=await self.up_to(state.continues))

    async def up_to(self, last: str) -> tuple[RunState, ...]:
        """Return the runs of a conversation, from its first to the one with the id `last`."""
        if (edition := await self._log.edition()) != self._edition:
            self._edition, self._by_run = edition, WeakValueDictionary()
            self._kept.clear()
        by_run = self._by_run
        newest_first: list[RunState] = []
        run_id: str | None = last
        kept = None
        while run_id is not None and not (kept := by_run.get(run_id)):
            run, _ = await load(self._log, run_id)
            if not run.ended:
                raise InvalidInput(
                    f"Run {run_id!r} is {run.status}, and only an ended run can be continued. "
                    "Use `send` to give it a message."
                )
            newest_first.append(run)
            run_id = run.continues
        kept = kept or _Conversation()
        count = len(kept.runs)
        while count and kept.runs[count - 1].id != run_id:
            count -= 1
        if newest_first:
            if count < len(kept.runs):  # it branches from an earlier turn
                kept = _Conversation(kept.runs[:count], kept.size)
            kept.runs += tuple(reversed(newest_first))
            kept.size += sum(map(_size, newest_first))
            by_run.update((run.id, kept) for run in newest_first)
        self._kept[id(kept)] = kept
        return kept.runs[: count + len(newest_first)]


def _apart(run: RunState) -> RunState:
    """Copy what the run will act on, so that no caller can change it in the cache."""
    calls, data = deepcopy(run.calls), from_json(to_json(run.data))
    return replace(run, calls=calls, data=data, earlier=(), read_output=None)


def _size(run: RunState) -> int:
    """Estimate a run's bytes as JSON, from a few of its steps."""
    sample = run.steps[:: max(len(run.steps) // _SAMPLED_STEPS, 1)]
    steps = len(to_json(sample)) * len(run.steps) // max(len(sample), 1)
    return steps + len(to_json((run.input, run.output, run.data, run.said, run.unread)))
