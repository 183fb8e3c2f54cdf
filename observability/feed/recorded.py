"""Commits turned into single events, each with what is known of its run."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeAlias

from pydantic_core import to_json

from backtrail.engine.log.protocol import Log, digest
from backtrail.engine.runtime.trace_context import call_traceparent
from backtrail.errors import DamagedLog, InvalidInput, RunNotFound
from backtrail.events import Commit, Event, Journal, Json, RunStarted
from backtrail.events.values import as_text, storable
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import RunState

Origin: TypeAlias = Literal["live", "fork", "redrive", "import"]

_RUNS_REMEMBERED, _METADATA_REMEMBERED = 50_000, 16 * 2**20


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
    tenant: str | None = None
    metadata: Mapping[str, Json] = MappingProxyType({})

    @property
    def id(self) -> str:
        """The event's id, which is the same on every delivery."""
        return f"{digest(self.run_id)}-{self.position}"


@dataclass(frozen=True)
class RunFilter:
    """Chooses runs by their tenant, and by values in their metadata."""

    tenant: str | None = None
    metadata: Mapping[str, object] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.tenant, str | None) and isinstance(self.metadata, Mapping | None)):
            raise InvalidInput("To choose runs, `tenant` is text and `metadata` is a dict.")
        wanted = storable(self.metadata or {})
        object.__setattr__(self, "metadata", {key: as_text(wanted[key]) for key in sorted(wanted)})

    def accepts(self, recorded: Recorded) -> bool:
        """Values are compared as text, so "7" from a command line finds 7."""
        found = recorded.metadata
        return self.tenant in (None, recorded.tenant) and all(
            key in found and as_text(found[key]) == text
            for key, text in (self.metadata or {}).items()
        )

    def cursor(self, name: str) -> str:
        """Return a reader's name. Each filter keeps its own place, since it skips other events."""
        if self.tenant is None and not self.metadata:
            return name
        return f"{name} {digest(as_text([self.tenant, self.metadata]))}"


_About: TypeAlias = tuple[str, Origin, str, str | None, Mapping[str, Json]]


class Recorder:
    """Unpacks commits into events. It caches each run's agent, which only the first one names."""

    def __init__(self, log: Log, only: RunFilter) -> None:
        self._log, self._only = log, only
        self._runs: OrderedDict[str, tuple[_About, int]] = OrderedDict()
        self._metadata_size = 0

    async def unpack(self, commits: Iterable[Commit]) -> list[Recorded]:
        found = []
        for commit in commits:
            if commit.space == "run" and commit.events:
                with suppress(RunNotFound):  # it has been forgotten since the commit was read
                    about = await self._about(commit)
                    events = enumerate(commit.events, commit.offset + 1)
                    found += [Recorded(event, commit.name, at, *about) for at, event in events]
        return list(filter(self._only.accepts, found))

    async def _about(self, commit: Commit) -> _About:
        run_id = commit.name
        if commit.offset == 0 or run_id not in self._runs:
            first: Event | None = commit.events[0]
            if commit.offset:
                with suppress(DamagedLog):  # one run's gap must not hold up all the others
                    first = next(iter((await self._log.read(Journal(run_id))).events), None)
            about = _described(run_id, first)
            size = len(to_json(dict(about[-1])))
            self._metadata_size += size - self._runs.pop(run_id, (about, 0))[1]
            while self._runs and (
                len(self._runs) >= _RUNS_REMEMBERED or self._metadata_size > _METADATA_REMEMBERED
            ):
                self._metadata_size -= self._runs.popitem(last=False)[1][1]
            self._runs[run_id] = about, size
        self._runs.move_to_end(run_id)
        return self._runs[run_id][0]


def _described(run_id: str, first: Event | None) -> _About:
    if not isinstance(first, RunStarted):
        return "", "live", "", None, {}
    origin: Origin = "import" if first.imported else "live"
    if first.fork:
        origin = "redrive" if first.fork.redrive else "fork"
    traceparent = call_traceparent(evolve(RunState(run_id), first), "", 0)
    return first.agent, origin, traceparent, first.tenant, first.metadata or {}
