"""Every transition of a run's state. No I/O, no clock, and constant work per event.

Invariants:
- A call is in `state.calls` from its Action until its one final Observation.
- `started` means that an Intent has no Observation: only the process making the attempt can
  know how it went.
- A message joins the history where the model heard it, so never between a call and its result.
- Word from outside only marks a call. The runner turns it into an Observation.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from backtrail.events import (
    DEGRADED_SOURCES,
    Action,
    Approved,
    CancelRequested,
    Claimed,
    Corrected,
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
    Suspended,
    Thought,
    Verdict,
    Wait,
)
from backtrail.projections.state import OpenCall, Phase, RunState, Step, Streak

Changes = dict[str, Any]
T = TypeVar("T", RunState, Step, OpenCall)

_PHASE_AFTER: dict[str, Phase] = {"settle": "in_doubt", "ask": "input", "sleep": "sleeping"}
_RECHECKED = "queue", "settle"
_STREAK_MEMORY = 100


def evolve(state: RunState, event: Event) -> RunState:
    return _changed(state, events=state.events + 1, **_TRANSITIONS[event.type](state, event))


def fold(state: RunState, events: Iterable[Event]) -> RunState:
    for event in events:
        state = evolve(state, event)
    return state


def _changed(frozen: T, **changes: Any) -> T:
    """`dataclasses.replace`, at a tenth of its cost."""
    new = object.__new__(type(frozen))
    object.__setattr__(new, "__dict__", frozen.__dict__ | changes)
    return new


def _started(state: RunState, event: RunStarted) -> Changes:
    return {name: value for name, value in vars(event).items() if name in vars(state)} | {
        "started_at": event.at
    }


def _claimed(state: RunState, event: Claimed) -> Changes:
    return {
        "worker": event.worker,
        "version": event.version,
        "definition": event.definition,
        "crashes": state.crashes + (state.worker is not None),
        # Whoever takes the run looks again at a busy key or a write in doubt.
        "calls": {
            call_id: _changed(call, then=None) if call.then and call.then.do in _RECHECKED else call
            for call_id, call in state.calls.items()
        },
        "wake_at": None,
        **_waiting(()),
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
    if usage := event.usage:
        read, written, cached = state.tokens
        changes["tokens"] = (
            read + usage.input_tokens,
            written + usage.output_tokens,
            cached + usage.cached_tokens,
        )
    if usage or event.cost is not None:
        changes["cost"] = _add_cost(state.cost, event.cost)
    return changes


def _action(state: RunState, event: Action) -> Changes:
    step = state.steps[event.step - 1]
    call = OpenCall(event, "approval" if event.needs_approval else "ready", event.tool)
    return {
        "steps": state.steps.replaced(
            event.step - 1, _changed(step, actions=(*step.actions, event))
        ),
        "calls": {**state.calls, event.call_id: call},
    }


def _intent(state: RunState, event: Intent) -> Changes:
    return _call(state, event.call_id, phase="started", attempt=event.attempt, then=None)


def _observation(state: RunState, event: Observation) -> Changes:
    call, then = state.calls[event.call_id], event.then
    if event.final:
        changes = _with_result(state, state.steps[call.action.step - 1], event)
        changes["calls"] = {k: other for k, other in state.calls.items() if other is not call}
        if event.source not in ("engine", "person", "late"):  # these also close a stopped run
            changes["crashes"] = 0
        if event.source in DEGRADED_SOURCES:
            changes["degraded"] = True
    else:
        changes = _call(
            state,
            event.call_id,
            phase=_PHASE_AFTER.get(then.do, "ready") if then else "ready",
            tool=(then and then.tool) or call.tool,
            attempt=event.attempt,
            observed=(*call.observed, event),
            then=then,
            uncertain=_still_uncertain(call, event),
            # An answer that overtook this Observation still stands.
            answer=None if event.source in ("person", "late") else call.answer,
        )
    if event.error or state.streaks:
        changes["streaks"] = _streaks(state, event)
    if event.fee:
        changes["cost"] = _add_cost(state.cost, event.fee)
    if then and then.do == "pause":
        changes["paused"] = True
    if then and then.do == "fail":
        changes["fatal"] = state.fatal or event.error
    return changes


def _still_uncertain(call: OpenCall, event: Observation) -> bool:
    if call.action.effect == "read":
        return False
    if event.happened is False:
        # A refusal speaks for its own attempt; a settlement speaks for all before it too.
        return call.uncertain and event.source not in ("person", "reconcile", "late")
    return event.error is not None and (event.then is None or event.then.do not in ("ask", "pause"))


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
    if call is None or call.attempt != event.attempt:
        return {"late": (*state.late, event)}
    return _answered(state, event)


def _decided(state: RunState, event: Approved | Rejected | Resolved) -> Changes:
    if isinstance(event, Approved):
        changes = _call(state, event.call_id, phase="ready") | _stop_waiting(state, event.call_id)
    else:
        changes = _answered(state, event)
    return changes | {"decisions": (*state.decisions, event)}


def _answered(state: RunState, event: Rejected | Resolved | Message | LateResult) -> Changes:
    assert event.call_id is not None
    return _call(state, event.call_id, answer=event) | _stop_waiting(state, event.call_id)


def _message(state: RunState, event: Message) -> Changes:
    return _answered(state, event) if event.call_id else {"unread": (*state.unread, event)}


def _notice(state: RunState, event: Notice) -> Changes:
    changes: Changes = {"withdrawn": event.tools} if event.topic == "lean_mode" else {}
    return changes | {"unread": (*state.unread, event)} if event.for_model else changes


def _corrected(state: RunState, event: Corrected) -> Changes:
    found = state.find(event.call_id)
    assert found is not None
    step, action = found
    result = Observation(
        at=event.at, call_id=event.call_id, tool=action.tool, output=event.output, source="person"
    )
    return _with_result(state, step, result)


def _paused(state: RunState, event: Paused) -> Changes:
    # A run in a worker's hands is waiting only once that worker has let go.
    waits = {} if state.worker else _waiting((*state.waiting, Wait(reason="paused")))
    return {"paused": True, **waits}


def _resumed(state: RunState, event: Resumed) -> Changes:
    return {"paused": False, **_stop_waiting(state, None)}


def _cancel_requested(state: RunState, event: CancelRequested) -> Changes:
    return {"cancel": event, **_waiting(w for w in state.waiting if w.reason == "in_doubt")}


def _suspended(state: RunState, event: Suspended) -> Changes:
    return {"worker": None, "wake_at": event.wake_at, **_waiting(event.waits)}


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


def _call(state: RunState, call_id: str, **changes: Any) -> Changes:
    return {"calls": {**state.calls, call_id: _changed(state.calls[call_id], **changes)}}


def _with_result(state: RunState, step: Step, result: Observation) -> Changes:
    results = {seen.call_id: seen for seen in (*step.observations, result)}
    ordered = tuple([results[a.call_id] for a in step.actions if a.call_id in results])
    return {"steps": state.steps.replaced(step.number - 1, _changed(step, observations=ordered))}


def _waiting(waits: Iterable[Wait]) -> Changes:
    waiting = tuple(waits)
    return {"waiting": waiting, "status": "waiting" if waiting else "running"}


def _stop_waiting(state: RunState, call_id: str | None) -> Changes:
    return {} if state.ended else _waiting(w for w in state.waiting if w.call_id != call_id)


def _add_cost(total: float | None, cost: float | None) -> float | None:
    return None if total is None or cost is None else total + cost


_TRANSITIONS: dict[str, Callable[[RunState, Any], Changes]] = {
    "run.started": _started,
    "run.claimed": _claimed,
    "thought": _thought,
    "action": _action,
    "intent": _intent,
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
    "run.ended": _ended,
    "verdict": _verdict,
}
