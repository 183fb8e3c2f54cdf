"""What stands between a call that is due and its tool: permission, cache, key and credentials."""

from functools import partial

from backtrail.engine.agent import Agent
from backtrail.engine.keys import reserve
from backtrail.engine.respond import observe
from backtrail.engine.services import Services
from backtrail.engine.settle import refused
from backtrail.events import Error, Observation, Source
from backtrail.projections.state import OpenCall, RunState
from backtrail.tools.calling import awaitable
from backtrail.tools.durations import seconds
from backtrail.tools.invoke import Outcome, guarded, problem
from backtrail.tools.policy import Refresh
from backtrail.tools.tool import Arguments, Tool


async def answer_without_tool(
    services: Services, agent: Agent, state: RunState, call: OpenCall, tool: Tool, args: Arguments
) -> Observation | None:
    action = call.action
    if agent.permit and not call.has_child:
        asked = action.model_copy(update={"tool": tool.name})
        permit = partial(awaitable(agent.permit, "permit"), state, asked)
        answer = await guarded(permit, seconds(tool.timeout))
        if answer is not True:
            return refused(call, _denial(call, answer), services.clock())
    if tool.cache and (
        cached := await services.shelf.get(agent, state, tool, action.args, tool.cache)
    ):
        source: Source = "cache" if tool.name == action.tool else "fallback"
        return observe(agent, state, call, Outcome(cached[0]), services.clock(), source)[0]
    if action.key is not None and call.attempt == 0:
        return await reserve(services, agent, state, call, args)
    return None


def _denial(call: OpenCall, answer: object) -> Error:
    if isinstance(answer, Error):
        answer = f"the permission hook failed: {answer.message}"
    reason = f": {answer}" if isinstance(answer, str) and answer else "."
    return problem("flow", "auth", "NotPermitted", f"{call.tool} is not permitted{reason}")


async def renew_credentials(call: OpenCall, tool: Tool) -> Outcome | None:
    """If the policy has chosen that. An Outcome says that it failed."""
    if not (call.then and call.then.do == "refresh" and (cause := call.observed[-1].error)):
        return None
    for response in tool.policies[cause.kind].responses:
        if isinstance(response, Refresh):
            failure = await guarded(awaitable(response.renew, "refresh"), seconds(tool.timeout))
            if isinstance(failure, Error):
                message = f"Renewing the credentials of {tool.name} failed: {failure.message}"
                error = problem("tool", cause.kind, failure.type, message)
                return Outcome(error=error, happened=False)
    return None
