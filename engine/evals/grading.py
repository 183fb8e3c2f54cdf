"""Gives an ended fork its verdict. Pure. docs/fix/evals.md, "Verdicts", has the rules."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from backtrail.engine.evals.cases import Case, check_run, moves
from backtrail.engine.evals.trials import NOT_RECORDED
from backtrail.engine.replay.differences import diff
from backtrail.engine.replay.results import Divergence
from backtrail.events import TRANSIENT_KINDS
from backtrail.events.evals import CaseVerdict
from backtrail.projections.findings.explaining import Explanation
from backtrail.projections.findings.writes import Write, compare_writes
from backtrail.projections.run.state import RunState

_MODEL_AWAY = TRANSIENT_KINDS | {"auth", "not_found"}
_NOT_THE_AGENTS = NOT_RECORDED, "UnknownCost", "KillsWorkers"
_CUT_SHORT = "No recorded turn of the user answers what the agent said."
UNGRADED = "No check, expected call or twin shows why the original failed. Add one, or --judge."


class Grade(NamedTuple):
    """A verdict, and why it was given."""

    verdict: CaseVerdict
    reason: str = ""


class Fork(NamedTuple):
    """What a trial did."""

    run: RunState
    children: Sequence[RunState]
    writes: Sequence[Write]
    was_cut_short: bool


def grade(case: Case, fork: Fork) -> Grade:
    """Return the verdict on one trial of a case. Raises `BrokenCheck`."""
    stopped = _why_stopped([*fork.children, fork.run])
    failure = "" if stopped else _failure(case, fork.run)
    return (_of_success if case.passed else _of_failure)(case, fork, stopped, failure)


def _of_success(case: Case, fork: Fork, stopped: str, failure: str) -> Grade:
    found = compare_writes(fork.writes, case.original.writes)
    # A fork that could not go on owes only the writes that were due by then.
    last_due = case.turns_left(fork.run)[0].step if fork.was_cut_short else None
    wrong = [
        each
        for each in found
        if each.made
        or (
            each.wanted
            and not stopped
            and (last_due is None or int(each.wanted.call_id) <= last_due)
        )
    ]
    if failure and fork.was_cut_short and found and not wrong:
        return Grade("inconclusive", _CUT_SHORT)
    if failure:
        return Grade("broken", failure)
    if not wrong:
        return Grade("inconclusive", stopped) if stopped else Grade("still_passing")
    unexpected = case.wrong_write(fork.writes)
    if unexpected and not unexpected.twin:
        return Grade("broken", unexpected.evidence)
    return Grade("changed", Explanation(wrong[0], case.id).evidence)


def _of_failure(case: Case, fork: Fork, stopped: str, failure: str) -> Grade:
    wrong = case.wrong_write(fork.writes)
    if wrong and wrong.difference.made:
        return Grade("still_failing", wrong.evidence)
    if stopped or (wrong and fork.was_cut_short):
        return Grade("inconclusive", stopped or _CUT_SHORT)
    if failure:
        return Grade("still_failing", _with_recorded_error(failure, fork.run))
    if wrong:
        return Grade("still_failing", wrong.evidence)
    original = case.original.state
    is_explained = case.shows_its_failure or case.wrong_write(case.original.writes)
    if (original.imported or not is_explained) and _repeats(original, fork.run):
        return Grade("still_failing", "It does just what the original did.")
    return Grade("fixed") if is_explained else Grade("inconclusive", UNGRADED)


def _why_stopped(runs: Iterable[RunState]) -> str:
    """Return what ended a fork, if that says nothing about the agent."""
    for run in runs:
        if run.status == "cancelled" and not run.parent:
            return run.cancel.reason if run.cancel and run.cancel.reason else "It was cancelled."
        if (error := run.error) and (
            error.type in _NOT_THE_AGENTS
            or (error.layer == "thought" and error.kind in _MODEL_AWAY)
        ):
            return error.message
    return ""


def _failure(case: Case, run: RunState) -> str:
    if run.status != "completed":
        if not (error := run.error):
            return "The run fails."
        named = f"{error.type}: " if error.kind == "internal" and error.lacks_its_class else ""
        return f"The run fails: {named}{error.message}"
    failed = next((each for each in check_run(case.agent, run) if not each.passed), None)
    if failed is None:
        return ""
    return f"The check {failed.name} fails{': ' if failed.reason else '.'}{failed.reason}"


def _with_recorded_error(failure: str, run: RunState) -> str:
    """Add that a tool's last result was an error from the record, which its fix cannot change."""
    last = {seen.tool: seen for step in run.steps for seen in step.observations}
    recorded = [
        seen
        for seen in last.values()
        if seen.source == "record" and seen.error and seen.error.layer in ("tool", "observation")
    ]
    if not recorded:
        return failure
    tool = next((seen for seen in recorded if seen.error == run.error), recorded[-1]).tool
    return (
        f"{failure.removesuffix('.')}. The error of {tool} was answered from the record, as an "
        f"eval does not run it. Test a fix to its code with `backtrail replay RUN --tool {tool}`."
    )


def _repeats(original: RunState, fork: RunState) -> bool:
    """A transcript may stop at a call, where a run has to go on to an answer."""
    was, now = ([key for _, key, _ in moves(run)] for run in (original, fork))
    return was == (now if original.error else now[: len(was)])


def first_difference(original: RunState, fork: RunState) -> Divergence | None:
    """Return the first turn at which the model called or said something else."""
    for was, now in zip_longest(moves(original), moves(fork), fillvalue=(0, None, None)):
        if was[1] != now[1]:
            summary = f"{_in_brief(now[1])}; before, {_in_brief(was[1])}"
            if _in_brief(was[1]) == _in_brief(now[1]):
                summary = f"{_in_brief(now[1])}, but differently"
            step = now[0] or was[0]
            return Divergence(
                step=step, aspect="decision", summary=summary, diff=diff(was[2], now[2])
            )
    return None


def _in_brief(move: object) -> str:
    if isinstance(move, tuple):
        return f"the model calls {', '.join(tool for tool, _ in move)}"
    return "the run ends" if move is None else "the model answers"
