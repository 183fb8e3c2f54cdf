"""Which events from outside a run accepts. Pure: a bad one is refused before it is stored."""

from typing import NoReturn

from backtrail.engine.core.findings import admit_finding
from backtrail.engine.core.settle import settle
from backtrail.engine.core.undo import undo_actions
from backtrail.errors import InvalidInput
from backtrail.events import (
    Approved,
    CancelRequested,
    Corrected,
    Event,
    LateResult,
    Message,
    Notice,
    Paused,
    Rejected,
    Resolved,
    Resumed,
    RunEnded,
    Verdict,
)
from backtrail.events.findings import Finding
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.evolve import evolve
from backtrail.projections.run.state import RunState


def admit(state: RunState, event: Event) -> list[Event]:
    """Return the events to append, or raise. A decision that already stands needs none."""
    if isinstance(event, LateResult):
        return [event]
    if isinstance(event, Notice):
        return [] if state.ended else [event]
    if isinstance(event, Message) and event.key in state.message_keys:
        return []
    if isinstance(event, Finding):
        return admit_finding(state, event)
    if isinstance(event, Verdict):
        if not state.ended:
            _refuse(state, f"it is {state.status}, and a verdict is for an ended run")
        said = event.model_dump(exclude={"at"})
        return [] if any(v.model_dump(exclude={"at"}) == said for v in state.verdicts) else [event]
    if isinstance(event, Approved | Rejected | Resolved) and _already_decided(state, event):
        return []
    if isinstance(event, CancelRequested) and (
        state.cancel or (state.stopping and not state.ended)
    ):
        return []
    if state.ended:
        hint = ". To go on, start a run that continues it" if isinstance(event, Message) else ""
        _refuse(state, f"it has ended as {state.status}{hint}")
    match event:
        case CancelRequested():
            return _cancellation(state, event)
        case Resolved():
            _check_resolution(state, event)
        case _ if state.cancel and not isinstance(event, Resumed):
            _refuse(state, "it is being cancelled")
        case Approved() | Rejected():
            _open_call(state, event.call_id, "approval", event.at)
        case Message():
            return [_addressed(state, event)]
        case Paused() if state.paused:
            return []
        case Corrected():
            _check_correction(state, event)
    return [event]


def _already_decided(state: RunState, event: Approved | Rejected | Resolved) -> bool:
    if (call := state.calls.get(event.call_id)) and call.observed and not call.answer:
        if isinstance(event, Resolved) and call.phase == "in_doubt":
            return False  # a later attempt can be in doubt again
        if not isinstance(event, Resolved) and call.phase == "approval":
            # It is asked about anew. An approval from before that only repeats the first.
            approved = any(each.call_id == event.call_id for each in state.decisions)
            return approved and isinstance(event, Approved) and event.at < call.observed[-1].at
    related = (Resolved,) if isinstance(event, Resolved) else (Approved, Rejected)
    earlier = [d for d in state.decisions if d.call_id == event.call_id and isinstance(d, related)]
    if not earlier:
        return False
    if _wording(earlier[-1]) != _wording(event):
        who = earlier[-1].by or "someone"
        _refuse(state, f"call {event.call_id} was {_wording(earlier[-1])} by {who}, which is final")
    return True


def _wording(decision: Approved | Rejected | Resolved) -> str:
    if isinstance(decision, Resolved):
        return "resolved as " + ("happened" if decision.happened else "not happened")
    return decision.type


def _open_call(state: RunState, call_id: str, phase: str, now: float) -> OpenCall:
    waiting = [key for key, c in state.calls.items() if c.phase == phase and not c.answer]
    if call_id not in waiting:
        others = ", ".join(waiting) or "none"
        what = {"approval": "waiting for approval", "in_doubt": "in doubt", "input": "a question"}
        _refuse(state, f"call {call_id!r} is not {what[phase]}. Calls that are: {others}")
    call = state.calls[call_id]
    if call.until and call.until <= now and phase != "in_doubt":
        _refuse(state, f"the time to answer call {call_id} has run out")
    return call


def _addressed(state: RunState, message: Message) -> Message:
    """A message answers the run's question, if it has one."""
    questions = state.questions
    if message.call_id is None and len(questions) > 1:
        _refuse(state, f"it has several questions open. Name one call: {', '.join(questions)}")
    call_id = message.call_id if message.call_id is not None else next(iter(questions), None)
    if call_id is not None:
        _open_call(state, call_id, "input", message.at)
    return message.model_copy(update={"call_id": call_id})


def _check_resolution(state: RunState, event: Resolved) -> None:
    """A word on one attempt that was slow to arrive must not settle the next."""
    call = _open_call(state, event.call_id, "in_doubt", event.at)
    if event.attempt not in (None, call.attempt):
        found = f"attempt {call.attempt} of call {event.call_id} is in doubt, not {event.attempt}"
        _refuse(state, f"{found}. Look into it anew")
    doubted_at = next(seen.at for seen in call.observed if seen.attempt == call.attempt)
    if event.attempt is None and call.attempt > 1 and event.at < doubted_at:
        _refuse(state, f"call {event.call_id} has been tried again meanwhile. Look into it anew")
    goes_on = event.happened and not (state.cancel or state.stopping)
    if goes_on and (lacking := call.action.output_lacking(event.output)):
        needs = f"code goes on from call {event.call_id} to {call.tool}, and needs {lacking}"
        _refuse(state, f"{needs}. Resolve it again, with that as its output")


def _check_correction(state: RunState, event: Corrected) -> None:
    if not state.paused or state.worker:
        _refuse(state, "a result can be corrected only once the run is paused and waiting")
    found = state.find(event.call_id)
    if not (found and found[0].result(event.call_id)):
        _refuse(state, f"call {event.call_id!r} has no result to correct")


def _cancellation(state: RunState, event: CancelRequested) -> list[Event]:
    """A run that no worker holds ends on the spot, unless something is left to settle or undo."""
    if state.worker:
        return [event]
    events: list[Event] = [event]
    state = evolve(state, event)
    for call in list(state.calls.values()):
        if seen := settle(None, call, event.at, stopping=True, failed_write=None):
            events.append(seen)
            state = evolve(state, seen)
    if state.calls or undo_actions(state, event.at):
        return [event]
    return [*events, RunEnded(at=event.at, status="cancelled")]


def _refuse(state: RunState, reason: str) -> NoReturn:
    raise InvalidInput(f"Run {state.id!r} cannot take that: {reason}.")
