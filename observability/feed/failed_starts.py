"""A message or a tick that cannot start its agent becomes a failed run, so that it is seen."""

import logging
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from backtrail.engine.agents.agent import Agent
from backtrail.engine.engine import Engine
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict
from backtrail.engine.runtime.commands import Submit
from backtrail.engine.runtime.loading import run_journal
from backtrail.errors import InvalidInput
from backtrail.events import START, Error, Json, RunEnded, RunStarted
from backtrail.events.errors import explain
from backtrail.tools.secrets.masking import refuse_in_name

logger = logging.getLogger("backtrail.feed")


def checked_tenant(tenant: str | None) -> str | None:
    """Return the tenant, or raise `InvalidInput` if no run could have it."""
    try:
        Submit.model_validate({"tenant": tenant})
    except ValidationError as error:
        raise InvalidInput(f"That is no tenant's name: {explain(error)}.") from None
    refuse_in_name("tenant", tenant or "")
    return tenant


async def record_failed_start(
    engine: Engine,
    agent: Agent[Any, Any],
    run_id: str,
    cause: Exception,
    *,
    what: str,
    error_type: str,
    **start: Json,
) -> None:
    """Record a run that fails at once. `start` has the fields of its first event."""
    now = engine.services.clock()
    message = f"{what} could not start the agent. {type(cause).__name__}: {explain(cause)}"
    error = Error(layer="flow", kind="invalid_input", type=error_type, message=message)
    started = RunStarted(at=now, agent=agent.name, version=agent.version, **start)
    events = [encode(started)[1], encode(RunEnded(at=now, status="failed", error=error))[1]]
    with suppress(Conflict):
        await engine.log.append(run_journal(run_id), START, events)
        logger.warning("%s could not start its agent: see run %s.", what, run_id)
