"""What an eval finds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Literal, get_args

from pydantic import computed_field

from backtrail.engine.evals.statistics import PairedTest, paired_test, wilson
from backtrail.engine.replay.results import Divergence, Result
from backtrail.events import Json
from backtrail.events.evals import CaseVerdict, GradedCase
from backtrail.projections.report.text import dollars, plural

VERDICTS: tuple[CaseVerdict, ...] = get_args(CaseVerdict)
REGRESSIONS: tuple[CaseVerdict, ...] = "broken", "changed"
PASSES: tuple[CaseVerdict, ...] = "fixed", "still_passing"


class Estimate(Result):
    """What an eval would cost if its models spent what the recorded ones did."""

    cases: int
    runs: int
    turns: int
    cost: float | None
    """None if the record has no prices."""
    resumes: str | None = None
    """The unfinished eval that it goes on with, whose turns are not paid for again."""

    def __str__(self) -> str:
        cost = "The record has no prices."
        if self.cost is not None:
            cost = f"At the recorded prices that is about {dollars(self.cost)}."
        resumes = f" It goes on with {self.resumes}." if self.resumes else ""
        work = f"{plural(self.runs, 'run')}, about {plural(self.turns, 'model turn')}"
        return f"{plural(self.cases, 'case')}: {work}. {cost}{resumes}"


class AnsweredCall(Result):
    """A write of a fork, or a read that the record did not answer exactly, and what it got."""

    step: int
    tool: str
    args: Json
    answer: Literal["recorded", "recorded after other writes", "stand-in", "acknowledged", "live"]


class TrialResult(Result):
    """One fork of a case."""

    fork: str | None = None
    """Its run's id, or None if it was not started."""
    verdict: CaseVerdict
    reason: str = ""
    difference: Divergence | None = None
    calls: tuple[AnsweredCall, ...] = ()
    cut_short: bool = False
    """It ended where no recorded turn of the user answered it."""
    steps: int | None = None
    cost: float | None = None


class CaseResult(GradedCase):
    """One recorded run under one variant. The reason, difference and calls are those of `fork`."""

    first_step: int = 1
    reason: str = ""
    difference: Divergence | None = None
    calls: tuple[AnsweredCall, ...] = ()
    trials: tuple[TrialResult, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of its pass rate, if several trials were judged."""
        return wilson(self.passes / self.judged, self.judged) if self.judged > 1 else None


class _Verdicts(Result):
    """The ids of the original runs, by verdict."""

    fixed: list[str]
    still_failing: list[str]
    broken: list[str]
    changed: list[str]
    still_passing: list[str]
    inconclusive: list[str]


class VariantResult(_Verdicts):
    """How one set of instructions and one model did."""

    name: str
    ok: bool
    """No case is broken or changed, and at least one was judged."""
    cases: list[CaseResult]
    against_record: PairedTest | None
    against_first: PairedTest | None
    """Against the eval's first variant."""

    @property
    def counts(self) -> dict[CaseVerdict, int]:
        """How many cases have each verdict."""
        return {verdict: len(getattr(self, verdict)) for verdict in VERDICTS}


class EvalResult(_Verdicts):
    """The result of an eval. Its lists of ids and its `cases` are those of the first variant."""

    id: str
    ok: bool
    """The eval is finished, and every variant is ok."""
    stopped: str = ""
    """Why it is not finished."""
    trials: int
    estimate: Estimate
    cost: float | None
    variants: list[VariantResult]
    modes: dict[str, str]
    """The title of each failure mode among the cases."""
    noted: list[str] = []  # noqa: RUF012 - pydantic copies it
    """The modes on which a fix was noted."""
    skipped: dict[str, list[str]]
    """For each reason, the chosen runs that are no case."""

    @property
    def cases(self) -> list[CaseResult]:
        """The cases of the first variant."""
        return self.variants[0].cases


def verdict_of(trials: Iterable[TrialResult]) -> CaseVerdict:
    """Return what most of the judged trials say. A tie counts against the change."""
    judged = Counter[CaseVerdict](t.verdict for t in trials if t.verdict != "inconclusive")
    passes = sum(judged[verdict] for verdict in PASSES)
    winners = [v for v in judged if (v in PASSES) == (2 * passes > judged.total())]
    return max(winners, key=judged.__getitem__, default="inconclusive")


def variant_result(
    name: str, cases: list[CaseResult], first: Sequence[GradedCase] = ()
) -> VariantResult:
    """Sum up one variant's cases."""
    ids = {verdict: [c.run for c in cases if c.verdict == verdict] for verdict in VERDICTS}
    judged = [case for case in cases if case.judged]
    return VariantResult(
        **ids,
        name=name,
        ok=bool(judged) and not any(ids[verdict] for verdict in REGRESSIONS),
        cases=cases,
        against_record=paired_test([(Fraction(bool(c.passed_before)), _share(c)) for c in judged]),
        against_first=between(first, cases),
    )


def between(before: Sequence[GradedCase], after: Sequence[GradedCase]) -> PairedTest | None:
    """Compare two variants on the cases that both could judge."""
    shares = {case.run: _share(case) for case in before if case.judged}
    return paired_test([(shares[c.run], _share(c)) for c in after if c.judged and c.run in shares])


def total(amounts: Iterable[float | None]) -> float | None:
    """Add up costs. The sum is unknown if any of them is."""
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed), 0.0)


def _share(case: GradedCase) -> Fraction:
    return Fraction(case.passes, case.judged)
