"""Loads and serves the triggers and projections of an APP, beside a worker or alone."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.loader import load_app
from backtrail.engine.engine import Engine
from backtrail.errors import InvalidInput
from backtrail.observability.feed.projections import Projection
from backtrail.observability.feed.triggers import Trigger


def load_parts(app: str) -> list[Agent | Trigger | Projection]:
    """Return the agents, triggers and projections that an APP holds."""
    found = load_app(app)
    parts: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    for part in parts:
        if not isinstance(part, Agent | Trigger | Projection):
            raise InvalidInput(
                f"{app} holds a {type(part).__name__}. Expected agents, triggers or projections."
            )
    names = [part.name for part in parts if isinstance(part, Projection)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InvalidInput(f"{app} has more than one projection named {twice[0]!r}.")
    return parts


@asynccontextmanager
async def serve_app(
    engine: Engine, app: str | None, *, feed: bool, backlog: bool = True
) -> AsyncIterator[None]:
    """Run the app's triggers and projections. `feed` adds the events and the commands."""
    parts = load_parts(app) if app else []
    served = [part for part in parts if not isinstance(part, Projection)]
    async with AsyncExitStack() as stack:
        if feed or any(isinstance(part, Trigger) for part in parts):
            from backtrail.observability.feed.service import Feed

            await stack.enter_async_context(
                Feed(engine, served, events=feed, commands=feed, backlog=backlog)
            )
        for part in parts:
            if isinstance(part, Projection):
                await stack.enter_async_context(part.following(engine))
        yield
