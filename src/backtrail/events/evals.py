"""Events of evals. They hold ids and figures but no text of a run, so `forget` leaves none."""

from typing import Literal, TypeAlias

from backtrail.events.base import Event, Record

CaseVerdict: TypeAlias = Literal[
    "fixed", "still_failing", "broken", "changed", "still_passing", "inconclusive"
]


class GradedCase(Record):
    """How one variant did on one recorded run."""

    run: str
    mode: str | None = None
    verdict: CaseVerdict
    passed_before: bool | None = None
    passes: int = 0
    judged: int = 0
    """The trials that were not inconclusive."""
    fork: str | None = None
    """The run of a trial that had this verdict."""
    steps_before: int = 0
    steps_after: float | None = None
    """The mean of the trials, like `cost_after`. Steps that a fork kept count on neither side."""
    cost_before: float | None = None
    cost_after: float | None = None


class EvalStarted(Event):
    """An eval has begun."""

    type: Literal["eval.started"] = "eval.started"
    id: str
    key: str
    """A hash of the agents and options, by which the same command finds its unfinished eval."""
    agents: tuple[str, ...]
    variants: tuple[str, ...]
    trials: int = 1


class EvalEnded(Event):
    """Every case of an eval has its verdict."""

    type: Literal["eval.ended"] = "eval.ended"
    id: str
    ok: bool
    counts: tuple[dict[CaseVerdict, int], ...]
    """One for each variant."""
    cost: float | None = None


class EvalGraded(Event):
    """The cases of each variant. It has a journal of its own, so listing evals stays quick."""

    type: Literal["eval.graded"] = "eval.graded"
    variants: tuple[tuple[GradedCase, ...], ...]


EvalEvent: TypeAlias = EvalStarted | EvalEnded | EvalGraded
