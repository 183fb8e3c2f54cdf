"""What a run does next. Pure: live runs, recovery, replay and the simulator all ask here.

Invariants:
- The model is called only when every call has its final Observation.
- A write with an unknown outcome never starts again unless it is settled, and its run cannot end.
- Writes start one at a time, in the order asked, and none behind one that did not succeed.
"""

from collections.abc import Container

from backtrail.engine import watchdog
from backtrail.engine.agent import Agent, as_checks
from backtrail.engine.commands import Attempt, CallModel, Command, Idle, Reconcile, Record
from backtrail.engine.settle import settle
from backtrail.events import Action, Error, Notice, RunEnded, Thought, Wait
from backtrail.events.values import storable
from backtrail.projections.checks import run_checks
from backtrail.projections.evolve import evolve
from backtrail.projections.state import OpenCall, RunState


def decide(agent: Agent, state: RunState, now: float, busy: Container[str] = ()) -> list[Command]:
    """`busy` holds the ids of the calls that this process is working on."""
    if state.ended:
        return []
    error = watchdog.halted(agent, state, now)
    if state.calls:
        return _go_on_with_calls(agent, state, now, busy, stopping=bool(error or state.cancel))
    if state.cancel:
        return [Record([RunEnded(at=now, status="cancelled")])]
    if state.paused and not error:
        return [_idle(agent, state, now, stopping=False)]
    if state.said and isinstance(reply := state.said[-1], Thought):
        if reply.error:
            return [_end(agent, state, now, reply.answer, reply.error)]
        if not state.unread:
            return [_end(agent, state, now, reply.answer)]
    found = error or watchdog.review(agent, state, now)
    if isinstance(found, Notice):
        return [Record([found])]
    return [_end(agent, state, now, error=found) if found else CallModel()]


def _go_on_with_calls(
    agent: Agent, state: RunState, now: float, busy: Container[str], stopping: bool
) -> list[Command]:
    step = state.steps[-1]
    results = {seen.call_id: seen for seen in step.observations}
    failed_write: Action | None = None
    behind_open_write = False
    settled = []
    starts: list[Command] = []
    for action in step.actions:
        writes = action.effect in ("write", "idempotent")
        if result := results.get(action.call_id):
            if writes and result.error and not result.happened:
                failed_write = failed_write or action
            continue
        call = state.calls[action.call_id]
        if action.call_id in busy:
            pass
        elif seen := settle(agent, call, now, stopping, failed_write if writes else None):
            settled.append(seen)
        elif call.phase == "in_doubt":
            if _can_reconcile(agent, call) and state.crashes < agent.limits.crashes:
                starts.append(Reconcile(call))
        elif _is_due(call, now) and not (state.paused or (writes and behind_open_write)):
            starts.append(Attempt(call))
        behind_open_write |= writes
    if settled:
        return [Record(settled)]
    return starts or [_idle(agent, state, now, stopping)]


def _is_due(call: OpenCall, now: float) -> bool:
    return call.phase == "ready" and not (call.then and call.then.at and call.then.at > now)


def _can_reconcile(agent: Agent, call: OpenCall) -> bool:
    tool = agent.tool_for(call)
    asked = call.then is not None and call.observed[-1].source == "reconcile"
    return bool(tool and tool.reconcile and not asked)


def _idle(agent: Agent, state: RunState, now: float, stopping: bool) -> Idle:
    waits = [wait for call in state.calls.values() if (wait := _wait(call, now))]
    times = [wait.until for wait in waits] + [None if stopping else watchdog.deadline(agent, state)]
    wake_at = min(filter(None, times), default=None)
    if state.paused and not stopping:
        return Idle((*waits, Wait(reason="paused")), wake_at)
    retries = [c.then.at for c in state.calls.values() if c.then and c.then.do == "retry"]
    return Idle(tuple(waits), wake_at, min((at for at in retries if at and at > now), default=None))


def _wait(call: OpenCall, now: float) -> Wait | None:
    call_id, then = call.action.call_id, call.then
    if call.phase == "approval":
        return Wait(reason="approval", call_id=call_id, until=call.action.approve_by)
    if call.phase == "in_doubt":
        error = call.observed[-1].error
        return Wait(reason="in_doubt", call_id=call_id, detail=error.message if error else "")
    if then and call.phase == "input":
        return Wait(reason="input", call_id=call_id, until=then.at, detail=then.detail)
    if then and then.at and then.at > now:
        return Wait(reason="timer", call_id=call_id, until=then.at, detail=then.detail)
    return None


def _end(
    agent: Agent, state: RunState, now: float, output: object = None, error: Error | None = None
) -> Record:
    if error and output is None:
        output = storable(agent.fallback_answer)
    ending = RunEnded(at=now, status="failed" if error else "completed", output=output, error=error)
    if not agent.checks:
        return Record([ending])
    return Record([ending, *run_checks(as_checks(agent.checks), evolve(state, ending), now)])
