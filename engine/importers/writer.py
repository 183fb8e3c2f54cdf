"""Appends imported runs to the log, many at a time, and never the same one twice."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from backtrail.engine.importers import history
from backtrail.engine.importers.exports import Exported
from backtrail.engine.importers.fields import brief
from backtrail.engine.importers.growth import growth
from backtrail.engine.importers.outcomes import Grade
from backtrail.engine.importers.summary import Example, ImportSummary
from backtrail.engine.importers.timeline import DIGEST_KEY, GRADER
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict, Log, WasForgotten
from backtrail.events import (
    START,
    Action,
    Event,
    Journal,
    Json,
    Observation,
    Position,
    RunEnded,
    RunStarted,
    Verdict,
)
from backtrail.events.values import as_text, storable

_IN_FLIGHT = 128  # enough to keep every stream's disk busy
_SENT_TOGETHER = 16
_YIELDS_TO_SEND = 2  # one for the tasks to start, and one for the client to send their data
_IN_FLIGHT_BYTES = 4 * 2**20  # as objects, their events take several times that
_SECONDS_TO_CLOSE = 3
_LARGE_COMMIT = 2**19
_EXAMPLES, _EXAMPLE_CHARS = 5, 80
_SHARED_ID = "runs share an id with a different run, and are stored as ID~HASH"


class Names(NamedTuple):
    """A run's own id, and the one it gets if another run of its import has taken that."""

    own: str
    variant: str
    own_is_taken: bool
    may_repeat: bool
    """It also gets the variant if an earlier import has taken its own."""
    is_dated: bool
    """Its start is known, and so tells it from another run of that id."""
    may_be_copy: bool
    """The run that took its id began at the same moment, and may be the same session."""

    @property
    def given(self) -> str:
        return self.variant if self.own_is_taken else self.own


class Writer:
    """Appends runs, exported journals and grades to the log, and counts them in the summary."""

    def __init__(self, log: Log, summary: ImportSummary) -> None:
        self._log, self._summary = log, summary
        self._tasks: deque[tuple[asyncio.Task[None], int]] = deque()
        self._bytes_in_flight = 0
        self._started = 0
        self._import_id = history.new_import_id()
        self.unmatched_grades = 0
        self.an_unmatched_id = ""

    async def add_run(self, place: str, names: Names, events: list[Event]) -> None:
        if names.may_be_copy:
            await self.drain()  # the other copy must be stored first
        masked, encoded = zip(*map(encode, events), strict=True)
        work = partial(self._add_run, place, names, masked, encoded)
        await self._start(place, work, sum(map(len, encoded)))

    async def restore(self, place: str, exported: Exported) -> None:
        masked, encoded = zip(*map(encode, exported.events), strict=True)
        work = partial(self._restore, place, exported.journal, masked, encoded)
        await self._start(place, work, sum(map(len, encoded)))

    async def grade(self, grade: Grade) -> None:
        await self._start("outcomes", partial(self._grade, grade), 0)

    async def drain(self) -> None:
        while self._tasks:
            await self._collect()

    async def close(self) -> None:
        """Let the appends under way end, briefly, and record the import."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_CLOSE):
                await asyncio.gather(*(task for task, _ in self._tasks), return_exceptions=True)
                if self._summary.import_id:
                    await history.record(self._log, self._import_id)

    async def _start(self, place: str, work: Callable[[], Awaitable[None]], size: int) -> None:
        async def unless_forgotten() -> None:
            try:
                await work()
            except WasForgotten as error:
                self._summary.refuse(place, str(error).removesuffix("."))

        self._tasks.append((asyncio.create_task(unless_forgotten()), size))
        self._bytes_in_flight += size
        self._started += 1
        if self._started % _SENT_TOGETHER == 0 or size > _IN_FLIGHT_BYTES // _SENT_TOGETHER:
            for _ in range(_YIELDS_TO_SEND):
                await asyncio.sleep(0)
        while len(self._tasks) >= _IN_FLIGHT or self._bytes_in_flight > _IN_FLIGHT_BYTES:
            await self._collect()

    async def _collect(self) -> None:
        oldest, size = self._tasks.popleft()
        self._bytes_in_flight -= size
        await oldest

    async def _add_run(
        self, place: str, names: Names, events: Sequence[Event], encoded: Sequence[bytes]
    ) -> None:
        # Trying first saves a request, but a large commit that loses leaves its blob behind.
        is_likely_new = not names.own_is_taken and sum(map(len, encoded)) < _LARGE_COMMIT
        if is_likely_new and await self._create(names.given, events, encoded):
            return None
        is_free = not is_likely_new
        for name in (names.own, names.variant):
            stored = (await self._log.read(Journal(name))).events
            is_free &= not (stored and name == names.given)
            if _digest(stored) == _digest(events) and _is_same_tenant(stored, events):
                return await self._compare(name, stored, events)
        if names.may_be_copy and await self._extend(names.own, events, names.is_dated):
            return None
        if is_free and await self._create(names.given, events, encoded):
            return self._summary.note(_SHARED_ID) if names.own_is_taken else None
        if await self._extend(names.given, events, names.is_dated):
            return None
        if names.may_repeat and await self._create(names.variant, events, encoded):
            return self._summary.note(_SHARED_ID)
        return self._summary.refuse(
            place,
            f"the log has a run {brief(names.given)} with other content, and keeps it. "
            "To add this one beside it use --id-prefix; to change only its outcome use --outcomes",
        )

    async def _append(
        self, journal: Journal, end: Position, encoded: Sequence[bytes], can_undo: bool = True
    ) -> None:
        if self._summary.dry_run:
            if (await self._log.read(journal)).end != end:
                raise Conflict
        elif can_undo:
            count = len(encoded) if end.events else 1
            marked = [history.stamped(event, self._import_id) for event in encoded[:count]]
            await self._log.append(journal, end, [*marked, *encoded[count:]])
            self._summary.import_id = self._import_id
        else:
            await self._log.append(journal, end, encoded)

    async def _create(self, name: str, events: Sequence[Event], encoded: Sequence[bytes]) -> bool:
        try:
            await self._append(Journal(name), START, encoded)
        except Conflict:
            return False
        self._count(name, events)
        return True

    async def _extend(self, name: str, events: Sequence[Event], is_dated: bool) -> bool:
        """Add what a session has gained. Return False if the stored run is another one."""
        while True:
            stored, end = await self._log.read(Journal(name))
            if not stored or (added := growth(stored, events, is_dated)) is None:
                return False
            if not added:
                self._summary.already_there += 1
                await self._regrade(name, stored, events)
                return True
            with suppress(Conflict):
                await self._append(Journal(name), end, [encode(event)[1] for event in added])
                self._summary.extended += 1
                self._summary.events += len(added)
                await self._regrade(name, [*stored, *added], events)
                return True

    def _count(self, name: str, events: Sequence[Event]) -> None:
        summary, passed, start = self._summary, _outcome(events), events[0]
        calls = list(map(type, events)).count(Action)
        summary.added += 1
        summary.events += len(events)
        summary.completed += passed is True
        summary.failed += passed is False
        summary.unknown += passed is None
        summary.tool_calls += calls
        summary.tool_errors += len(_failed_calls(events))
        if isinstance(start, RunStarted) and len(summary.examples) < _EXAMPLES:
            began = datetime.fromtimestamp(start.at, UTC).isoformat(timespec="seconds")
            task = as_text(start.input or "")[:_EXAMPLE_CHARS]
            summary.examples.append(Example(name, start.agent, began, calls, task))

    async def _compare(self, run_id: str, stored: list[Event], events: Sequence[Event]) -> None:
        """The same record may have been imported with other options."""
        self._summary.already_there += 1
        await self._regrade(run_id, stored, events)
        was_extended = sum(isinstance(event, RunEnded) for event in stored) > 1
        if not was_extended and _reading(stored) != _reading(events):
            self._summary.note(
                "runs keep the agent, task, calls and errors of their first import, which read "
                "them otherwise; to read them anew, take that one back with --undo"
            )

    async def _regrade(self, run_id: str, stored: Sequence[Event], events: Sequence[Event]) -> None:
        """Give a stored run the outcome that it lacks, or that the source's scores now give."""
        passed, known = _outcome(events), _outcome(stored)
        reason = events[-1].reason if isinstance(events[-1], Verdict) else ""
        if passed not in (None, known) and (known is None or reason):
            await self._grade(Grade(run_id, passed, reason, ""))

    async def _grade(self, grade: Grade) -> None:
        journal = Journal(grade.run_id)
        while grade.passed is not None:
            stored, end = await self._log.read(journal)
            if not stored:
                self.unmatched_grades += 1
                self.an_unmatched_id = min(self.an_unmatched_id or grade.run_id, grade.run_id)
                return
            if _outcome(stored) == grade.passed:
                return
            verdict = Verdict(
                at=time.time(), passed=grade.passed, by=GRADER, reason=storable(grade.reason)
            )
            with suppress(Conflict):
                await self._append(journal, end, [encode(verdict)[1]])
                self._summary.graded += 1
                self._summary.events += 1
                return

    async def _restore(
        self, place: str, journal: Journal, events: Sequence[Event], encoded: Sequence[bytes]
    ) -> None:
        summary, is_run = self._summary, journal.space == "run"
        # A run of Backtrail's own may have written, and its record is what prevents a repeat.
        can_undo = isinstance(events[0], RunStarted) and events[0].imported
        while True:
            stored, end = await self._log.read(journal)
            # A definition is named by its hash, so two of one name differ only in their time.
            if journal.space != "definition" and stored[: len(events)] != [*events[: len(stored)]]:
                reason = f"the log has another history of {journal}, and keeps it"
                return summary.refuse(place, f"{reason}. Import this file into another home")
            if len(stored) >= len(events):
                summary.already_there += is_run
                return None
            with suppress(Conflict):
                await self._append(journal, end, encoded[len(stored) :], can_undo)
                if is_run and not stored:
                    return self._count(journal.name, events)
                summary.extended += is_run
                summary.events += len(events) - len(stored)
                return None


def _digest(events: Sequence[Event]) -> str:
    started = events[0] if events else None
    metadata = started.metadata if isinstance(started, RunStarted) else None
    return str((metadata or {}).get(DIGEST_KEY, ""))


def _is_same_tenant(stored: Sequence[Event], events: Sequence[Event]) -> bool:
    return vars(stored[0]).get("tenant") in (None, vars(events[0]).get("tenant"))


def _reading(events: Sequence[Event]) -> Json:
    """Return what may differ when one record is read with other options, or by another release."""
    named = [vars(events[0]).get(name) for name in ("agent", "tenant", "task", "expected")]
    return named, sum(type(event) is Action for event in events), _failed_calls(events)


def _failed_calls(events: Sequence[Event]) -> list[str]:
    return [event.call_id for event in events if type(event) is Observation and event.error]


def _outcome(events: Sequence[Event]) -> bool | None:
    """Return the outcome by the run's ending and imported grades, ignoring people's verdicts."""
    for event in reversed(events):
        if isinstance(event, Verdict) and event.by == GRADER and not event.name:
            return event.passed
        if isinstance(event, RunEnded):
            return {"completed": True, "failed": False}.get(event.status)
    return None
