"""Observations that follow from the state alone, with no tool run. Pure; part of `decide`."""

from functools import partial

from backtrail.engine.agents.agent import Agent
from backtrail.engine.core.arguments import (
    NO_DEPS,
    arguments,
    broken_rule,
    needs_approval,
    recorded_args,
    rule_context,
)
from backtrail.engine.core.reply_events import not_run
from backtrail.events import (
    Action,
    Error,
    LateResult,
    Message,
    Observation,
    Rejected,
    Source,
    Then,
)
from backtrail.events.base import STOPPED
from backtrail.events.errors import make_error
from backtrail.projections.run.call_lifecycle import Answer, OpenCall
from backtrail.projections.run.state import RunState, iso
from backtrail.tools.execution.durations import seconds

SETTLE, RETRY = Then.model_construct(do="settle"), Then.model_construct(do="retry")


def settle(
    agent: Agent | None, call: OpenCall, now: float, stopping: bool, failed_write: Action | None
) -> Observation | None:
    """Return the Observation that a call gets with no attempt, if any.

    With no agent, nothing is taken as safe to repeat.
    """
    if call.answer:
        return _answered(call, call.answer, now)
    if call.phase == "started":
        return _lost(agent, call, now)
    if call.phase == "in_doubt" or (call.has_child and (agent is None or agent.tool_for(call))):
        return None
    if call.phase == "sleeping" and call.then and call.then.at and call.then.at <= now:
        return _about(call, now)(output=f"Slept until {iso(call.then.at)}.", source="engine")

    if stopping:
        error = make_error("flow", "limit", STOPPED, "The run was stopped before this call ended.")
    elif call.phase in ("approval", "input") and call.until and call.until <= now:
        error = make_error("flow", "timeout", "NoAnswer", "Nobody answered in time.")
    elif call.phase in ("approval", "ready") and agent and not agent.tool_for(call):
        message = f"The tool {call.tool} is gone from version {agent.version!r} of the agent."
        error = make_error("flow", "not_found", "ToolGone", message)
    elif call.phase == "ready" and failed_write:
        message = (
            f"Not run, because {failed_write.tool}, which was asked before it, did not succeed."
        )
        error = make_error("flow", "business_rule", "Skipped", message)
    else:
        return None
    return refused(call, error, now)


def from_record(call: OpenCall, now: float) -> Observation:
    """Answer a fork's write with the result that its parent recorded."""
    write = call.recorded
    assert write
    return _about(call, now)(attempt=1, output=write.output, data=write.data, source="record")


def newly_gated(agent: Agent, state: RunState, call: OpenCall, now: float) -> Observation | None:
    """Hold a call that today's `approve` rule gates, though the one that recorded it did not."""
    tool, action = agent.called(call.action), call.action
    if not (tool and tool.approve) or action.needs_approval or call.has_child or call.uncertain:
        return None
    if any(seen.then and seen.then.do == "approve" for seen in call.observed):
        return None
    try:
        args = arguments(tool, recorded_args(tool, action))
    except Exception:
        return None  # the attempt refuses them
    try:
        gated = needs_approval(tool, args, partial(rule_context, agent, state, action.call_id))
    except Exception as cause:
        error = broken_rule(agent, tool, cause)
        return None if error.type == NO_DEPS else refused(call, error, now)  # the attempt fails too
    why = f"{tool.name} has come to need approval since this call was asked for."
    return ask_approval(agent, call, why, now, "engine") if gated else None


def ask_approval(agent: Agent, call: OpenCall, why: str, now: float, source: Source) -> Observation:
    """Make a call wait for a person's approval of its next attempt."""
    until = now + seconds(agent.limits.wait) if agent.limits.wait else None
    then = Then(do="approve", at=until, detail=why)
    return _about(call, now)(source=source, final=False, then=then)


def maybe_undone(call: OpenCall, now: float) -> Observation:
    """Leave an undo of a held run in doubt: the run may have made it after its backup."""
    message = (
        f"The run is restored from a backup, and {call.tool} may have run since that was made."
    )
    doubt = make_error("flow", "in_doubt", "Restored", message)
    return _about(call, now)(error=doubt, source="engine", final=False, then=SETTLE)


def refused(call: OpenCall, error: Error, now: float) -> Observation:
    """Close a call without a further attempt, unless an earlier one leaves it in doubt."""
    if call.uncertain or call.action.undoes:
        left = (
            "An earlier attempt may have taken effect." if call.uncertain else "Nothing is undone."
        )
        message = f"{error.message} {left}"
        doubt = make_error("flow", "in_doubt", error.type, message)
        return _about(call, now)(error=doubt, source="engine", final=False, then=SETTLE)
    if call.phase in ("input", "sleeping"):
        last = call.observed[-1]
        # A write that returned its wait has run, so a run that stops takes it back.
        made = call.action.undoable and not last.error and error.is_stop
        return _about(call, now)(error=error, source="engine", happened=made or last.happened)
    return not_run(call.action, error, now, call.attempt + 1)


def _lost(agent: Agent | None, call: OpenCall, now: float) -> Observation:
    tool = agent.tool_for(call) if agent else None
    # Both versions of the code must agree that it is safe.
    repeatable = tool is not None and tool.effect == call.action.effect == "idempotent"
    repeatable |= call.action.child
    message = f"The worker was lost while {call.tool} ran, so it may or may not have taken effect."
    return _about(call, now)(
        error=make_error("flow", "in_doubt", "WorkerLost", message),
        source="engine",
        final=False,
        then=RETRY if repeatable else SETTLE,
    )


def _answered(call: OpenCall, answer: Answer, now: float) -> Observation:
    about = _about(call, now)
    if isinstance(answer, LateResult) and call.action.undoes and answer.write_outcome != "made":
        return about(error=answer.error, source="late", final=False, then=SETTLE)
    if isinstance(answer, LateResult):
        return about(
            output=answer.output, error=answer.error, happened=answer.happened, source="late"
        )
    if isinstance(answer, Message):
        asked = call.observed[-1]
        happened = bool(asked.happened) if asked.error else None  # so that it is not undone
        return about(output=answer.content, source="person", happened=happened)
    who, why = answer.by or "a person", f": {answer.reason}" if answer.reason else "."
    if isinstance(answer, Rejected):
        error = make_error("flow", "business_rule", "Rejected", f"Rejected by {who}{why}")
        return not_run(call.action, error, now, call.attempt + 1)
    if answer.happened:
        confirmed = f"It took effect, as confirmed by {who}{why}"
        return about(output=confirmed if answer.output is None else answer.output, source="person")
    error = make_error(
        "flow", "in_doubt", "DidNotHappen", f"It did not take effect, says {who}{why}"
    )
    return about(error=error, happened=False, source="person", final=False, then=RETRY)


def _about(call: OpenCall, now: float) -> partial[Observation]:
    return partial(
        Observation, at=now, call_id=call.action.call_id, tool=call.tool, attempt=call.attempt
    )
