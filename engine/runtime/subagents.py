"""Sub-agents: a call whose work is a run of its own, named `<parent run>/<call>`.

The parent drives its child in the same process. When the child waits, so does the parent, and
then any worker may go on with the child, and tells the parent.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.core import limits
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict
from backtrail.engine.runtime import interventions
from backtrail.engine.runtime.loading import load, run_journal
from backtrail.engine.runtime.run_start import started
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.subagent_updates import passed_up
from backtrail.engine.runtime.trace_context import call_traceparent
from backtrail.engine.runtime.writer import Writer
from backtrail.errors import InvalidInput
from backtrail.events import START, Error, Kind, Observation, Parent, Position, Spent, Then
from backtrail.events.base import STOPPED
from backtrail.events.errors import make_error
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState, child_id

DriveChild: TypeAlias = Callable[[Agent, RunState, Position], Awaitable[RunState]]

_FIRST_LOOK, _LONGEST_SLEEP = 30, 3600  # only in case the child's word to its parent is lost


async def run_child(
    services: Services,
    agent: Agent,
    writer: Writer,
    call: OpenCall,
    tool: AgentTool,
    drive_until_idle: DriveChild,
) -> Observation:
    """Start or resume a sub-agent's run, drive it, and return the call's Observation."""
    parent, now = writer.state, services.clock()
    link = _link(agent, parent, call)
    run_id = child_id(parent.id, call.action.call_id)
    if link.depth_left < 0:
        message = f"{tool.name} was not started: sub-agents are nested to their depth limit."
        return _not_started(call, now, "limit", "DepthLimit", message)
    try:
        journal = run_journal(run_id)
        start = await started(
            services,
            tool.agent,
            call.action.args["task"],
            parent=link,
            deadline=limits.deadline(agent, parent),
            metadata=parent.metadata,
            tenant=parent.tenant,
            traceparent=call_traceparent(parent, call.action.call_id),
            fork=parent.fork and parent.fork.for_child(),
        )
    except InvalidInput as error:
        return _not_started(call, now, "internal", "BadChild", str(error))
    with suppress(Conflict):
        await services.log.append(journal, START, [encode(start)[1]])
    child, end = await load(services.log, run_id)
    if not child.parent or child.parent.run_id != parent.id or child.agent != tool.agent.name:
        message = f"The id {run_id!r} belongs to another run."
        return _not_started(call, now, "internal", "BadChild", message)

    # A cancellation that came before the child existed could not reach it.
    await writer.catch_up()
    if (writer.state.cancel or writer.state.fatal) and not (child.ended or child.cancel):
        await interventions.stop_children(services, writer.state)
        child, end = await load(services.log, run_id)
    child = await drive_until_idle(tool.agent, child, end)
    return _outcome(call, child, services.clock())


def _link(agent: Agent, parent: RunState, call: OpenCall) -> Parent:
    """Children that run together share what is left of the budget equally."""
    tokens, cost = limits.budget(agent, parent)
    sharing = sum(other.action.child for other in parent.calls.values())
    above = parent.parent.depth_left if parent.parent else agent.limits.depth
    return Parent(
        run_id=parent.id,
        call_id=call.action.call_id,
        depth_left=min(above, agent.limits.depth) - 1,
        tokens=None if tokens is None else max(tokens - sum(parent.tokens[:2]), 0) // sharing,
        cost=None if cost is None else max(cost - (parent.cost or 0), 0) / sharing,
    )


def _outcome(call: OpenCall, child: RunState, now: float) -> Observation:
    if not child.ended:
        delay = min(_FIRST_LOOK * 2 ** min(len(call.observed), 10), _LONGEST_SLEEP)
        at = (
            now + 0.001
            if child.status == "running"
            else min(now + delay, child.wake_at or now + delay)
        )
        detail = f"The run {child.id!r} is {child.status}."
        then = Then(do="queue", at=at, detail=detail, waits=passed_up(call, child))
        return _seen(call, now, final=False, then=then)
    spent = Spent(usage=child.usage, cost=child.cost)
    if child.status == "completed":
        return _seen(call, now, output=child.output, spent=spent)
    cause = child.error or Error(layer="flow", kind="limit", type=STOPPED, message="cancelled")
    error = cause.model_copy(update={"message": f"{child.agent} did not finish: {cause.message}"})
    return _seen(call, now, output=child.output, error=error, spent=spent)


def _not_started(call: OpenCall, now: float, kind: Kind, name: str, message: str) -> Observation:
    return _seen(call, now, error=make_error("flow", kind, name, message), happened=False)


def _seen(call: OpenCall, now: float, **fields: object) -> Observation:
    known = {
        "at": now,
        "call_id": call.action.call_id,
        "tool": call.tool,
        "attempt": call.attempt + 1,
    }
    return Observation.model_validate(known | fields)
