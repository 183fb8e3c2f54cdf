"""Observations that follow from the state alone, with no tool run. Pure; part of `decide`."""

from functools import partial

from backtrail.engine.agent import Agent
from backtrail.engine.turn import not_run
from backtrail.events import (
    Action,
    Error,
    LateResult,
    Message,
    Observation,
    Rejected,
    Resolved,
    Then,
)
from backtrail.projections.state import OpenCall, iso
from backtrail.tools.invoke import problem

SETTLE, RETRY = Then.model_construct(do="settle"), Then.model_construct(do="retry")


def settle(
    agent: Agent | None, call: OpenCall, now: float, stopping: bool, failed_write: Action | None
) -> Observation | None:
    """With no agent, nothing is taken as safe to repeat."""
    if call.answer:
        return _answered(call, call.answer, now)
    if call.phase == "started":
        return _lost(agent, call, now)
    if call.phase == "in_doubt" or (call.has_child and (agent is None or agent.tool_for(call))):
        return None
    if call.phase == "sleeping" and call.then and call.then.at and call.then.at <= now:
        return _about(call, now)(output=f"Slept until {iso(call.then.at)}.", source="engine")

    until = call.action.approve_by if call.phase == "approval" else call.then and call.then.at
    if stopping:
        error = problem("flow", "limit", "Stopped", "The run was stopped before this call ended.")
    elif call.phase in ("approval", "input") and until and until <= now:
        error = problem("flow", "timeout", "NoAnswer", "Nobody answered in time.")
    elif call.phase in ("approval", "ready") and agent and not agent.tool_for(call):
        message = f"The tool {call.tool} is gone from version {agent.version!r} of the agent."
        error = problem("flow", "not_found", "ToolGone", message)
    elif call.phase == "ready" and failed_write:
        message = (
            f"Not run, because {failed_write.tool}, which was asked before it, did not succeed."
        )
        error = problem("flow", "business_rule", "Skipped", message)
    else:
        return None
    return refused(call, error, now)


def from_record(call: OpenCall, now: float) -> Observation:
    assert call.recorded
    return _about(call, now)(attempt=1, output=call.recorded.output, source="record")


def refused(call: OpenCall, error: Error, now: float) -> Observation:
    """Close a call without a further attempt, unless an earlier one leaves it in doubt."""
    if call.uncertain or call.action.undoes:
        left = (
            "An earlier attempt may have taken effect." if call.uncertain else "Nothing is undone."
        )
        message = f"{error.message} {left}"
        doubt = problem("flow", "in_doubt", error.type, message)
        return _about(call, now)(error=doubt, source="engine", final=False, then=SETTLE)
    if call.phase in ("input", "sleeping"):
        last = call.observed[-1]
        # A write that returned its wait has run, so a run that stops takes it back.
        made = call.action.undoable and not last.error and error.type == "Stopped"
        return _about(call, now)(error=error, source="engine", happened=made or last.happened)
    return not_run(call.action, error, now, call.attempt + 1)


def _lost(agent: Agent | None, call: OpenCall, now: float) -> Observation:
    tool = agent.tool_for(call) if agent else None
    # Both versions of the code must agree that it is safe.
    repeatable = tool is not None and tool.effect == call.action.effect == "idempotent"
    repeatable |= call.action.child
    message = f"The worker was lost while {call.tool} ran, so it may or may not have taken effect."
    return _about(call, now)(
        error=problem("flow", "in_doubt", "WorkerLost", message),
        source="engine",
        final=False,
        then=RETRY if repeatable else SETTLE,
    )


def _answered(
    call: OpenCall, answer: Rejected | Resolved | Message | LateResult, now: float
) -> Observation:
    about = _about(call, now)
    if (
        isinstance(answer, LateResult)
        and answer.error
        and call.action.undoes
        and not answer.happened
    ):
        return about(error=answer.error, source="late", final=False, then=SETTLE)
    if isinstance(answer, LateResult):
        return about(
            output=answer.output, error=answer.error, happened=answer.happened, source="late"
        )
    if isinstance(answer, Message):
        asked = call.observed[-1]
        happened = bool(asked.happened) if asked.error else None  # so that it is not undone
        return about(output=answer.text, source="person", happened=happened)
    who, why = answer.by or "a person", f": {answer.reason}" if answer.reason else "."
    if isinstance(answer, Rejected):
        error = problem("flow", "business_rule", "Rejected", f"Rejected by {who}{why}")
        return not_run(call.action, error, now)
    if answer.happened:
        confirmed = f"It took effect, as confirmed by {who}{why}"
        return about(output=confirmed if answer.output is None else answer.output, source="person")
    error = problem("flow", "in_doubt", "DidNotHappen", f"It did not take effect, says {who}{why}")
    return about(error=error, happened=False, source="person", final=False, then=RETRY)


def _about(call: OpenCall, now: float) -> partial[Observation]:
    return partial(
        Observation, at=now, call_id=call.action.call_id, tool=call.tool, attempt=call.attempt
    )
