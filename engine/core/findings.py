"""Checks a finding against its run, before it is stored."""

from backtrail.errors import InvalidInput
from backtrail.events import Event, Verdict
from backtrail.events.findings import Finding
from backtrail.projections.run.state import RunState


def admit_finding(state: RunState, finding: Finding) -> list[Event]:
    """Return the finding with its step, call and tool filled in, after a person's verdict."""
    try:
        events: list[Event] = [_placed(state, finding)]
    except ValueError as error:
        raise InvalidInput(f"Run {state.id!r} cannot take that: {error}.") from None
    stands = any(not each.name and not each.passed for each in state.verdicts)
    if finding.source == "person" and not stands:
        reason = finding.reason or finding.cause
        events.insert(0, Verdict(at=finding.at, by=finding.by, passed=False, reason=reason))
    return events


def _placed(state: RunState, finding: Finding) -> Finding:
    if not state.ended:
        raise ValueError(f"it is {state.status}, and a finding is for an ended run")
    step, last = finding.step, len(state.steps)
    if finding.call_id is not None:
        if not (found := state.find(finding.call_id)):
            raise ValueError(f"it has no call {finding.call_id!r}. Take one from its steps")
        action = found[1]
        if step not in (None, action.step):
            raise ValueError(f"call {action.call_id} is in step {action.step}, not {step}")
    elif step is not None and not 1 <= step <= last + 1:
        raise ValueError(f"expected a step from 1 to {last + 1}, its answer; found {step}")
    elif finding.source == "judge":
        return finding  # with no call named, the fault is in what was said before the step's call
    elif step is not None and step <= last and len(state.step(step).actions) == 1:
        [action] = state.step(step).actions
    else:
        return finding
    place = {"step": action.step, "call_id": action.call_id, "tool": action.tool}
    return finding.model_copy(update=place)
