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
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.chain import Chain
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import RunState, Step

logger = logging.getLogger("backtrail")

CONTENT_CHARS = 16_384
"""The most that a span quotes of one value."""
_MOST_RUNS, _MOST_BYTES = 5000, 32 * 2**20
_TRIMMED_STEP, _BYTES_PER_TRIMMED_STEP = Step(0, Thought(at=0)), 8
_COMMITS_PER_YIELD = 20


class Change(NamedTuple):
    """An event, with its run's state before and after. Steps before the last may be trimmed."""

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
        """Whether the event was copied into a fork from its parent."""
        return self.before.fork is not None and self.event.at == self.before.started_at


@dataclass
class RunTracker:
    """Folds one run's events into changes, and keeps its state small between commits."""

    state: RunState
    suspended: Suspended | None = None
    erred: bool = False
    size: int = 0
    _size_at_trim: int = 0
    _left_at_trim: int = 0

    @property
    def retained_bytes(self) -> int:
        """About how many bytes the state still takes, counted as JSON."""
        return self._left_at_trim + self.size - self._size_at_trim

    def walk(self, events: Iterable[Event]) -> Iterator[Change]:
        for event in events:
            before = self.state
            if isinstance(event, Corrected) and not before.find(event.call_id):  # it was trimmed
                self.state = replace(before, events=before.events + 1)
            else:
                self.state = evolve(before, event)
            self.erred |= getattr(event, "error", None) is not None
            yield Change(event, before, self.state, self.suspended, self.size, self.erred)
            if isinstance(event, Suspended):
                self.suspended = event

    def trim(self) -> None:
        """Drop the content that no later span quotes, so that a large run takes little memory."""
        # Counting what is left takes time, so the more there is, the less often it is done.
        if self.size - self._size_at_trim < max(CONTENT_CHARS, self._left_at_trim // 8):
            return
        self._size_at_trim, steps = self.size, self.state.steps
        if steps:
            results = tuple(
                seen.model_copy(update={"output": _clipped(seen.output), "exchanges": ()})
                for seen in steps[-1].observations
            )
            last, earlier = replace(steps[-1], observations=results), len(steps) - 1
            steps = Chain([_TRIMMED_STEP] * earlier, earlier, (last,))
        clipped = _clipped(self.state.input)
        self.state = replace(self.state, input=clipped, steps=steps, data_history=Chain())
        left = vars(self.state) | {"steps": steps[-1:], "data_history": None}
        left["suspended"] = self.suspended
        self._left_at_trim = len(to_json(left)) + _BYTES_PER_TRIMMED_STEP * len(steps)


def _clipped(value: Json) -> str | None:
    """Cut a value to one character over the limit, so that a span still shows it as cut."""
    return None if value is None else as_text(value)[: CONTENT_CHARS + 1]


class Changes:
    """Turns commits into changes. It caches recent open runs, and reads others from the log."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._trackers: dict[str, RunTracker] = {}
        self._total_bytes = 0

    async def of(self, batch: Sequence[Entry]) -> AsyncIterator[tuple[Entry, list[Change]]]:
        """Yield the changes of each commit of a run. Imported runs are left out."""
        for index, entry in enumerate(batch, 1):
            if index % _COMMITS_PER_YIELD == 0:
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
        tracker = self._drop(commit.name)
        if tracker is None or tracker.state.events != commit.offset:
            tracker = await self._read(commit)
        if tracker.state.events != commit.offset:
            return []  # the run's earlier commits are gone
        tracker.size += size
        changes = list(tracker.walk(commit.events))
        if not tracker.state.ended:
            tracker.trim()
            self._keep(commit.name, tracker)
        return changes

    def _keep(self, run_id: str, tracker: RunTracker) -> None:
        """Cache the run even if it is over the limit, or each commit would read it again."""
        self._total_bytes += tracker.retained_bytes
        while self._trackers and (
            self._total_bytes > _MOST_BYTES or len(self._trackers) >= _MOST_RUNS
        ):
            self._drop(next(iter(self._trackers)))
        self._trackers[run_id] = tracker

    def _drop(self, run_id: str) -> RunTracker | None:
        if tracker := self._trackers.pop(run_id, None):
            self._total_bytes -= tracker.retained_bytes
        return tracker

    async def _read(self, commit: Commit) -> RunTracker:
        tracker = RunTracker(RunState(commit.name))
        if commit.offset:
            events = (await self._log.read(Journal(commit.name))).events[: commit.offset]
            tracker.size = sum(len(encode_event(change.event)) for change in tracker.walk(events))
        return tracker


def failed_verdict(run: RunState) -> Verdict | None:
    """Return the run's first verdict that did not pass, if any."""
    return next((verdict for verdict in run.verdicts if not verdict.passed), None)


def writes_in_doubt(run: RunState) -> list[OpenCall]:
    """Return an open run's writes that may or may not have happened and are not yet settled."""
    calls = () if run.ended else run.calls.values()
    return [call for call in calls if call.phase == "in_doubt" and call.answer is None]
