"""Picks the one failure that failed a run. docs/review/report.md lists the ranks.

The report repeats this rule for speed in `analytics/sql/candidates.sql`, with the constants below.
tests/simulation/test_sql_agrees.py holds the two together.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias, get_args

from pydantic import Field

from backtrail.events import (
    DEGRADED_SOURCES,
    UNDO_STEP,
    Action,
    Error,
    Event,
    Json,
    Observation,
    Thought,
)
from backtrail.events.base import STOPPED, STOPPED_TO_ASK, Record
from backtrail.events.findings import standing
from backtrail.projections.run.call_keys import step_key
from backtrail.projections.run.state import RunState

FINDING_RANK = 3.5
"""Of any finding but a person's: after what ended a run, and before errors that it got past."""
JUST_BEFORE = 2
"""An error within this many steps of a loop or a limit is taken as its cause."""
WAITS = "ask", "sleep", "queue", "approve"
"""An Observation that leads to one of these is no outcome of its attempt yet."""
SETTLING_SOURCES = "reconcile", "person", "late"
"""These say what became of an attempt, and never fail one."""
EXPIRED = "NoAnswer"
CUT_OFF = "Rejected", "Skipped", STOPPED, STOPPED_TO_ASK
"""The engine's errors for a call that it did not let finish, which is no failure of the tool."""

FindingOrigin: TypeAlias = Literal["person", "expected", "twin", "judge"]


class Fault(Record):
    """What made a run fail."""

    origin: Literal["tool", "model", "limit", "check", "verdict", FindingOrigin]
    step: int
    message: str
    tool: str = ""
    call_id: str = ""
    twin: str | None = Field(default=None, exclude_if=lambda v: v is None)
    """The successful run that a finding compared it with."""
    wanted: dict[str, Json] | None = Field(default=None, exclude=True)
    """The arguments with which a finding wants `tool` to be called."""

    @property
    def is_finding(self) -> bool:
        """Whether a person, the judge or a comparison of writes found it."""
        return self.origin in get_args(FindingOrigin)


def failed(run: RunState) -> bool:
    """Return whether the run has ended and counts as failed, by its status or by a verdict."""
    return run.ended and run.outcome == "failed"


def fault_of(run: RunState, events: Sequence[Event]) -> Fault | None:
    """Return the failure with the lowest rank, and the latest among equals, if the run failed.

    It takes the run's events too, because a state keeps neither retries nor the order of results.
    """
    if not failed(run):
        return None
    candidates = [*_tool_faults(run, events), *_other_faults(run, events), *_findings(run, events)]
    return min(candidates, key=lambda each: (each[0], -each[1]))[2]


def failed_attempts(events: Sequence[Event]) -> Iterator[tuple[int, Observation, Error]]:
    """Yield each failed attempt with its position. Only an attempt's first outcome can fail it."""
    known = set()
    for position, seen in enumerate(events):
        if not isinstance(seen, Observation) or (seen.then and seen.then.do in WAITS):
            continue
        error, attempt = seen.error, (seen.call_id, seen.attempt)
        cut_off = error and error.layer == "flow" and error.type in CUT_OFF
        if error and not (cut_off or attempt in known or seen.source in SETTLING_SOURCES):
            yield position, seen, error
        known.add(attempt)


def _tool_faults(run: RunState, events: Sequence[Event]) -> Iterator[tuple[int, int, Fault]]:
    """Yield the rank, position and fault of each failed attempt that may be to blame."""
    asked = {e.call_id: (at, e) for at, e in enumerate(events) if isinstance(e, Action)}
    successes = {e.call_id: e for e in events if type(e) is Observation and e.final and not e.error}
    last_success = {action.tool: at for key, (at, action) in asked.items() if key in successes}
    for position, seen, error in failed_attempts(events):
        (_, action), success = asked[seen.call_id], successes.get(seen.call_id)
        if action.step == UNDO_STEP:
            continue  # an undo follows the failure
        if seen.then and seen.then.do == "fail":
            rank = 1
        elif success and success.source not in DEGRADED_SOURCES:
            continue  # a retry hid it from the model
        elif success or last_success.get(action.tool, 0) > position:
            rank = 7
        elif run.error and _follows_from_step(run.error, len(run.steps) - action.step):
            rank = 2
        else:
            rank = 4 if action.step == len(run.steps) else 6
        message = f"{action.tool}: {_worded(error)}"
        tool, call_id = action.tool, action.call_id
        fault = Fault(origin="tool", step=action.step, message=message, tool=tool, call_id=call_id)
        yield rank, position, fault


def _follows_from_step(ending: Error, steps_ago: int) -> bool:
    """Return whether an unrecovered tool error, that many steps back, explains this ending."""
    if ending.is_giving_up or ending.layer in ("tool", "observation") or ending.kind == "in_doubt":
        return True
    stuck = ending.kind == "loop" or (ending.kind, ending.layer) == ("limit", "flow")
    return stuck and steps_ago <= JUST_BEFORE


def _other_faults(run: RunState, events: Sequence[Event]) -> Iterator[tuple[int, int, Fault]]:
    """Yield the same for the model's last turn, the run's own error, and the verdicts."""
    last = len(run.steps)
    turns = [(at, event.error) for at, event in enumerate(events) if isinstance(event, Thought)]
    for position, error in turns[-1:]:
        if error and error.layer == "thought" and not error.is_giving_up:
            yield 1, position, Fault(origin="model", step=last + 1, message=_worded(error))
    if (error := run.error) and run.status == "failed":
        if error.kind in ("loop", "limit"):
            yield 3, 0, Fault(origin="limit", step=_first_repeat(run), message=_worded(error))
        elif error.kind == "check_failed":
            yield 3, 0, Fault(origin="check", step=last, message=_worded(error))
        else:
            yield 3, 0, Fault(origin="model", step=last + 1, message=_worded(error))
    for order, verdict in enumerate(v for v in run.verdicts if not v.passed):
        what = f"the check {verdict.name} failed" if verdict.name else "judged as failed"
        message = ": ".join(filter(None, (what, verdict.reason)))
        fault = Fault(origin="check" if verdict.name else "verdict", step=last + 1, message=message)
        yield 5 if verdict.name else 9, order, fault
    yield 9, -1, Fault(origin="verdict", step=last + 1, message="recorded as failed")


def _findings(run: RunState, events: Sequence[Event]) -> Iterator[tuple[float, int, Fault]]:
    """Yield the same for findings. Only a person's outranks a check, which says what is wrong."""
    failed_check = any(verdict.name and not verdict.passed for verdict in run.verdicts)
    for found in standing(events).values():
        if found.explains and (found.source == "person" or not failed_check):
            said = found.cause or found.category or "marked as at fault"
            fault = Fault(
                origin=found.source,
                step=len(run.steps) + 1 if found.step is None else found.step,
                message=said + f" “{found.quotation}”" * bool(found.quotation),
                tool=found.tool,
                call_id=found.call_id or "",
                twin=found.twin,
                wanted=found.wanted,
            )
            yield 0 if found.source == "person" else FINDING_RANK, found.source != "judge", fault


def _first_repeat(run: RunState) -> int:
    """Return the step at which the run first repeated itself, which is where a loop began."""
    made = set()
    for step in run.steps:
        if (calls := step_key(step)) in made:
            return step.number
        made.add(calls)
    return len(run.steps) + 1


def _worded(error: Error) -> str:
    named = f"{error.type}: " if error.kind == "internal" and error.lacks_its_class else ""
    return f"{error.kind}: {named}{' '.join(error.message[:500].split())}"
