"""Checks find the failures that raise nothing, such as a promised refund that was never made."""

import inspect
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias, overload

from backtrail.errors import InvalidInput
from backtrail.events import Verdict
from backtrail.projections.run.state import RunState

logger = logging.getLogger("backtrail")

Rule: TypeAlias = Callable[[RunState], bool | str | None]


@dataclass(frozen=True)
class Check:
    """A named rule that passes or fails a run. `@check` makes one."""

    name: str
    rule: Rule

    def __call__(self, run: RunState) -> bool | str | None:
        return self.rule(run)


class BrokenCheck(InvalidInput):
    """The check itself failed, which says nothing about the run."""


@overload
def check(rule: Rule, /) -> Check: ...
@overload
def check(*, name: str) -> Callable[[Rule], Check]: ...
def check(rule: Rule | None = None, /, *, name: str = "") -> Check | Callable[[Rule], Check]:
    """Mark a function of an ended run as a check.

    It passes by returning True or None. It fails by returning False, by returning the reason as
    text, or by a failed `assert`.
    """

    def mark(rule: Rule) -> Check:
        if inspect.iscoroutinefunction(rule):
            raise InvalidInput(
                f"The check {rule.__name__} is async. A check only reads the run: use plain `def`."
            )
        return Check(name or rule.__name__, rule)

    return mark if rule is None else mark(rule)


def judge(check: Check, run: RunState, now: float) -> Verdict:
    """Return the check's verdict on a run, or raise BrokenCheck if it gives none."""
    try:
        result = check(run)
    except AssertionError as failure:
        result = str(failure) or False
    except Exception as error:
        raise BrokenCheck(
            f"The check {check.name} raised {type(error).__name__} on run {run.id!r}: {error}. "
            "Fix it, then run `backtrail check APP`."
        ) from error
    if isinstance(result, str) and result:
        return Verdict(at=now, by="check", name=check.name, passed=False, reason=result)
    if result is not None and not isinstance(result, bool):
        raise BrokenCheck(
            f"The check {check.name} returned {result!r:.80} on run {run.id!r}. "
            "Return True or None to pass, and False or the reason to fail."
        )
    return Verdict(at=now, by="check", name=check.name, passed=result is not False)


def run_checks(
    checks: Iterable[Check],
    state: RunState,
    now: float,
    on_broken: Callable[[BrokenCheck], object] = logger.warning,
) -> list[Verdict]:
    """Run the checks, and return the verdicts that are new. A broken check gives none."""
    recorded = {(v.name, v.passed, v.reason) for v in state.verdicts}
    verdicts = []
    for each in checks:
        try:
            verdicts.append(judge(each, state, now))
        except BrokenCheck as broken:
            on_broken(broken)
    return [v for v in verdicts if (v.name, v.passed, v.reason) not in recorded]
