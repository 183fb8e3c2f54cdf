"""Reasons to stop a run: limits, loops and broken invariants. Pure, and constant work a step."""

import re
from typing import TypeVar

from backtrail.engine.agents.agent import Agent, as_checks
from backtrail.engine.agents.checks import BrokenCheck, judge
from backtrail.events import Error, Message, Notice
from backtrail.events.errors import make_error
from backtrail.events.values import as_text
from backtrail.projections.run.polling import STILL_PENDING
from backtrail.projections.run.state import RunState, Step
from backtrail.tools.execution.durations import seconds

N = TypeVar("N", int, float)

_LONGEST_CYCLE = 3
_NOT_DONE_YET = re.compile(STILL_PENDING)
_STATUS_CHARS = 300


def deadline(agent: Agent, state: RunState) -> float | None:
    """Return when the run must end, if it must."""
    if state.stopping or state.held:
        return None  # taking writes back is never cut short, and a held run waits for a person
    if agent.limits.seconds is None:
        return state.deadline
    began = max(state.started_at, state.not_before or 0)
    return _least(began + seconds(agent.limits.seconds), state.deadline)


def budget(agent: Agent, state: RunState) -> tuple[int | None, float | None]:
    """Return the tokens and dollars that the run may use: its own limits, or its parent's share."""
    limits, share = agent.limits, state.parent
    if share is None:
        return limits.tokens, limits.cost
    return _least(limits.tokens, share.tokens), _least(limits.cost, share.cost)


def _least(*limits: N | None) -> N | None:
    return min((limit for limit in limits if limit is not None), default=None)


def halted(agent: Agent, state: RunState, now: float) -> Error | None:
    """Return the error that stops a run even in the middle of a step, if there is one."""
    if state.fatal:
        return state.fatal
    if state.crashes >= agent.limits.crashes:
        message = f"{state.crashes} workers in a row died or froze on this step."
        return make_error("flow", "internal", "KillsWorkers", message)
    if (due := deadline(agent, state)) is not None and now >= due:
        message = f"The run reached its time limit of {due - state.started_at:g} s."
        return make_error("flow", "limit", "Deadline", message)
    return None


def review(agent: Agent, state: RunState, now: float) -> Error | Notice | None:
    """Check a run before a model call: an Error stops it, and a Notice warns the model."""
    stop = _over_budget(agent, state) or _broken_invariant(agent, state, now)
    return stop or _loop(agent, state, now)


def _over_budget(agent: Agent, state: RunState) -> Error | None:
    tokens, cost = budget(agent, state)
    if tokens is not None and (used := state.tokens[0] + state.tokens[1]) >= tokens:
        return make_error("flow", "limit", "TokenLimit", f"The run used {used} of {tokens} tokens.")
    if cost is not None and state.cost is None:
        message = "The run has a cost limit, but the price of its model is unknown."
        return make_error("flow", "limit", "UnknownCost", message)
    if cost is not None and state.cost is not None and state.cost >= cost:
        return make_error(
            "flow", "limit", "CostLimit", f"The run cost ${state.cost:g} of ${cost:g}."
        )
    return None


def _broken_invariant(agent: Agent, state: RunState, now: float) -> Error | None:
    if not (agent.invariants and state.steps):
        return None
    for invariant in as_checks(agent.invariants):
        try:
            verdict = judge(invariant, state, now)
        except BrokenCheck as broken:
            message = f"The invariant {invariant.name} is broken: {broken.__cause__ or broken!r}"
            return make_error("flow", "internal", "BrokenRule", message)
        if not verdict.passed:
            message = f"The invariant {invariant.name} does not hold. {verdict.reason}".strip()
            return make_error("flow", "check_failed", "Invariant", message)
    return None


def _loop(agent: Agent, state: RunState, now: float) -> Error | Notice | None:
    repeats = agent.limits.repeats
    firsts = [step.actions[0].args for step in state.steps[-_LONGEST_CYCLE - 1 :]]
    if repeats is None or not firsts or firsts.pop() not in firsts:
        return None  # the usual case, and so the quick one
    recent = state.steps[-2 * repeats * _LONGEST_CYCLE :][::-1]
    for length in range(1, _LONGEST_CYCLE + 1):
        span = length
        while span < len(recent) and _repeats(recent[span - length], recent[span]):
            span += 1
        if span < max(repeats, 2) * length:
            continue
        if any(_is_polling(agent, step) for step in recent[:length]):
            return None
        tools = ", ".join(sorted({a.tool for step in recent[:length] for a in step.actions}))
        if span >= 2 * repeats * length:
            message = f"The model kept calling {tools} with the same arguments and results."
            return make_error("flow", "loop", "Loop", message)
        remarks = (*state.unread, *(r for step in recent[:span] for r in step.before))
        if not any(isinstance(remark, Notice) and remark.topic == "loop" for remark in remarks):
            text = (
                f"You have called {tools} {span // length} times with the same arguments and "
                "results. Try something else, or answer. If this goes on, the run will be stopped."
            )
            return Notice(at=now, topic="loop", text=text)
        return None
    return None


def _repeats(step: Step, earlier: Step) -> bool:
    return (
        [(a.tool, a.args) for a in step.actions] == [(a.tool, a.args) for a in earlier.actions]
        and [(o.output, o.error) for o in step.observations]
        == [(o.output, o.error) for o in earlier.observations]
        and not any(isinstance(remark, Message) for remark in step.before)
    )


def _is_polling(agent: Agent, step: Step) -> bool:
    """It is declared as polling, it waited, or its short result says that work is under way."""
    for action, seen in zip(step.actions, step.observations, strict=True):
        tool = agent.by_name.get(action.tool)
        if seen.error is None and (seen.source in ("engine", "person") or (tool and tool.polling)):
            return True
        text = as_text(seen.output)
        if action.effect == "read" and len(text) <= _STATUS_CHARS and _NOT_DONE_YET.search(text):
            return True
    return False
