"""A session of the SDK, read once when a run begins, and added to by a write when it answers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import agents
from agents import RunConfig, Session

from backtrail.engine.flows.failures import call_failed
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import storable
from backtrail.integrations.openai_agents.running import TeamRun
from backtrail.integrations.wrapped_tools import Declared, ToolsOptions

_READ, _SAVE = "read_session", "save_session"
DECLARED = {_READ: Declared("Read the session."), _SAVE: Declared("Add to the session.")}
OPTIONS: ToolsOptions = {_READ: {"effect": "read"}}


def refuse_if_unsound(name: str, session: object, config: RunConfig | None) -> None:
    """Raise for a session that the SDK would treat in a way that is not recorded."""
    if not (callable(session) or isinstance(session, Session)):
        raise InvalidInput(f"Agent {name}: `session` takes a session, or a function of the run.")
    if isinstance(session, agents.OpenAIResponsesCompactionSession):
        raise InvalidInput(f"Agent {name}: a session that compacts itself cannot be made durable.")
    if config and config.session_input_callback:
        raise InvalidInput(f"Agent {name}: `session_input_callback` cannot be made durable.")


async def read(run: TeamRun, session: Session, config: RunConfig) -> list[Json]:
    """Return the session's items as they were when the run began."""
    limit = getattr(config.session_settings, "limit", None)
    return list(await _call(run, _READ, session, partial(session.get_items, limit)))


async def save(run: TeamRun, session: Session, items: list[Any]) -> None:
    """Add items to the session. A fork is a trial, and leaves it alone."""
    if not (fork := run.flow.run.fork) or fork.redrive or fork.eval:
        await _call(run, _SAVE, session, partial(session.add_items, items))


async def _call(run: TeamRun, name: str, session: Session, work: Callable[[], Any]) -> Json:
    seen = await run.call_code(name, {"session_id": session.session_id}, name, lambda *_: work())
    if seen.error:
        raise call_failed(seen)
    return storable(seen.output)
