"""Results of writes that come too late, from a thread that timed out or a fenced worker."""

import asyncio
import inspect
from concurrent.futures import Future
from typing import Any

from backtrail.engine.runtime import interventions
from backtrail.engine.runtime.services import Services
from backtrail.events import LateResult, Observation
from backtrail.tools.context import ToolContext
from backtrail.tools.invoke import Outcome, raised, returned
from backtrail.tools.tool import Tool


async def wait_for_thread(
    services: Services, tool: Tool, ctx: ToolContext, attempt: Observation, thread: Future[Any]
) -> None:
    """Record the result of a thread that timed out, once it has one."""
    try:
        result = await asyncio.wrap_future(thread)
        if inspect.isawaitable(result):
            return  # a sync wrapper only began the work, so its end says nothing
        outcome = returned(tool, ctx, result)
    except Exception as error:
        outcome = raised(tool, ctx, error)
    if not (outcome.in_doubt or outcome.wait):
        await append_late(services, ctx.run_id, attempt, outcome)


async def append_late(
    services: Services, run_id: str, attempt: Observation, result: Outcome | Observation
) -> None:
    """Append a result to a run that this process may no longer hold."""
    late = LateResult(
        at=services.clock(),
        call_id=attempt.call_id,
        tool=attempt.tool,
        attempt=attempt.attempt,
        output=result.output,
        error=result.error,
        happened=result.happened,
    )
    await interventions.append(services, run_id, late)
