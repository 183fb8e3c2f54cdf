"""A session of the SDK, read once when a run begins, and added to by a write when it answers."""

from typing import Any

import agents
from agents import RunConfig, Session

from backtrail.engine.flows.failures import call_failed
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.integrations.openai_agents.models import TeamRun
from backtrail.integrations.wrapped_tools import Declared
from backtrail.tools.context import ToolContext

SAVE = "save_session"
DECLARED = Declared("Add the run's messages to its session.")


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
    items: list[Json] = await run.flow.record("session", lambda: session.get_items(limit))
    return items


async def save(run: TeamRun, session: Session, items: list[Any]) -> None:
    """Add items to the session. A fork or an eval is a trial, and leaves it alone."""
    if (fork := run.flow.run.fork) and not fork.redrive:
        return

    async def perform(_: ToolContext, __: dict[str, Any]) -> None:
        await session.add_items(items)

    args = {"session_id": session.session_id, "items": len(items)}
    if (seen := await run.call_code(SAVE, args, SAVE, perform)).error:
        raise call_failed(seen)
