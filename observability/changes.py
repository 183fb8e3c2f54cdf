"""Commits as changes of state: each event of a run, with the run before and after it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backtrail.engine.cursors import Entry
from backtrail.engine.log.protocol import Log
from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events import Commit, Event, Journal, Suspended, Verdict
from backtrail.events.commit import encode_event
from backtrail.projections.evolve import evolve
from backtrail.projections.state import OpenCall, RunState

logger = logging.getLogger("backtrail")

_MOST_RUNS, _MOST_BYTES = 5000, 32 * 2**20
_COMMITS_PER_TURN = 20


class Change(NamedTuple):
    event: Event
    before: RunState
    after: RunState
    suspended: Suspended | None
    """The run's latest suspension before this event."""
    size: int
    """About how many bytes the run's events take, up to this one's commit."""

    @property
    def is_inherited(self) -> bool:
        """Copied into a fork from its parent."""
        return self.before.fork is not None and self.event.at == self.before.started_at


@dataclass
class Trail:
    state: RunState
    suspended: Suspended | None = None
    size: int = 0

    def walk(self, events: Iterable[Event]) -> Iterator[Change]:
        for event in events:
            before, self.state = self.state, evolve(self.state, event)
            yield Change(event, before, self.state, self.suspended, self.size)
            if isinstance(event, Suspended):
                self.suspended = event


class Changes:
    """Remembers the open runs that it saw last, and reads any other from the log again."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._trails: dict[str, Trail] = {}
        self._size = 0

    async def of(self, batch: Sequence[Entry]) -> AsyncIterator[tuple[Entry, list[Change]]]:
        """One list for each commit of a run that Backtrail drove. Imported runs are left out."""
        for index, entry in enumerate(batch, 1):
            if index % _COMMITS_PER_TURN == 0:
                await asyncio.sleep(0)  # runs share this event loop
            try:
                commit = entry.commit()
                changes = (
                    await self._apply(commit, len(entry.data)) if commit.space == "run" else []
                )
            except RunNotFound:
                continue  # forgotten since
            except (DamagedLog, LookupError) as error:
                place = f"{entry.seq} of partition {entry.partition}"
                logger.warning("Telemetry passes over commit %s: %s", place, error)
            else:
                if changes and not changes[0].after.imported:
                    yield entry, changes

    async def _apply(self, commit: Commit, size: int) -> list[Change]:
        trail = self._drop(commit.name)
        if trail is None or trail.state.events != commit.offset:
            trail = await self._read(commit)
        if trail.state.events != commit.offset:
            return []  # the run's earlier commits are gone
        trail.size += size
        changes = list(trail.walk(commit.events))
        if not trail.state.ended:
            # The run in hand always stays, or a large one would be read again at each commit.
            while self._size > _MOST_BYTES or len(self._trails) >= _MOST_RUNS:
                self._drop(next(iter(self._trails)))
            self._trails[commit.name] = trail
            self._size += trail.size
        return changes

    async def _read(self, commit: Commit) -> Trail:
        trail = Trail(RunState(commit.name))
        if commit.offset:
            events = (await self._log.read(Journal(commit.name))).events[: commit.offset]
            trail.size = sum(len(encode_event(change.event)) for change in trail.walk(events))
        return trail

    def _drop(self, run_id: str) -> Trail | None:
        if trail := self._trails.pop(run_id, None):
            self._size -= trail.size
        return trail


def failed_verdict(run: RunState) -> Verdict | None:
    return next((verdict for verdict in run.verdicts if not verdict.passed), None)


def writes_in_doubt(run: RunState) -> list[OpenCall]:
    calls = () if run.ended else run.calls.values()
    return [call for call in calls if call.phase == "in_doubt" and call.answer is None]
