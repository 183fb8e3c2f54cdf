"""Commits turned into single events, each with what is known of its run."""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from backtrail.engine.log.protocol import Log, digest
from backtrail.engine.runtime.trace_context import call_traceparent
from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events import Commit, Event, Journal, RunStarted
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import RunState

Origin: TypeAlias = Literal["live", "fork", "redrive", "import"]

_RUNS_REMEMBERED = 50_000


class Recorded(NamedTuple):
    """An event with its place in the log, as a projection is given it."""

    event: Event
    run_id: str
    position: int
    """Its number in the run, from 1, as in the table `events`."""
    agent: str = ""
    """Empty if the start of the run is missing from the log."""
    origin: Origin = "live"
    traceparent: str = ""
    """Names the run's span."""

    @property
    def id(self) -> str:
        """The event's id, which is the same on every delivery."""
        return f"{digest(self.run_id)}-{self.position}"


_About: TypeAlias = tuple[str, Origin, str]


class Recorder:
    """Unpacks commits into events. It caches each run's agent, which only the first one names."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._runs: OrderedDict[str, _About] = OrderedDict()

    async def unpack(self, commits: Iterable[Commit]) -> list[Recorded]:
        found = []
        for commit in commits:
            if commit.space == "run" and commit.events:
                with suppress(RunNotFound):  # it has been forgotten since the commit was read
                    about = await self._about(commit)
                    events = enumerate(commit.events, commit.offset + 1)
                    found += [Recorded(event, commit.name, at, *about) for at, event in events]
        return found

    async def _about(self, commit: Commit) -> _About:
        run_id = commit.name
        if commit.offset == 0 or run_id not in self._runs:
            first: Event | None = commit.events[0]
            if commit.offset:
                with suppress(DamagedLog):  # one run's gap must not hold up all the others
                    first = next(iter((await self._log.read(Journal(run_id))).events), None)
            self._runs[run_id] = _described(run_id, first)
            if len(self._runs) > _RUNS_REMEMBERED:
                self._runs.popitem(last=False)
        self._runs.move_to_end(run_id)
        return self._runs[run_id]


def _described(run_id: str, first: Event | None) -> _About:
    if not isinstance(first, RunStarted):
        return "", "live", ""
    origin: Origin = "import" if first.imported else "live"
    if first.fork:
        origin = "redrive" if first.fork.redrive else "fork"
    return first.agent, origin, call_traceparent(evolve(RunState(run_id), first), "", 0)
