"""What the pages and the API share: the engine, the review, the debugger and the user's agents."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import unquote

from fastapi import Depends, Request

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.loader import load_agents
from backtrail.engine.debugging.debugger import Debugger
from backtrail.engine.engine import Engine
from backtrail.engine.replay.recording import Recording, Recordings
from backtrail.engine.review.review import Review
from backtrail.engine.runtime.loading import run_journal
from backtrail.errors import InvalidInput
from backtrail.events import START, Position
from backtrail.observability.console.facets import Facets, with_facets
from backtrail.observability.console.queries import Queries
from backtrail.observability.console.rendering import LITERAL
from backtrail.projections.review.view import View

T = TypeVar("T")

_KEPT_RUNS = 4


class ConsoleServices:
    """The objects that all requests to one console share."""

    def __init__(
        self, engine: Engine, app: str | None = None, pins: Path = Path("tests/pinned")
    ) -> None:
        self.engine, self.app, self.pins = engine, app, pins
        self.clock = engine.services.clock
        self.review, self.debugger = Review(engine, clock=self.clock), Debugger(engine)
        self.agents = load_agents(app) if app else []
        self.by_name = {kin.name: kin for agent in self.agents for kin in agent.family}
        self._recordings = Recordings(engine.services)
        self.queries = Queries(self.review)
        self._runs: dict[str, tuple[Recording, Position]] = {}

    def agent(self, name: str | None) -> Agent:
        """Return the agent of that name, or with no name, the only one."""
        if not self.agents:
            raise InvalidInput("This needs the agent's code. Start `backtrail serve APP`.")
        if name is None and len(self.agents) == 1:
            return self.agents[0]
        if name is None or name not in self.by_name:
            found = "none" if name is None else repr(name)
            raise InvalidInput(f"Expected an agent among {', '.join(self.by_name)}; found {found}.")
        return self.by_name[name]

    def agent_of(self, recording: Recording) -> Agent:
        name, imported = recording.start.agent, recording.start.imported
        return self.agent(None if imported and name not in self.by_name else name)

    async def recording(self, run_id: str) -> Recording:
        """Return a run's recording. It is cached, so stepping through a run reads it once."""
        log, journal = self.engine.log, run_journal(run_id)
        known, end = self._runs.pop(run_id, (None, START))
        if not known or (await log.read(journal, end)).events:
            events, end = await log.read(journal)
            known = await self._recordings.one(run_id, events)
        self._runs[run_id] = known, end
        if len(self._runs) > _KEPT_RUNS:
            del self._runs[next(iter(self._runs))]
        return known

    async def read(self, read: Callable[[View], T]) -> tuple[T, Facets]:
        """Return the result of `read` and the filters' choices, from one view of the tables."""
        return await self.review.read(partial(with_facets, read))

    async def version(self) -> str:
        """Return a value that changes whenever the log does."""
        return str(sum(await self.engine.log.ends()))


async def _console(request: Request) -> ConsoleServices:
    console: ConsoleServices = request.app.state.console
    return console


async def _run_id(run: str) -> str:
    return unquote(run.removeprefix(LITERAL))


Console = Annotated[ConsoleServices, Depends(_console)]
RunId = Annotated[str, Depends(_run_id)]


async def _note_version(request: Request, console: Console) -> None:
    request.state.version = await console.version()


LIVE = [Depends(_note_version)]
"""Makes a page fetch itself again when the log has changed since."""
