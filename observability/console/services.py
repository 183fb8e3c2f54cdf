"""What the pages and the API share: the engine, the review, the debugger and the user's agents."""

import asyncio
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import unquote

from fastapi import Depends, Request

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.loader import load_agents
from backtrail.engine.core import limits
from backtrail.engine.debugging.debugger import Debugger
from backtrail.engine.engine import Engine
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.replay.recording import Recording, Recordings
from backtrail.engine.resilience.breakers import breaker_names
from backtrail.engine.review.review import Review
from backtrail.engine.runtime.loading import run_journal
from backtrail.engine.workers.registry import is_served
from backtrail.errors import InvalidInput
from backtrail.events import START, Position
from backtrail.events.findings import Finding, standing
from backtrail.observability.console.facets import Facets, with_facets
from backtrail.observability.console.queries import Queries
from backtrail.observability.console.rendering import LITERAL
from backtrail.observability.console.shared_review import SharedReview
from backtrail.observability.console.tenant_review import TenantReview
from backtrail.projections.report.listings import computed_findings
from backtrail.projections.review.settings import zone
from backtrail.projections.review.view import View
from backtrail.projections.run.blame import failed
from backtrail.projections.run.state import RunState
from backtrail.tools.tool import Tool

T = TypeVar("T")

_KEPT_RUNS = 4
_ASK_SECONDS = 0.2


class ConsoleServices:
    """The objects that all requests to one console share."""

    def __init__(
        self, engine: Engine, app: str | None = None, pins: Path = Path("tests/pinned")
    ) -> None:
        self.engine, self.app, self.pins = engine, app, pins
        self.clock = engine.services.clock
        self.review, self.debugger = SharedReview(engine, clock=self.clock), Debugger(engine)
        before = set(sys.modules)
        self.agents = load_agents(app) if app else []
        self._sources = _own_files(sys.modules.keys() - before)
        self.loaded_at = self.clock()
        self.by_name = {kin.name: kin for agent in self.agents for kin in agent.family}
        self.recordings = Recordings(engine.services)
        self.queries = Queries(self.review)
        self._runs: dict[str, tuple[Recording, Position]] = {}
        self._computed: dict[str, list[Finding]] = {}
        self._edition = ""
        self._tenant_reviews: dict[str, TenantReview] = {}

    def review_for(self, tenant: str | None) -> Review:
        """Return the review as a caller who is limited to this tenant, or to none, may read it."""
        if tenant and tenant not in self._tenant_reviews:
            self._tenant_reviews[tenant] = TenantReview(self.engine, tenant)
        return self._tenant_reviews[tenant] if tenant else self.review

    def agent(self, name: str | None) -> Agent:
        """Return the agent of that name, or with no name, the only one."""
        if not self.agents:
            raise InvalidInput(
                "This needs the agent's code, which only a console begun as `serve APP` has."
            )
        if name is None and len(self.agents) == 1:
            return self.agents[0]
        if name is None or name not in self.by_name:
            problem = "Name an agent" if name is None else f"The console has no agent {name!r}"
            raise InvalidInput(f"{problem}. It has the code of: {', '.join(self.by_name)}.")
        return self.by_name[name]

    def agent_of(self, recording: Recording) -> Agent:
        """Return a run's agent. The only one that is served also stands in for an imported one."""
        stands_in = recording.start.imported and len(self.agents) == 1
        if (name := recording.start.agent) in self.by_name or not stands_in:
            return self.agent(name)
        return self.agents[0]

    def tool_for(self, run: RunState, call_id: str) -> Tool | None:
        """Return the tool of an open call, if the console has its code."""
        agent, call = self._acting_for(run), run.calls.get(call_id)
        return agent.tool_for(call) if agent and call else None

    def is_late(self, run: RunState) -> bool:
        """Tell whether a run is past its deadline. Only its agent's code has its own time limit."""
        agent = self._acting_for(run)
        due = (agent and limits.deadline(agent, run)) or run.deadline
        return due is not None and due <= self.clock()

    def _acting_for(self, run: RunState) -> Agent | None:
        return self.by_name.get(run.handed_to or run.agent)

    def changed_file(self) -> str:
        """Return the name of a file of the user's code that has changed since it was loaded."""
        for path, seen in self._sources.items():
            if not path.exists() or path.stat().st_mtime_ns != seen:
                return path.name
        return ""

    async def has_worker(self, agent: str) -> bool:
        """Tell whether any worker serves this agent now."""
        log = self.engine.log
        if not isinstance(log, JetStreamLog):
            return False
        with suppress(TimeoutError):
            return await asyncio.wait_for(is_served(log.requester, agent), _ASK_SECONDS)
        return True  # NATS says at once that nobody listens, so silence is a busy worker

    async def zone(self) -> tzinfo:
        """Return the time zone in which pages show times."""
        return zone((await self.review.settings()).timezone)

    async def recording(self, run_id: str) -> Recording:
        """Return a run's recording. It is cached, so stepping through a run reads it once."""
        log, journal = self.engine.log, run_journal(run_id)
        if (edition := await log.edition()) != self._edition:  # a run may have been erased
            self._edition, self._runs, self._computed = edition, {}, {}
        known, end = self._runs.pop(run_id, (None, START))
        if not known or (await log.read(journal, end)).events:
            events, end = await log.read(journal)
            known = await self.recordings.one(run_id, events)
        self._runs[run_id] = known, end
        if len(self._runs) > _KEPT_RUNS:
            del self._runs[next(iter(self._runs))]
        return known

    async def findings(self, recording: Recording, *, fresh: bool) -> list[Finding]:
        """Return the run's standing findings, and last the one that the report computes, if any.

        Unless `fresh`, that is the one last read, so that stepping never waits for the tables.
        """
        run, found = recording.state, list(standing(recording.events).values())
        if not failed(run) or run.error or run.fork:  # no comparison outranks how it ended
            return found
        if fresh or run.id not in self._computed:
            computed = await self.review.read(lambda view: computed_findings(view, [run.id]))
            self._computed = {k: v for k, v in self._computed.items() if k in self._runs}
            self._computed[run.id] = list(computed.values())
        return found + self._computed[run.id]

    async def breaker_is_open(self, tool: str, tenant: str | None) -> bool:
        """Tell whether a tool's breaker refuses calls now, for all or for this tenant."""
        breakers = self.engine.services.breakers
        times = [await breakers.open_until(name) for name in breaker_names(tool, tenant)]
        return any(until and until > self.clock() for until in times)

    async def read(self, read: Callable[[View], T], tenant: str | None) -> tuple[T, Facets]:
        """Return the result of `read` and the filters' choices, from one view of the tables."""
        return await self.review_for(tenant).read(partial(with_facets, read, tenant))

    async def try_read(
        self, read: Callable[[View], T], tenant: str | None
    ) -> tuple[T | None, Facets, InvalidInput | None]:
        """Do as `read` does, but return a refusal, so that a page can still show its filters."""
        try:
            return *await self.read(read, tenant), None
        except InvalidInput as error:
            return *await self.read(lambda view: None, tenant), error

    async def version(self) -> str:
        """Return a value that changes whenever the log does."""
        return str(sum(await self.engine.log.ends()))


def _own_files(modules: Iterable[str]) -> dict[Path, int]:
    """Return when each of these modules' files last changed, leaving out installed libraries."""
    files = (vars(sys.modules[name]).get("__file__") for name in modules)
    own = (Path(f) for f in files if f and not f.startswith((sys.prefix, sys.base_prefix)))
    return {path: path.stat().st_mtime_ns for path in own if path.is_file()}


async def _console(request: Request) -> ConsoleServices:
    console: ConsoleServices = request.app.state.console
    return console


async def _review(request: Request) -> Review:
    return (await _console(request)).review_for(request.state.caller.tenant)


def run_id_of(segment: str) -> str:
    """Return the run id that a segment of a path stands for."""
    return unquote(segment.removeprefix(LITERAL))


async def _run_id(run: str) -> str:
    return run_id_of(run)


Console = Annotated[ConsoleServices, Depends(_console)]
CallersReview = Annotated[Review, Depends(_review)]
RunId = Annotated[str, Depends(_run_id)]


async def _note_version(request: Request, console: Console) -> None:
    request.state.version = await console.version()


LIVE = [Depends(_note_version)]
"""Makes a page fetch itself again when the log has changed since."""
