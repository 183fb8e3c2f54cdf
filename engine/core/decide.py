"""What a run does next. Pure: live runs, recovery, replay and the simulator all ask here.

Invariants:
- The model is called only when every call has its final Observation.
- A write with an unknown outcome never starts again unless it is settled, and its run cannot end.
- Writes start one at a time, in the order asked, and none behind one that did not succeed.
- A run that fails or is cancelled ends only after its writes that can be undone have been.
- Nothing of a held run reaches outside.
"""

from collections.abc import Container

from backtrail.engine.agents.agent import Agent, as_checks
from backtrail.engine.agents.checks import run_checks
from backtrail.engine.core import limits
from backtrail.engine.core.commands import Attempt, CallModel, Command, Idle, Reconcile, Record
from backtrail.engine.core.compaction import compact
from backtrail.engine.core.settle import from_record, maybe_undone, newly_gated, settle
from backtrail.engine.core.undo import undo_actions
from backtrail.events import (
    Action,
    Ending,
    Error,
    Json,
    Observation,
    RunEnded,
    Stopping,
    Thought,
    Wait,
)
from backtrail.events.errors import make_error
from backtrail.events.values import storable
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import RunState


def decide(agent: Agent, state: RunState, now: float, busy: Container[str] = ()) -> list[Command]:
    """Return what the run should do next. This process is already working on the `busy` calls."""
    if state.ended:
        return []
    if state.held and not state.cancel:
        return [_on_hold(state)]
    error = None if state.stopping else limits.halted(agent, state, now)
    if state.calls:
        halting = bool(error or state.cancel) and not state.stopping
        return _go_on_with_calls(agent, state, now, busy, halting)
    if stop := state.stopping:
        return [_end(agent, state, now, stop.status, stop.output, stop.error)]
    if state.cancel:
        return [_end(agent, state, now, "cancelled")]
    if state.not_before and state.not_before > now and not (error or state.paused):
        wait = Wait(reason="timer", until=state.not_before, detail="The run has yet to begin.")
        return [Idle((wait,), min(state.not_before, state.deadline or state.not_before))]
    if state.paused and not error:
        return [_idle(agent, state, now, halting=False)]
    if state.handed_to not in (None, agent.name) and not error:
        if state.handed_to in agent.team:
            return [Idle((), None)]  # the next claim is that agent's
        message = f"The run was handed to the agent {state.handed_to}, which is gone."
        error = make_error("flow", "not_found", "AgentGone", message)
    return [_between_steps(agent, state, now, error)]


def _on_hold(state: RunState) -> Idle:
    """No time runs out, so the run waits only for people."""
    unanswered = (call for call in state.calls.values() if not call.answer)
    waits = [wait for call in unanswered for wait in _waits(call, 0) if wait.reason != "timer"]
    return Idle((*waits, Wait(reason="paused")) if state.paused or not waits else (*waits,), None)


def _between_steps(agent: Agent, state: RunState, now: float, error: Error | None) -> Command:
    reply = state.said[-1] if state.said else None
    if isinstance(reply, Thought):
        if reply.error and not reply.then:
            return _end(agent, state, now, "failed", reply.answer, reply.error)
        if not (reply.error or reply.then or state.unread):
            return _end(agent, state, now, "completed", reply.answer)
        if reply.then and (at := reply.then.at) and at > now and not error:
            wait = Wait(reason="timer", until=at, detail="The model will be asked again.")
            return Idle((wait,), min(at, limits.deadline(agent, state) or at), retry_at=at)
    found = error or limits.review(agent, state, now) or compact(state, agent.definition, now)
    if isinstance(found, Error):
        return _end(agent, state, now, "failed", error=found)
    return Record([found]) if found else CallModel()


def _go_on_with_calls(
    agent: Agent, state: RunState, now: float, busy: Container[str], halting: bool
) -> list[Command]:
    step, first = state.undo or state.steps[-1], next(iter(state.calls.values()))
    actions, observations = step.actions, step.observations
    if state.undo and first.phase == "ready" and not (first.observed or state.held):
        actions, observations = (first.action,), ()  # there may be thousands, and all wait for it
    results = {seen.call_id: seen for seen in observations}
    failed_writes: list[Action] = []
    open_writes: list[Action] = []
    settled = []
    starts: list[Command] = []
    for action in actions:
        writes = action.effect in ("write", "idempotent")
        if result := results.get(action.call_id):
            if writes and _did_not_succeed(result):
                failed_writes.append(action)
            continue
        call = state.calls[action.call_id]
        is_untried = call.phase == "ready" and not (call.observed or call.answer)
        is_queued = is_untried and open_writes and not (halting or failed_writes or state.held)
        if action.call_id in busy or (is_queued and _in_the_way(open_writes, action)):
            pass
        elif seen := settle(agent, call, now, halting, _in_the_way(failed_writes, action)):
            settled.append(seen)
        elif call.phase == "in_doubt":
            may_ask = state.crashes < agent.limits.crashes and not state.held
            if may_ask and _can_reconcile(agent, call, now):
                starts.append(Reconcile(call))
        elif state.held and action.undoes and not call.observed:
            settled.append(maybe_undone(call, now))
        elif _is_due(call, now) and (halting or not state.paused):
            if _in_the_way(open_writes, action):
                pass
            elif call.recorded:
                settled.append(from_record(call, now))
            elif gate := newly_gated(agent, state, call, now):
                settled.append(gate)
            else:
                starts.append(Attempt(call))
        if writes:
            open_writes.append(action)
    if settled:
        return [Record(settled)]
    return starts or [_idle(agent, state, now, halting)]


def _did_not_succeed(result: Observation) -> bool:
    """A write whose result is only malformed has succeeded. One that fails its check has not."""
    error = result.error
    if error and error.is_question and result.write_outcome == "not_made":
        return False
    failed_check = error and error.layer == "observation" and error.kind != "bad_output"
    return bool(failed_check or (error and result.write_outcome != "made"))


def _in_the_way(earlier_writes: list[Action], action: Action) -> Action | None:
    """Nothing is in the way of a read, and sub-agents are not in each other's."""
    if action.effect == "read":
        return None
    for write in earlier_writes:
        if not (write.child and action.child):
            return write
    return None


def _is_due(call: OpenCall, now: float) -> bool:
    return call.phase == "ready" and not (call.then and call.then.at and call.then.at > now)


def _can_reconcile(agent: Agent, call: OpenCall, now: float) -> bool:
    tool = agent.tool_for(call)
    asked = call.then is not None and call.observed[-1].source == "reconcile"
    again = call.then and call.then.at and call.then.at <= now
    return bool(tool and tool.reconcile and (again or not asked))


def _idle(agent: Agent, state: RunState, now: float, halting: bool) -> Idle:
    calls = [call for call in state.calls.values() if call.then or call.phase != "ready"]
    waits = [wait for call in calls for wait in _waits(call, now)]
    ends = [each.until for each in waits] + [call.until for call in calls]
    deadline = None if halting else limits.deadline(agent, state)

    def soonest(*times: float | None) -> float | None:
        return min((at for at in times if at and at > now), default=None)

    wake_at = soonest(deadline, *ends)
    if state.paused and not halting:
        return Idle((*waits, Wait(reason="paused")), wake_at)
    backoffs = (call.until for call in calls if call.is_backing_off)
    return Idle(tuple(waits), wake_at, soonest(*backoffs))


def _waits(call: OpenCall, now: float) -> tuple[Wait, ...]:
    call_id, then = call.action.call_id, call.then
    if call.phase == "approval":
        detail = then.detail if then else ""
        return (Wait(reason="approval", call_id=call_id, until=call.until, detail=detail),)
    if call.phase == "in_doubt":
        last = call.observed[-1]
        what, advice = last.error.message if last.error else "", last.then and last.then.detail
        detail = f"{what.removesuffix('.')}.\n{advice}" if what and advice else advice or what
        doubt: Json = {"attempt": call.attempt, "needs_output": call.action.needs_output}
        return (Wait(reason="in_doubt", call_id=call_id, detail=detail, **doubt),)
    if then and call.phase == "input":
        return (Wait(reason="input", call_id=call_id, until=then.at, detail=then.detail),)
    if then and then.at and then.at > now:
        return then.waits or (
            Wait(reason="timer", call_id=call_id, until=then.at, detail=then.detail),
        )
    return ()


def _end(
    agent: Agent,
    state: RunState,
    now: float,
    status: Ending,
    output: Json = None,
    error: Error | None = None,
) -> Record:
    if error and output is None:
        output = storable(agent.fallback_answer)
    if status != "completed" and not state.stopping and (undos := undo_actions(state, now)):
        return Record([Stopping(at=now, status=status, output=output, error=error), *undos])
    ending = RunEnded(at=now, status=status, output=output, error=error)
    if not agent.checks or status == "cancelled":
        return Record([ending])
    return Record([ending, *run_checks(as_checks(agent.checks), evolve(state, ending), now)])
