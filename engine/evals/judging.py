"""Asks the judge about the forks that the other graders passed, or could not grade."""

from collections.abc import Iterable
from typing import NamedTuple

from backtrail.engine.engine import Engine
from backtrail.engine.evals.grading import UNGRADED
from backtrail.engine.evals.isolation import private
from backtrail.engine.evals.options import AnyModel
from backtrail.engine.evals.results import TrialResult
from backtrail.engine.judge.judge import Judge
from backtrail.events.findings import Finding, standing


class Opinions(NamedTuple):
    """The trials that the judge was asked about, by fork, as they now stand."""

    trials: dict[str, TrialResult]
    cost: float | None = 0.0
    stopped: str = ""


async def ask_judge(
    engine: Engine, model: AnyModel, trials: Iterable[TrialResult], dollars: float | None
) -> Opinions:
    """Have the judge grade forks. Each answer is recorded on its fork, so none is bought twice."""
    asked = {trial.fork: trial for trial in trials if trial.fork and _needs_opinion(trial)}
    if not asked:
        return Opinions({})
    async with Engine(engine.home, backend=private(engine.backend)) as own:
        judge = Judge(own, model)
        plan = await judge.plan(list(asked))
        done = await judge.run(plan, dollars=dollars if judge.price else None)
        for fork, trial in asked.items():
            finding = standing(await own.events(fork)).get("judge")
            asked[fork] = _regraded(trial, finding, done.refused.get(fork, done.stopped))
    stopped = f"The judge stopped: {done.stopped}." if done.not_asked else ""
    return Opinions(asked, done.cost if done.tokens else 0.0, stopped)


def _needs_opinion(trial: TrialResult) -> bool:
    """A fork that repeats its original, or was cut short, would only show the judge's noise."""
    passes = trial.verdict in ("fixed", "still_passing") and trial.difference is not None
    return (passes and not trial.cut_short) or trial.reason == UNGRADED


def _regraded(trial: TrialResult, finding: Finding | None, problem: str) -> TrialResult:
    verdict = trial.verdict
    if finding is None:
        verdict, reason = "inconclusive", f"The judge gave no answer: {problem}"
    elif finding.passed is None:
        reason = f"The judge cannot tell: {finding.cause}"
    else:
        reason = f"In the judge's opinion: {finding.cause}"
        if verdict == "still_passing":
            verdict = "still_passing" if finding.passed else "broken"
        else:
            verdict = "fixed" if finding.passed else "still_failing"
    return trial.model_copy(update={"verdict": verdict, "reason": reason})
