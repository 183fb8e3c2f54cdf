"""Loads and serves the triggers, schedules and projections of an APP, beside a worker or alone."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.loader import load_app
from backtrail.engine.engine import Engine
from backtrail.errors import InvalidInput
from backtrail.observability.feed.projections import Projection
from backtrail.observability.feed.schedules import Schedule, running_schedules
from backtrail.observability.feed.triggers import Trigger


def load_parts(app: str) -> list[Agent | Trigger | Schedule | Projection]:
    """Return the agents, triggers, schedules and projections that an APP holds."""
    found = load_app(app)
    parts: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    for part in parts:
        if not isinstance(part, Agent | Trigger | Schedule | Projection):
            raise InvalidInput(
                f"{app} holds a {type(part).__name__}. "
                "Expected agents, triggers, schedules or projections."
            )
    views = [part for part in parts if isinstance(part, Projection)]
    names = [each.cursor_name for each in views]
    if twice := [each.name for each in views if names.count(each.cursor_name) > 1]:
        raise InvalidInput(f"{app} has more than one projection named {twice[0]!r}.")
    return parts


@asynccontextmanager
async def serve_app(
    engine: Engine,
    app: str | None,
    *,
    feed: bool,
    backlog: bool = True,
    tenant: str | None = None,
    metadata: Mapping[str, object] | None = None,
) -> AsyncIterator[None]:
    """Run the app's triggers, schedules and projections. `feed` adds events and commands."""
    parts = load_parts(app) if app else []
    served = [part for part in parts if not isinstance(part, Projection)]
    async with AsyncExitStack() as stack:
        if feed or any(isinstance(part, Trigger) for part in parts):
            from backtrail.observability.feed.service import Feed

            await stack.enter_async_context(
                Feed(
                    engine,
                    served,
                    events=feed,
                    commands=feed,
                    backlog=backlog,
                    tenant=tenant,
                    metadata=metadata,
                )
            )
        else:
            await stack.enter_async_context(running_schedules(engine, parts))
        for part in parts:
            if isinstance(part, Projection):
                await stack.enter_async_context(part.following(engine))
        yield
