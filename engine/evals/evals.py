"""`Evals`, which `Debugger.evals` gives: it runs, lists and compares evals, and saves data sets."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Unpack, cast

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.checks import BrokenCheck
from backtrail.engine.engine import Engine, id_of
from backtrail.engine.evals import datasets
from backtrail.engine.evals.cases import Case
from backtrail.engine.evals.evaluation import Evaluation
from backtrail.engine.evals.forks import Forks
from backtrail.engine.evals.history import EvalComparison, History, PastEval
from backtrail.engine.evals.options import (
    Choice,
    Options,
    Variant,
    key_of,
    live_reads,
    validate,
    variants,
)
from backtrail.engine.evals.results import (
    PASSES,
    VERDICTS,
    CaseResult,
    Estimate,
    TrialResult,
    total,
    variant_result,
    verdict_of,
)
from backtrail.engine.evals.selection import (
    Selection,
    build_cases,
    load_recordings,
    sampled,
    select,
)
from backtrail.engine.runtime.concurrency import for_each
from backtrail.errors import InvalidInput
from backtrail.events.evals import EvalStarted, GradedCase
from backtrail.projections.report.period import Scope

if TYPE_CHECKING:
    from backtrail.engine.review.review import Review
    from backtrail.projections.analytics.catchup import Progress

CONCURRENCY = 8
_EARLIER_NOTE = re.compile(r"\s*\[Eval [^\]]* failed runs passed [^\]]*\]")


@dataclass
class _Plan:
    engine: Engine
    cases: list[Case]
    variants: list[Variant]
    trials: int
    live: frozenset[str]
    id: str
    key: str
    estimate: Estimate
    modes: dict[str, str]
    skipped: dict[str, list[str]]


class Evals:
    """Tries agents on recorded runs. With no engine, it can still run a data set."""

    def __init__(self, engine: Engine | None = None, progress: "Progress | None" = None) -> None:
        self._given, self._progress = engine, progress

    async def run(self, agents: Agent | Sequence[Agent], **options: Unpack[Options]) -> Evaluation:
        """Run the agents' live models over recorded runs, and grade each against its original."""
        async with self._planned(agents, options) as plan:
            if tell := options.get("on_estimate"):
                tell(plan.estimate)
            history, clock = History(plan.engine.log), plan.engine.services.clock
            if not plan.estimate.resumes:
                await history.begin(_start(plan, clock()))
            result = await self._carry_out(plan, options)
            if not result.stopped:
                await history.end(result, clock())
        if result.stopped or options.get("dataset"):
            return result
        return result.model_copy(update={"noted": await self._note_fixes(result)})

    async def estimate(
        self, agents: Agent | Sequence[Agent], **options: Unpack[Options]
    ) -> Estimate:
        """Return what `run` would cost, without calling a model."""
        async with self._planned(agents, options) as plan:
            return plan.estimate

    async def save(self, folder: str | Path, **choice: Unpack[Choice]) -> list[str]:
        """Write the chosen runs to a folder as a data set, and return their ids."""
        validate(cast(Options, choice))
        selection = await select(self._review(), choice)
        if not selection.cases:
            raise InvalidInput("No ended run matches, so there is no data set to save.")
        datasets.save(Path(folder), selection, await load_recordings(self._engine, selection))
        return [case.run for case in selection.cases]

    async def past(self) -> list[PastEval]:
        """Return the evals in the log, the latest first."""
        return await History(self._engine.log).evals()

    async def cases(self, eval: str) -> list[GradedCase]:
        """Return a finished eval's cases. `EVAL:2` names its second variant."""
        return await History(self._engine.log).cases(eval)

    async def compare(self, a: str, b: str) -> EvalComparison:
        """Compare two finished evals or variants, case by case."""
        return await History(self._engine.log).compare(a, b)

    @asynccontextmanager
    async def _planned(
        self, given: Agent | Sequence[Agent], options: Options
    ) -> AsyncIterator[_Plan]:
        validate(options)
        if not (agents := [given] if isinstance(given, Agent) else list(given)):
            raise InvalidInput("Expected at least one agent, but the list is empty.")
        changes, live = variants(options), live_reads(agents, options.get("live", False))
        async with self._chosen(options) as (engine, selection):
            recordings = await load_recordings(engine, selection)
            from_start = options.get("from_start", False)
            cases, skipped = build_cases(selection, recordings, agents, from_start)
            names = sorted({case.agent.name for case in cases})
            if len(names) > 1 and changes[0].instructions is not None:
                raise InvalidInput(
                    f"New instructions are for one agent, but the runs are of {', '.join(names)}. "
                    "Choose one with --agent."
                )
            key, trials = key_of(agents, changes, options), options.get("trials") or 1
            name, resumed = await History(engine.log).find(key, options.get("id"))
            estimate = _estimate(cases, len(changes) * trials, name if resumed else None)
            yield _Plan(
                engine, cases, changes, trials, live, name, key, estimate, selection.modes, skipped
            )

    @asynccontextmanager
    async def _chosen(self, options: Options) -> AsyncIterator[tuple[Engine, Selection]]:
        if not (path := options.get("dataset")):
            yield self._engine, await select(self._review(), options)
            return
        if any(value for name, value in options.items() if name in Scope.__optional_keys__):
            raise InvalidInput("Choose among a data set's runs by id, mode or sample only.")
        async with datasets.opened(Path(path)) as (engine, saved):
            runs, mode = options.get("runs"), options.get("mode")
            known = {case.run: case for case in saved.cases if mode in (None, case.mode)}
            ids = list(known if runs is None else dict.fromkeys(map(id_of, runs)))
            if missing := [run for run in ids if run not in known]:
                raise InvalidInput(f"The data set {path} has no case {missing[0]!r}.")
            cases = tuple(known[run] for run in sampled(ids, options))
            yield engine, Selection(cases=cases, modes=saved.modes)

    async def _carry_out(self, plan: _Plan, options: Options) -> Evaluation:
        # Case by case, so that an eval which its budget stops has whole pairs to compare.
        numbers = range(plan.trials)
        work = list(product(plan.cases, range(len(plan.variants)), numbers))
        done: dict[tuple[Case, int, int], TrialResult] = {}
        resumed = plan.estimate.resumes is not None

        async def one(item: tuple[Case, int, int]) -> None:
            case, variant, trial = item
            agent = plan.variants[variant].of(case.agent)
            done[item] = await forks.run(case, agent, f"{variant + 1}-{trial + 1}")
            if self._progress:
                self._progress(len(done), len(work))

        async with Forks(plan.engine, plan.id, resumed, plan.live, options.get("budget")) as forks:
            await for_each(work, one, options.get("concurrency") or CONCURRENCY)
        stopped = forks.budget.stopped if forks.unfinished else ""
        costs = [trial.cost for trial in done.values() if trial.fork]
        if (judge := options.get("judge")) and not stopped:
            from backtrail.engine.evals.judging import ask_judge  # it brings DuckDB with it

            opinions = await ask_judge(plan.engine, judge, done.values(), forks.budget.left)
            done = {item: opinions.trials.get(t.fork or "", t) for item, t in done.items()}
            stopped, costs = opinions.stopped, [*costs, opinions.cost]
        graded = [
            [_case_result(case, [done[case, place, n] for n in numbers]) for case in plan.cases]
            for place in range(len(plan.variants))
        ]
        results = [
            variant_result(variant.name, graded[place], graded[0] if place else ())
            for place, variant in enumerate(plan.variants)
        ]
        return Evaluation(
            **{verdict: getattr(results[0], verdict) for verdict in VERDICTS},
            id=plan.id,
            ok=not stopped and all(result.ok for result in results),
            stopped=stopped,
            trials=plan.trials,
            estimate=plan.estimate,
            cost=total(costs),
            variants=results,
            modes=plan.modes,
            skipped=plan.skipped,
        )

    async def _note_fixes(self, result: Evaluation) -> list[str]:
        """Note each mode of which a variant that passed the gate fixed all that it could judge."""
        notes: dict[str, str] = {}
        for variant, mode in product(result.variants, result.modes):
            verdicts = [case.verdict for case in variant.cases if case.mode == mode]
            if variant.ok and "fixed" in verdicts and "still_failing" not in verdicts:
                # The app may have changed too, so nothing says that the variant is the fix.
                passed = f"{verdicts.count('fixed')} of {len(verdicts)} failed runs passed"
                tried = f"with the app as it then was; variant: {variant.name}"
                notes.setdefault(mode, f"[Eval {result.id}: {passed} {tried}]")
        noted, review = [], self._review()
        for mode, note in notes.items():
            with suppress(InvalidInput):  # the mode has gone, or its note has no room left
                fix = _EARLIER_NOTE.sub("", (await review.mode(mode)).fix)
                await review.note(mode, fix=f"{fix} {note}".strip(), by=result.id)
                noted.append(mode)
        return noted

    @property
    def _engine(self) -> Engine:
        if self._given is None:
            raise InvalidInput("With no engine, only a `dataset` can be evaluated.")
        return self._given

    def _review(self) -> "Review":
        from backtrail.engine.review.review import Review  # a data set does without DuckDB

        return Review(self._engine, progress=self._progress)


def _start(plan: _Plan, now: float) -> EvalStarted:
    return EvalStarted(
        at=now,
        id=plan.id,
        key=plan.key,
        agents=tuple(dict.fromkeys(case.agent.name for case in plan.cases)),
        variants=tuple(variant.name for variant in plan.variants),
        trials=plan.trials,
    )


def _to_run(case: Case) -> bool:
    with suppress(BrokenCheck):
        return case.passed is not None
    return False


def _recorded_cost(case: Case) -> float | None:
    """The model's alone, since a fork pays no tool's fee."""
    replies = case.original.replies(case.start)
    if case.original.state.imported and all(reply.cost is None for reply in replies):
        return None
    return total(reply.cost if reply.usage else reply.cost or 0.0 for reply in replies)


def _estimate(cases: Sequence[Case], each: int, resumes: str | None) -> Estimate:
    runnable = list(filter(_to_run, cases))
    known = [cost for cost in map(_recorded_cost, runnable) if cost is not None]
    return Estimate(
        cases=len(cases),
        runs=each * len(runnable),
        turns=each * sum(len(case.original.replies(case.start)) for case in runnable),
        cost=each * len(runnable) * fmean(known) if known else None,
        resumes=resumes,
    )


def _case_result(case: Case, trials: Sequence[TrialResult]) -> CaseResult:
    verdict = verdict_of(trials)
    shown = next(trial for trial in trials if trial.verdict == verdict)
    if not _to_run(case):
        return CaseResult(run=case.id, mode=case.mode, verdict=verdict, reason=shown.reason)
    ended = [trial for trial in trials if trial.steps is not None]
    cost = total(trial.cost for trial in ended)
    return CaseResult(
        run=case.id,
        mode=case.mode,
        verdict=verdict,
        passed_before=case.passed,
        passes=sum(trial.verdict in PASSES for trial in trials),
        judged=sum(trial.verdict != "inconclusive" for trial in trials),
        fork=shown.fork,
        first_step=case.first_step,
        steps_before=len(case.original.state.steps) + 1 - case.first_step,
        steps_after=fmean(trial.steps or 0 for trial in ended) if ended else None,
        cost_before=_recorded_cost(case),
        cost_after=cost / len(ended) if ended and cost is not None else None,
        reason=shown.reason,
        difference=shown.difference,
        calls=shown.calls,
        trials=tuple(trials),
    )
