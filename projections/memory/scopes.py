"""Whose memory a run reads and adds to."""

from collections.abc import Awaitable, Callable
from itertools import chain
from typing import TypeAlias

from backtrail.events.values import as_text
from backtrail.projections.run.state import RunState

Load: TypeAlias = Callable[[str], Awaitable[RunState]]


def scope(agent: str, user: object, tenant: str | None = None) -> str:
    """Return the key of one agent's memory of one user. Runs with no user share a key."""
    return as_text([agent, None if user is None else as_text(user), *filter(None, [tenant])])


async def scope_of(run: RunState, load: Load) -> str:
    """Return the key of the memory that a run reads and adds to."""
    return scope(run.agent, await _user(run, load), run.tenant)


async def _user(run: RunState, load: Load) -> object:
    """A run that names no user belongs to the user of its conversation, or of its parent."""
    for each in chain([run], reversed(run.earlier)):
        if (user := (each.metadata or {}).get("user")) is not None:
            return user
    if run.continues and not run.earlier:
        return await _user(await load(run.id), load)
    return run.parent and await _user(await load(run.parent.run_id), load)
