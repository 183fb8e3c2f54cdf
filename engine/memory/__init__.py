"""Long-term memory, offered to a model as a read tool so that what it recalled is in the log."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from backtrail.engine.engine import Engine
from backtrail.engine.runtime.services import Services
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.events import START, Position
from backtrail.events.values import valid_text
from backtrail.projections.memory.decisions import RECALL_TOOL, TRIGGER_CHARS
from backtrail.projections.memory.embedding import DEFAULT_MODEL, Embedder, LocalModel
from backtrail.projections.memory.results import Recollection
from backtrail.projections.memory.scopes import scope, scope_of
from backtrail.projections.memory.store import FOLDER, Outdated, Store, erase
from backtrail.tools.context import ToolContext
from backtrail.tools.execution.durations import Seconds, seconds
from backtrail.tools.function import tool

if TYPE_CHECKING:
    from backtrail.projections.memory.knowledge import Entry
    from backtrail.projections.memory.search import Index

_KNOWLEDGE_SECONDS = 600
"""New failures can show that a fix has regressed, so entries are read again this often."""


def erase_memory(home: str | Path) -> None:
    """Delete the cache of every memory in this home. The next recall makes it again."""
    erase(Path(home))


@dataclass
class _Session:
    """What a memory keeps in this process for one open engine."""

    index: "Index"
    catch_up_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    review_end: Position = START
    any_marked: bool = False
    knowledge: list["Entry"] = field(default_factory=list)
    knowledge_as_of: object = None


class Memory:
    """Lets an agent recall similar past decisions and known fixes. Give it `memory.tool`.

    Nothing is saved to a memory: it is a view of the log.
    """

    def __init__(
        self,
        *,
        ttl: Seconds = timedelta(days=90),
        limit: int = 5,
        min_similarity: float = 0.4,
        model: str | Embedder = DEFAULT_MODEL,
        timeout: Seconds = 120.0,
    ) -> None:
        if not (seconds(ttl) > 0 and limit >= 1 and -1 <= min_similarity <= 1):
            raise InvalidInput(
                "A Memory needs a ttl above zero, a limit of at least 1, and a min_similarity "
                f"from -1 to 1. Found {ttl}, {limit} and {min_similarity}."
            )
        if not find_spec("fastembed" if isinstance(model, str) else "numpy"):
            raise BacktrailError(
                'Long-term memory needs the `memory` extra: pip install ".[memory]" in a checkout.'
            )
        self._ttl, self._limit, self._floor = seconds(ttl), limit, min_similarity
        self._embedder = LocalModel(model) if isinstance(model, str) else model
        self._sessions: WeakKeyDictionary[Services, _Session] = WeakKeyDictionary()
        self.tool = tool(self._tool, name=RECALL_TOOL, effect="read", timeout=timeout)

    async def recall(
        self,
        engine: Engine,
        situation: str,
        *,
        agent: str,
        user: object = None,
        tenant: str | None = None,
    ) -> Recollection:
        """Return what `tool` would give a run of this agent for this user."""
        return await self._recall(engine, situation, agent, scope(agent, user, tenant))

    async def _tool(self, ctx: ToolContext, situation: str) -> Recollection:
        """Recall what was decided in similar situations, how well it went, and known fixes.

        Args:
            situation: The task or the error at hand, in a sentence.
        """
        run_scope = await scope_of(ctx.run, ctx.engine.load)
        return await self._recall(ctx.engine, situation, ctx.run.agent, run_scope)

    async def _recall(self, engine: Engine, situation: str, agent: str, scope: str) -> Recollection:
        from backtrail.projections.memory import search

        if not situation.strip():
            raise InvalidInput("Describe the situation to recall: the text is empty.")
        session = self._sessions.setdefault(engine.services, _Session(search.Index()))
        since = engine.services.clock() - self._ttl
        text = valid_text(situation[:TRIGGER_CHARS])
        [query] = await asyncio.to_thread(search.embed, self._embedder, [text])

        def look_up(store: Store) -> Recollection:
            near = session.index.near(store, scope, query, self._floor)
            fixes = [
                (entry.fix, entry.vectors)
                for entry in session.knowledge
                if agent in entry.agents and entry.resolved_at >= since
            ]
            knowledge = search.closest_fixes(fixes, query, self._floor, self._limit)
            return search.recollect(store, near, since, self._limit, knowledge)

        while True:
            with suppress(Outdated):
                async with session.catch_up_lock:
                    store = await self._caught_up(engine, session)
                while await asyncio.to_thread(
                    search.embed_some, store, self._embedder, scope, since
                ):
                    pass  # each batch is kept, so a recall that times out is not wasted
                return await asyncio.to_thread(look_up, store)

    async def _caught_up(self, engine: Engine, session: _Session) -> Store:
        from backtrail.engine.review.review import JOURNAL, Review
        from backtrail.projections.memory.catchup import catch_up
        from backtrail.projections.memory.knowledge import entries

        store = await asyncio.to_thread(
            Store.open, engine.home / FOLDER, self._embedder.name, await engine.log.edition()
        )
        await catch_up(store, engine.log, engine.load)
        events, session.review_end = await engine.log.read(JOURNAL, session.review_end)
        session.any_marked |= any(event.type == "mode.marked" for event in events)
        as_of = store.epoch, session.review_end, engine.services.clock() // _KNOWLEDGE_SECONDS
        if session.any_marked and as_of != session.knowledge_as_of:
            modes = await Review(engine, clock=engine.services.clock).modes()
            session.knowledge = await asyncio.to_thread(list, entries(modes, self._embedder))
            session.knowledge_as_of = as_of
        return store
