"""Turn the outcome of an attempt into Observations, and choose what follows. Pure."""

from dataclasses import replace
from itertools import pairwise

from backtrail.engine.agents.agent import Agent
from backtrail.events import Error, Json, Observation, Source, Then
from backtrail.events.errors import explain, make_error
from backtrail.projections.run.call_lifecycle import RETRIES, TRIGGERS, OpenCall
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.durations import seconds
from backtrail.tools.invoke import Outcome
from backtrail.tools.policy import BREAKER_OPEN, LAST_GOOD, FailedAttempt
from backtrail.tools.tool import Tool


def observe(
    agent: Agent,
    state: RunState,
    call: OpenCall,
    outcome: Outcome,
    now: float,
    source: Source,
    last_good: tuple[Json] | None = None,
    **measured: Json,
) -> list[Observation]:
    """Return an attempt's Observations. `measured` holds more of their fields, like `seconds`."""
    then, final = None, True
    if outcome.wait:
        try:
            then, final = outcome.wait.then(now), False
        except (ValueError, TypeError) as error:
            invalid = make_error("observation", "bad_output", "InvalidResult", explain(error))
            outcome = Outcome(error=invalid, happened=True)
    if outcome.error:
        then, final = _choose(
            agent, state, call, outcome, outcome.error, now, last_good is not None
        )
    if then and then.do in ("ask", "approve") and then.at is None and agent.limits.wait:
        then = then.model_copy(update={"at": now + seconds(agent.limits.wait)})
    seen = Observation(
        at=now,
        call_id=call.action.call_id,
        tool=call.tool,
        attempt=call.attempt + 1,
        output=outcome.output,
        error=outcome.error,
        final=final,
        source=source,
        happened=outcome.happened,
        declined=outcome.declined,
        then=then,
        retry_after=outcome.retry_after,
        **measured,
    )
    if not (last_good and then and then.tool == LAST_GOOD):
        return [seen]
    stale = Observation(
        at=now,
        call_id=seen.call_id,
        tool=call.action.tool,
        attempt=seen.attempt + 1,
        output=last_good[0],
        source="last_good",
    )
    return [seen, stale]


def _choose(
    agent: Agent,
    state: RunState,
    call: OpenCall,
    outcome: Outcome,
    error: Error,
    now: float,
    has_last_good: bool,
) -> tuple[Then | None, bool]:
    """What follows a failed attempt, and whether its Observation is final."""
    called, tool = agent.called(call.action), agent.tool_for(call)
    assert called
    assert tool
    reads, refused = tool.effect == "read", outcome.happened is False
    # A repeat that is turned away says nothing of the attempt before it.
    doubtful = not reads and (outcome.in_doubt or (call.uncertain and not outcome.happened))
    worth_repeating = not outcome.happened or error.kind == "check_failed"
    failure = FailedAttempt(
        tool=tool.name,
        error=error,
        now=now,
        earlier=call.observed,
        retry_after=outcome.retry_after,
        repeatable=reads or refused or (tool.effect == "idempotent" and worth_repeating),
        harmless=reads or (refused and not call.uncertain),
        streak=_streak(state, call, tool, error, now),
        has_last_good=has_last_good,
        seed=f"{state.id} {call.action.call_id}",
    )
    then = tool.policies[error.kind].choose(failure)
    if error.type == BREAKER_OPEN and any(seen.source == "person" for seen in call.observed):
        # A person has asked for another attempt, so it waits for one.
        return Then(
            do="wait", at=now + max(outcome.retry_after or 0, 1), detail=error.message
        ), False
    if tool is not called and not (then and then.do in RETRIES):
        # A fallback may retry by its own rules. What comes after it is for the called tool to say.
        cause = next(o.error for o in reversed(call.observed) if o.tool == called.name and o.error)
        streak = _streak(state, call, called, cause, now)
        inherited = replace(failure, tool=called.name, error=cause, repeatable=False, streak=streak)
        then = called.policies[cause.kind].choose(inherited)
    failed_undo = call.action.undoes and not outcome.happened
    if (doubtful or failed_undo) and not (then and then.do in RETRIES):
        return Then(do="settle", detail=_how_to_settle(tool, call)), False
    if then and then.do == "pause":
        return Then(do="pause", tool=called.name), not failure.harmless
    return then, then is None or TRIGGERS[then.do] == "result"


def _how_to_settle(tool: Tool, call: OpenCall) -> str:
    settle = "Find out whether it took effect, and resolve it."
    if call.action.undoes:
        return settle
    ways = [
        'effect="read" if it changes nothing',
        "" if tool.atomic else "atomic=True if its last request is its only change",
        "" if tool.reconcile else "reconcile= to look the write up",
    ]
    declare = ", or ".join(filter(None, ways))
    return (
        f"{settle} To spare the wait next time, a developer can declare {tool.name} with {declare}."
    )


def _streak(state: RunState, call: OpenCall, tool: Tool, error: Error, now: float) -> int:
    streak = state.streaks.get((tool.name, error.kind))
    if streak is None:
        return 1
    times = streak.times if streak.call_id == call.action.call_id else (*streak.times, now)
    cooldown = tool.policies[error.kind].cooldown
    breaks = [i for i, (a, b) in enumerate(pairwise(times), 1) if b - a > cooldown]
    return len(times) - max(breaks, default=0)
