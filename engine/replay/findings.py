"""Brings findings into a replay, and tells whether the current code still makes their mistake."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from backtrail.engine.replay.recording import Recording
from backtrail.events import Action
from backtrail.events.findings import Finding
from backtrail.projections.findings.writes import Write, compare_writes
from backtrail.projections.run.blame import Fault
from backtrail.projections.run.call_keys import call_key
from backtrail.projections.run.state import RunState


def with_finding(recording: Recording, findings: Mapping[str, Finding]) -> Recording:
    """Return the recording with the finding that the report computed for it, if there is one."""
    found = findings.get(recording.id)
    return replace(recording, events=[*recording.events, found]) if found else recording


def repeats_mistake(fault: Fault, recorded: RunState, now: RunState) -> bool:
    """Return whether the run still makes the call at fault, or ends without the one it lacked."""
    if found := recorded.find(fault.call_id):
        same = [
            [a for a in _calls(run) if call_key(a) == call_key(found[1])] for run in (recorded, now)
        ]
        return len(same[1]) > same[0].index(found[1]) if found[1] in same[0] else True
    return fault.wanted is not None and now.ended and not _makes_wanted(fault, recorded, now)


def avoids_mistake(fault: Fault, recorded: RunState, now: RunState) -> bool:
    """Return whether the run now makes the wanted call, or passes the step without the wrong one.

    Calling the same tool with other arguments proves nothing, unless they are the wanted ones.
    """
    if repeats_mistake(fault, recorded, now):
        return False
    if fault.wanted is not None:
        return _makes_wanted(fault, recorded, now)
    if not fault.call_id or not (now.status == "completed" or len(now.steps) >= fault.step):
        return False
    return not any(action.tool == fault.tool for action in _new_calls(recorded, now))


def _makes_wanted(fault: Fault, recorded: RunState, now: RunState) -> bool:
    def fits(action: Action) -> bool:
        given = action.bound_args if isinstance(action.args, dict) else {}
        named = {name: given.get(name) for name in fault.wanted or ()}
        found = compare_writes([Write(action.tool, named)], [Write(fault.tool, fault.wanted)])
        return all(each.slight for each in found)

    # Counted, since it may have lacked a second call like one that it made.
    if fault.call_id and any(map(fits, _new_calls(recorded, now))):
        return True
    return _standing(now, fits) > _standing(recorded, fits)


def _standing(run: RunState, fits: Callable[[Action], bool]) -> int:
    results = (step.result(a.call_id) for step in run.steps for a in step.actions if fits(a))
    return sum(seen is None or seen.write_outcome == "made" for seen in results)


def _calls(run: RunState) -> list[Action]:
    return [action for step in run.steps for action in step.actions]


def _new_calls(recorded: RunState, now: RunState) -> list[Action]:
    made = set(map(call_key, _calls(recorded)))
    return [action for action in _calls(now) if call_key(action) not in made]
