"""Commits as changes of state: each event of a run, with the run before and after it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pydantic_core import to_json

from backtrail.engine.log.protocol import Log
from backtrail.engine.runtime.cursors import Entry
from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events import Commit, Corrected, Event, Journal, Json, Suspended, Thought, Verdict
from backtrail.events.commit import encode_event
from backtrail.events.values import as_text
from backtrail.projections.run.chain import Chain
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import OpenCall, RunState, Step

logger = logging.getLogger("backtrail")

CONTENT_CHARS = 16_384
"""The most that a span quotes of one value."""
_MOST_RUNS, _MOST_BYTES = 5000, 32 * 2**20
_SHED_STEP, _BYTES_PER_SHED_STEP = Step(0, Thought(at=0)), 8
_COMMITS_PER_TURN = 20


class Change(NamedTuple):
    """Of the steps before its commit, the states may hold only the number, and the last one."""

    event: Event
    before: RunState
    after: RunState
    suspended: Suspended | None
    """The run's latest suspension before this event."""
    size: int
    """About how many bytes the run's events take, up to this one's commit."""
    erred: bool
    """Whether this event or an earlier one holds an error."""

    @property
    def is_inherited(self) -> bool:
        """Copied into a fork from its parent."""
        return self.before.fork is not None and self.event.at == self.before.started_at


@dataclass
class Trail:
    state: RunState
    suspended: Suspended | None = None
    erred: bool = False
    size: int = 0
    _size_when_shed: int = 0
    _left_when_shed: int = 0

    @property
    def held(self) -> int:
        """About how many bytes it still holds, counted as JSON."""
        return self._left_when_shed + self.size - self._size_when_shed

    def walk(self, events: Iterable[Event]) -> Iterator[Change]:
        for event in events:
            before = self.state
            if isinstance(event, Corrected) and not before.find(event.call_id):  # it was shed
                self.state = replace(before, events=before.events + 1)
            else:
                self.state = evolve(before, event)
            self.erred |= getattr(event, "error", None) is not None
            yield Change(event, before, self.state, self.suspended, self.size, self.erred)
            if isinstance(event, Suspended):
                self.suspended = event

    def shed(self) -> None:
        """Let go of the content that no later span quotes, so a large run takes little room."""
        # Counting what is left takes time, so the more there is, the less often it is done.
        if self.size - self._size_when_shed < max(CONTENT_CHARS, self._left_when_shed // 8):
            return
        self._size_when_shed, steps = self.size, self.state.steps
        if steps:
            results = tuple(
                seen.model_copy(update={"output": _clipped(seen.output), "exchanges": ()})
                for seen in steps[-1].observations
            )
            last, earlier = replace(steps[-1], observations=results), len(steps) - 1
            steps = Chain([_SHED_STEP] * earlier, earlier, (last,))
        self.state = replace(self.state, input=_clipped(self.state.input), steps=steps)
        left = vars(self.state) | {"steps": steps[-1:], "suspended": self.suspended}
        self._left_when_shed = len(to_json(left)) + _BYTES_PER_SHED_STEP * len(steps)


def _clipped(value: Json) -> str | None:
    """One character too long, so that it still shows as cut."""
    return None if value is None else as_text(value)[: CONTENT_CHARS + 1]


class Changes:
    """Remembers the open runs that it saw last, and reads any other from the log again."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._trails: dict[str, Trail] = {}
        self._held = 0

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
            trail.shed()
            self._keep(commit.name, trail)
        return changes

    def _keep(self, run_id: str, trail: Trail) -> None:
        """The run in hand always stays, or a large one would be read again at each commit."""
        self._held += trail.held
        while self._trails and (self._held > _MOST_BYTES or len(self._trails) >= _MOST_RUNS):
            self._drop(next(iter(self._trails)))
        self._trails[run_id] = trail

    def _drop(self, run_id: str) -> Trail | None:
        if trail := self._trails.pop(run_id, None):
            self._held -= trail.held
        return trail

    async def _read(self, commit: Commit) -> Trail:
        trail = Trail(RunState(commit.name))
        if commit.offset:
            events = (await self._log.read(Journal(commit.name))).events[: commit.offset]
            trail.size = sum(len(encode_event(change.event)) for change in trail.walk(events))
        return trail


def failed_verdict(run: RunState) -> Verdict | None:
    return next((verdict for verdict in run.verdicts if not verdict.passed), None)


def writes_in_doubt(run: RunState) -> list[OpenCall]:
    calls = () if run.ended else run.calls.values()
    return [call for call in calls if call.phase == "in_doubt" and call.answer is None]
