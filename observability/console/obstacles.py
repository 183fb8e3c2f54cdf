"""Why a decision would not take effect, or not at once. Pure."""

from collections.abc import Iterator

from backtrail.events import Action, KeyReserved, Observation, Rejected, Wait
from backtrail.projections.run.state import RunState


def obstacles(
    run: RunState, wait: Wait, now: float, *, is_late: bool, has_worker: bool, breaker_is_open: bool
) -> Iterator[str]:
    """Yield a sentence for each thing that stands between a decision and its effect."""
    call, is_doubt = run.calls[wait.call_id or ""], wait.reason == "in_doubt"
    if not is_doubt and wait.until and wait.until <= now:
        yield "The time to answer has run out, so no decision is taken any more."
        return
    if _is_stopped(run, call.action):
        again = "" if call.action.undoes else ", and the write will not be tried again"
        yield f"The run is being stopped. It ends once this is settled{again}."
    elif is_late and not call.action.undoes:
        yield "The run is past its deadline, so it will stop and start no further call."
    elif run.paused:
        yield "The run is paused. No call starts until it is resumed."
    if not has_worker:
        yield f"No worker serves {run.agent}. A decision is kept, and takes effect once one does."
    if breaker_is_open and wait.reason == "approval":
        yield f"The circuit breaker of {call.tool} is open, so an approved call may be refused."
    elif breaker_is_open and is_doubt:
        yield f"The circuit breaker of {call.tool} is open, so nothing is sent until it closes."
    if wait.reason == "approval" and call.action.effect != "read":
        yield from _writes_in_the_way(run, call.action)


def tries_again(run: RunState, action: Action, *, is_late: bool) -> bool:
    """Tell whether a write that did not happen is made again. A stopping run still undoes."""
    return bool(action.undoes) or not (is_late or _is_stopped(run, action))


def _is_stopped(run: RunState, action: Action) -> bool:
    return bool(run.cancel or ((run.stopping or run.fatal) and not action.undoes))


def key_in_the_way(owner: KeyReserved, result: Observation | None) -> str:
    """Say what another call's hold on the business key means for one that is approved."""
    held = f"Its business key belongs to call {owner.call_id} of run {owner.run_id}"
    if result is None:
        return f"{held}, which has no result yet. This one is not made while that holds the key."
    if result.write_outcome == "declined":
        return f"{held}, which may have changed something. Making this one takes its own approval."
    return f"{held}, so this one will not be made, even if approved."


def _writes_in_the_way(run: RunState, action: Action) -> Iterator[str]:
    """The writes of a step go in order, and one that does not succeed skips those after it."""
    step = run.step(action.step)
    for earlier in step.actions[: step.actions.index(action)]:
        if earlier.effect not in ("write", "idempotent") or (earlier.child and action.child):
            continue
        name, call = f"{earlier.tool} ({earlier.call_id})", run.calls.get(earlier.call_id)
        seen = step.result(earlier.call_id)
        if call and not isinstance(call.answer, Rejected):
            yield f"It runs only after {name}, and is skipped unless that succeeds."
        elif call or (seen and seen.error and seen.error.kind != "bad_output"):
            yield f"It will be skipped even if approved: {name} was rejected or has failed."
