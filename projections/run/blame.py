"""What made a run fail, in the order that the report blames things."""

from collections.abc import Iterator
from typing import Literal

from backtrail.events import Error, Verdict
from backtrail.events.base import Record
from backtrail.projections.run.call_keys import step_key
from backtrail.projections.run.state import RunState

_JUST_BEFORE = 2
"""An error within this many steps of a loop or a limit is taken as its cause."""


class Fault(Record):
    """What made a run fail."""

    origin: Literal["tool", "model", "limit", "check", "verdict"]
    step: int
    message: str
    tool: str = ""
    call_id: str = ""


def failed(run: RunState) -> bool:
    return run.ended and run.outcome == "failed"


def fault_of(run: RunState) -> Fault | None:
    if not failed(run):
        return None
    last, ending, errors = len(run.steps), run.error, list(_unrecovered(run))
    if ending:
        return _behind(run, ending, errors)
    checks = (_judged(v, last + 1) for v in run.verdicts if v.name and not v.passed)
    verdicts = (_judged(v, last + 1) for v in run.verdicts if not v.passed)
    unexplained = Fault(origin="verdict", step=last + 1, message="recorded as failed")
    in_last_step = (fault for fault, _ in errors if fault.step == last)
    return [*in_last_step, *checks, *(fault for fault, _ in errors), *verdicts, unexplained][0]


def _behind(run: RunState, ending: Error, errors: list[tuple[Fault, Error]]) -> Fault:
    last, stuck = len(run.steps), ending.kind in ("loop", "limit")
    blamed = [fault for fault, error in errors if error == ending]
    if ending.is_giving_up or ending.layer in ("tool", "observation"):
        blamed += [fault for fault, _ in reversed(errors)]
    if ending.layer == "thought" and ending.kind in ("internal", "unknown"):
        # A model function that crashes on a result which is not there.
        blamed += [fault for fault, _ in errors if fault.step == last]
    if stuck:
        blamed += [fault for fault, _ in errors if fault.step >= last - _JUST_BEFORE]
    if blamed:
        return blamed[0]
    if stuck:
        return Fault(origin="limit", step=_first_repeat(run), message=_worded(ending))
    if ending.kind == "check_failed":
        return Fault(origin="check", step=last, message=_worded(ending))
    return Fault(origin="model", step=last + 1, message=_worded(ending))


def _unrecovered(run: RunState) -> Iterator[tuple[Fault, Error]]:
    """Errors that the model saw, from a tool that never worked afterwards."""
    calls = [(s.number, a, s.result(a.call_id)) for s in run.steps for a in s.actions]
    worked = {a.tool: number for number, a, seen in calls if seen and not seen.error}
    for number, action, seen in calls:
        # A flow error is the engine's own doing, such as a call that was stopped or rejected.
        error = seen and seen.error
        if error and error.layer != "flow" and worked.get(action.tool, 0) <= number:
            message = f"{action.tool}: {_worded(error)}"
            about = {"tool": action.tool, "call_id": action.call_id}
            yield Fault(origin="tool", step=number, message=message, **about), error


def _first_repeat(run: RunState) -> int:
    """A run that went in circles went wrong where it first repeated itself."""
    made = set()
    for step in run.steps:
        if (calls := step_key(step)) in made:
            return step.number
        made.add(calls)
    return len(run.steps) + 1


def _judged(verdict: Verdict, step: int) -> Fault:
    what = f"the check {verdict.name} failed" if verdict.name else "judged as failed"
    message = ": ".join(filter(None, (what, verdict.reason)))
    return Fault(origin="check" if verdict.name else "verdict", step=step, message=message)


def _worded(error: Error) -> str:
    return f"{error.kind}: {' '.join(error.message[:500].split())}"
