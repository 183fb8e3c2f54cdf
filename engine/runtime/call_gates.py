"""What stands between a call that is due and its tool: permission, cache, key and credentials."""

from functools import partial

from backtrail.engine.agents.agent import Agent
from backtrail.engine.core.outcome_events import observe
from backtrail.engine.core.settle import refused
from backtrail.engine.log.protocol import Conflict, Log
from backtrail.engine.runtime.business_keys import reserve
from backtrail.engine.runtime.services import Services
from backtrail.errors import LostCommits
from backtrail.events import Error, Journal, Observation, Position, Source
from backtrail.events.errors import make_error
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.awaitable import awaitable
from backtrail.tools.execution.durations import seconds
from backtrail.tools.invoke import Outcome, guarded
from backtrail.tools.policy import Refresh
from backtrail.tools.tool import Arguments, Tool


async def answer_without_tool(
    services: Services, agent: Agent, state: RunState, call: OpenCall, tool: Tool, args: Arguments
) -> Observation | None:
    """Return the Observation of a call that is not permitted, is cached, or has a used key."""
    action = call.action
    if agent.permit and not call.has_child:
        asked = action.model_copy(update={"tool": tool.name})
        permit = partial(awaitable(agent.permit, "permit"), state, asked)
        answer = await guarded(permit, seconds(tool.timeout))
        if answer is not True:
            return refused(call, _denial(call, answer), services.clock())
    if services.world and (seen := await services.world.answer(agent, state, call, tool, args)):
        return seen
    if tool.cache and (
        cached := await services.result_cache.get(agent, state, tool, action.args, tool.cache)
    ):
        source: Source = "cache" if tool.name == action.tool else "fallback"
        return observe(agent, state, call, Outcome(cached[0]), services.clock(), source)[0]
    if action.key is not None and call.attempt == 0:
        return await reserve(services, agent, state, call, args)
    return None


async def refuse_claim_after_loss(log: Log, agent: Agent, run_id: str, end: Position) -> None:
    """Raise `LostCommits`, before anything is stored, for a run that might come to a write."""
    tools = (each for called in agent.tools for each in (called, *called.fallbacks.values()))
    try:
        if any(tool.effect != "read" for tool in tools):
            await log.refuse_after_loss(starting=None if end.seq else Journal(run_id))
    except LostCommits:
        if (await log.read(Journal(run_id), end)).events:
            raise Conflict from None  # it may have ended, and its result can still be read
        raise


def _denial(call: OpenCall, answer: object) -> Error:
    if isinstance(answer, Error):
        answer = f"the permission hook failed: {answer.message}"
    reason = f": {answer}" if isinstance(answer, str) and answer else "."
    return make_error("flow", "auth", "NotPermitted", f"{call.tool} is not permitted{reason}")


async def renew_credentials(call: OpenCall, tool: Tool) -> Outcome | None:
    """Call the policy's `Refresh` function if it is due. Return an Outcome if that fails."""
    if not (call.then and call.then.do == "refresh" and (cause := call.observed[-1].error)):
        return None
    for response in tool.policies[cause.kind].responses:
        if isinstance(response, Refresh):
            failure = await guarded(awaitable(response.renew, "refresh"), seconds(tool.timeout))
            if isinstance(failure, Error):
                message = f"Renewing the credentials of {tool.name} failed: {failure.message}"
                error = make_error("tool", cause.kind, failure.type, message)
                return Outcome(error=error, happened=False)
    return None
