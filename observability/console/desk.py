"""What the pages and the API share: the engine, the review, the debugger and the user's agents."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

from fastapi import Depends, Request

from backtrail.engine.agent import Agent
from backtrail.engine.app import load_agents
from backtrail.engine.engine import Engine
from backtrail.engine.loading import run_journal
from backtrail.engine.replay.debugger import Debugger
from backtrail.engine.replay.recording import Recording, Recordings
from backtrail.engine.review import Review
from backtrail.errors import InvalidInput
from backtrail.events import START, Position
from backtrail.observability.console.rendering import LITERAL
from backtrail.projections.analytics.sandbox import Table

T = TypeVar("T")

_QUERIES_AT_ONCE = 2  # each is a process with up to 1 GB
_KEPT_RESULTS, _KEPT_RUNS = 64, 4
_KEPT_SECONDS = 60
"""Some figures, such as an approval's age, change with no event."""


class Desk:
    def __init__(
        self, engine: Engine, app: str | None = None, pins: Path = Path("tests/pinned")
    ) -> None:
        self.engine, self.app, self.pins = engine, app, pins
        self.clock = engine.services.clock
        self.review, self.debugger = Review(engine, clock=self.clock), Debugger(engine)
        self.agents = load_agents(app) if app else []
        self.by_name = {kin.name: kin for agent in self.agents for kin in agent.family}
        self._recordings = Recordings(engine.services)
        self._results: dict[Hashable, asyncio.Future[Any]] = {}
        self._results_of: Hashable = None
        self._queries = asyncio.Semaphore(_QUERIES_AT_ONCE)
        self._runs: dict[str, tuple[Recording, Position]] = {}

    def agent(self, name: str | None) -> Agent:
        """With no name, the only one."""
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

    async def version(self) -> str:
        """Changes whenever the log does."""
        return str(sum(await self.engine.log.ends()))

    async def ask(self, read: Callable[..., Awaitable[T]], /, *args: Any, **options: Any) -> T:
        """Read the tables. Until the log changes, everyone who asks the same shares the answer."""
        if (now := (await self.version(), self.clock() // _KEPT_SECONDS)) != self._results_of:
            self._results, self._results_of = {}, now
        results, key = self._results, (read, args, *options.items())
        answer = results.pop(key, None) or asyncio.ensure_future(read(*args, **options))
        _keep(results, key, answer, _KEPT_RESULTS)
        try:
            result: T = await asyncio.shield(answer)
        except Exception:
            results.pop(key, None)
            raise
        return result

    async def query(self, sql: str, timeout: float) -> Table:
        async with self._queries:
            return await self.review.table(sql, timeout=timeout)

    async def recording(self, run_id: str) -> Recording:
        """Stepping through a long run reads it once."""
        log, journal = self.engine.log, run_journal(run_id)
        known, end = self._runs.pop(run_id, (None, START))
        if not known or (await log.read(journal, end)).events:
            events, end = await log.read(journal)
            known = await self._recordings.one(run_id, events)
        _keep(self._runs, run_id, (known, end), _KEPT_RUNS)
        return known


def _keep(cache: dict[Any, T], key: Hashable, value: T, most: int) -> None:
    cache[key] = value
    if len(cache) > most:
        del cache[next(iter(cache))]


async def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


async def _run_id(run: str) -> str:
    return unquote(run.removeprefix(LITERAL))


TheDesk = Annotated[Desk, Depends(_desk)]
RunId = Annotated[str, Depends(_run_id)]
