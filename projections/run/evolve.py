"""Every transition of a run's state. No I/O, no clock, and constant work per event.

A message joins the history where the model heard it, so never between a call and its result.
The phases of a single call are in `call_lifecycle`.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from backtrail.events import (
    ADDED,
    DEGRADED_SOURCES,
    UNDO_STEP,
    Action,
    Approved,
    CancelRequested,
    Claimed,
    Compacted,
    Corrected,
    DataEdited,
    Event,
    Intent,
    Kind,
    LateResult,
    Message,
    Notice,
    Observation,
    Paused,
    Rejected,
    Resolved,
    Resumed,
    RunEnded,
    RunStarted,
    Stopping,
    Suspended,
    Thought,
    Usage,
    Verdict,
    Wait,
)
from backtrail.projections.run.call_lifecycle import Answer, OpenCall, advance
from backtrail.projections.run.data_history import with_change
from backtrail.projections.run.frozen import changed
from backtrail.projections.run.state import RunState, Step, Streak

Changes = dict[str, Any]

_STREAK_MEMORY = 100


def evolve(state: RunState, event: Event) -> RunState:
    """Return the state after one event."""
    changes = _TRANSITIONS[event.type](state, event)
    changes["events"] = state.events + 1
    return changed(state, changes)


def fold(state: RunState, events: Iterable[Event]) -> RunState:
    """Return the state after all these events."""
    for event in events:
        state = evolve(state, event)
    return state


def _started(state: RunState, event: RunStarted) -> Changes:
    fields = vars(event)
    given = {name: fields[name] for name in fields.keys() & vars(state).keys()}
    if event.data:
        given["data_history"] = with_change(state.data_history, 0, event.data, event.data)
    return given | {"started_at": event.at, "recorded": event.fork.writes if event.fork else ()}


def _claimed(state: RunState, event: Claimed) -> Changes:
    return {
        "worker": event.worker,
        "version": event.version,
        "definition": event.definition,
        "crashes": state.crashes + (state.worker is not None),
        # Whoever takes the run looks again at a busy key or a write in doubt.
        "calls": _due_again(state, lambda call: not call.has_child),
        "wake_at": None,
        **_waiting(()),
    }


def _due_again(state: RunState, which: Callable[[OpenCall], bool]) -> dict[str, OpenCall]:
    return {
        call_id: changed(call, {"then": None}) if call.waits_for_news and which(call) else call
        for call_id, call in state.calls.items()
    }


def _thought(state: RunState, event: Thought) -> Changes:
    heard = len(state.unread) if event.heard is None else event.heard
    said = state.said + state.unread[:heard]
    changes: Changes = {"unread": state.unread[heard:], "crashes": 0}
    if event.step is None:
        changes["said"] = (*said, event)
    else:
        changes["said"] = ()
        changes["steps"] = state.steps.appended(Step(event.step, event, said))
    if event.usage or event.cost is not None:
        changes |= _spending(state, event.usage, event.cost)
    if event.then and event.then.do == "pause":
        changes["paused"] = True
    return changes


def _action(state: RunState, event: Action) -> Changes:
    step = state.step(event.step)
    changes = _with_step(state, changed(step, {"actions": (*step.actions, event)}))
    gated, recorded = event.needs_approval, None
    if (fork := state.fork) and event.effect != "read" and event.step >= fork.step:
        same = (
            write
            for write in state.recorded
            if (write.tool, write.args) == (event.tool, event.args)
        )
        if recorded := next(same, None):
            changes["recorded"] = tuple(write for write in state.recorded if write is not recorded)
        gated = not recorded and (gated or fork.holds(event.tool))
    call = OpenCall(event, "approval" if gated else "ready", event.tool, recorded=recorded)
    changes["calls"] = {**state.calls, event.call_id: call}
    return changes


def _advanced(state: RunState, event: Approved | Intent | Observation) -> Changes:
    calls = dict(state.calls)
    if call := advance(calls[event.call_id], event):
        calls[event.call_id] = call
    else:
        del calls[event.call_id]
    return {"calls": calls}


def _observation(state: RunState, event: Observation) -> Changes:
    changes, then = _advanced(state, event), event.then
    if event.final:
        step = state.step(state.calls[event.call_id].action.step)
        changes |= _with_result(state, step, event)
        if not changes["calls"] and any(action.handoff for action in step.actions):
            changes["handed_to"] = _handed_to(step, event) or state.handed_to
        if state.crashes and _is_progress(step, event):
            changes["crashes"] = 0
        if event.source in DEGRADED_SOURCES:
            changes["degraded"] = True
    if event.error or state.streaks:
        changes["streaks"] = _streaks(state, event)
    if event.fee:
        changes |= _spending(state, None, event.fee)
    if event.spent:
        changes |= _spending(state, event.spent.usage, event.spent.cost)
    if event.data:
        changes |= _data(state, event)
    if then and then.do == "pause":
        changes["paused"] = True
    if then and then.do == "fail":
        changes["fatal"] = state.fatal or event.error
    return changes


def _handed_to(step: Step, last: Observation) -> str | None:
    """Of a step's handoffs, the first that succeeded counts."""
    done = {seen.call_id for seen in (*step.observations, last) if not seen.error}
    return next((a.handoff for a in step.actions if a.handoff and a.call_id in done), None)


def _is_progress(step: Step, result: Observation) -> bool:
    """The results that close a stopped run must not revive it."""
    stopped = any(seen.error and seen.error.is_stop for seen in step.observations)
    return not stopped and result.source not in ("engine", "person", "late")


def _streaks(state: RunState, event: Observation) -> Mapping[tuple[str, Kind], Streak]:
    if event.error is None:
        recovered = event.tool if event.source == "tool" else None
        return {key: streak for key, streak in state.streaks.items() if key[0] != recovered}
    key = event.tool, event.error.kind
    streak = state.streaks.get(key, Streak())
    if streak.call_id == event.call_id:
        return state.streaks
    return {
        **state.streaks,
        key: Streak((*streak.times[-_STREAK_MEMORY:], event.at), event.call_id),
    }


def _late_result(state: RunState, event: LateResult) -> Changes:
    call = state.calls.get(event.call_id)
    confirms_failure = call and call.phase == "ready" and event.error and not event.happened
    if call is None or call.attempt != event.attempt or confirms_failure:
        return {"late": (*state.late, event)}
    return _answered(state, event)


def _decided(state: RunState, event: Approved | Rejected | Resolved) -> Changes:
    if isinstance(event, Approved):
        changes = _advanced(state, event) | _stop_waiting(state, event.call_id)
    else:
        changes = _answered(state, event)
    return changes | _released(state) | {"decisions": (*state.decisions, event)}


def _released(state: RunState) -> Changes:
    """An answer releases a restored run that only waited for it."""
    return {"held": state.held and (state.paused or state.cancel is not None)}


def _answered(state: RunState, event: Answer) -> Changes:
    assert event.call_id is not None
    call = changed(state.calls[event.call_id], {"answer": event})
    return {"calls": {**state.calls, event.call_id: call}} | _stop_waiting(state, event.call_id)


def _message(state: RunState, event: Message) -> Changes:
    changes: Changes = {"unread": (*state.unread, event)}
    if event.call_id:
        changes = _answered(state, event) | _released(state)
    return changes | {"message_keys": state.message_keys | {event.key}} if event.key else changes


def _notice(state: RunState, event: Notice) -> Changes:
    if event.topic == "child":
        others = (w for w in state.waiting if (w.call_id or "").partition("/")[0] != event.call_id)
        calls = _due_again(state, lambda call: call.action.call_id == event.call_id)
        return {"calls": calls, **_waiting(others)}
    if event.topic == "instructions":
        return {"instructions": event.text}
    if event.topic == "restored":
        return {"held": True}
    changes: Changes = {"withdrawn": event.tools} if event.topic == "lean_mode" else {}
    return changes | {"unread": (*state.unread, event)} if event.for_model else changes


def _corrected(state: RunState, event: Corrected) -> Changes:
    found = state.find(event.call_id)
    assert found is not None
    step, action = found
    result = Observation(
        at=event.at, call_id=event.call_id, tool=action.tool, output=event.output, source="person"
    )
    uncorrected = {**state.uncorrected, event.call_id: state.true_result(step, event.call_id)}
    return _with_result(state, step, result) | {"uncorrected": uncorrected}


def _paused(state: RunState, event: Paused) -> Changes:
    # A run in a worker's hands is waiting only once that worker has let go.
    waits = {} if state.worker else _waiting((*state.waiting, Wait(reason="paused")))
    return {"paused": True, **waits}


def _resumed(state: RunState, event: Resumed) -> Changes:
    return {"paused": False, "held": False, **_stop_waiting(state, None)}


def _cancel_requested(state: RunState, event: CancelRequested) -> Changes:
    return {"cancel": event, **_waiting(w for w in state.waiting if w.reason == "in_doubt")}


def _suspended(state: RunState, event: Suspended) -> Changes:
    return {"worker": None, "wake_at": event.wake_at, **_waiting(event.waits)}


def _data(state: RunState, event: Observation | DataEdited) -> Changes:
    data = changed_data(state.data, fields := event.data or {})
    history = with_change(state.data_history, len(state.steps), fields, data)
    return {"data": data, "data_history": history}


def changed_data(before: Mapping[str, Any] | None, changes: Changes) -> dict[str, Any]:
    """Return the working data with a recorded change applied."""
    data = dict(before or {})
    for key, value in changes.items():
        name = key.removesuffix(ADDED)
        if name == key or type(data.get(name)) is not type(value):
            data[name] = value
        else:
            data[name] = data[name] + value if isinstance(value, list | str) else data[name] | value
    return data


def _compacted(state: RunState, event: Compacted) -> Changes:
    return {"compacted": event}


def _stopping(state: RunState, event: Stopping) -> Changes:
    return {"stopping": event, "undo": Step(UNDO_STEP, Thought(at=event.at)), "paused": False}


def _ended(state: RunState, event: RunEnded) -> Changes:
    return {
        "status": event.status,
        "output": event.output,
        "error": event.error,
        "ended_at": event.at,
        "waiting": (),
        "worker": None,
        "wake_at": None,
    }


def _verdict(state: RunState, event: Verdict) -> Changes:
    return {"verdicts": (*(v for v in state.verdicts if v.name != event.name), event)}


def _with_result(state: RunState, step: Step, result: Observation) -> Changes:
    ordered, count = (*step.observations, result), len(step.observations)
    last_two = [action.call_id for action in step.actions[count - 1 : count + 1]] if count else []
    if count and last_two != [seen.call_id for seen in ordered[-2:]]:  # it came out of order
        results = {seen.call_id: seen for seen in ordered}
        ordered = tuple([results[a.call_id] for a in step.actions if a.call_id in results])
    return _with_step(state, changed(step, {"observations": ordered}))


def _with_step(state: RunState, step: Step) -> Changes:
    if step.number == UNDO_STEP:
        return {"undo": step}
    return {"steps": state.steps.replaced(step.number - 1, step)}


def _waiting(waits: Iterable[Wait]) -> Changes:
    waiting = tuple(waits)
    return {"waiting": waiting, "status": "waiting" if waiting else "running"}


def _stop_waiting(state: RunState, call_id: str | None) -> Changes:
    return {} if state.ended else _waiting(w for w in state.waiting if w.call_id != call_id)


def _spending(state: RunState, usage: Usage | None, cost: float | None) -> Changes:
    used = (usage.input_tokens, usage.output_tokens, usage.cached_tokens) if usage else (0, 0, 0)
    return {
        "tokens": tuple(map(operator.add, state.tokens, used)),
        "cost": None if state.cost is None or cost is None else state.cost + cost,
    }


_TRANSITIONS: dict[str, Callable[[RunState, Any], Changes]] = {
    "run.started": _started,
    "run.claimed": _claimed,
    "thought": _thought,
    "action": _action,
    "intent": _advanced,
    "observation": _observation,
    "late_result": _late_result,
    "notice": _notice,
    "message": _message,
    "approved": _decided,
    "rejected": _decided,
    "resolved": _decided,
    "corrected": _corrected,
    "paused": _paused,
    "resumed": _resumed,
    "cancel_requested": _cancel_requested,
    "run.suspended": _suspended,
    "data_edited": _data,
    "compacted": _compacted,
    "run.stopping": _stopping,
    "run.ended": _ended,
    "verdict": _verdict,
    "finding": lambda state, event: {},
}
