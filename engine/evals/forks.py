"""Drives the forks of one eval with the engine's own runner, and grades each as it ends."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Self

from backtrail.engine.agents.agent import Agent
from backtrail.engine.agents.checks import BrokenCheck
from backtrail.engine.engine import PATIENCE, Engine
from backtrail.engine.evals import grading
from backtrail.engine.evals.budget import Budget
from backtrail.engine.evals.calls import Entry
from backtrail.engine.evals.cases import Case
from backtrail.engine.evals.grading import Grade
from backtrail.engine.evals.isolation import RecordedWorld
from backtrail.engine.evals.results import AnsweredCall, TrialResult
from backtrail.engine.evals.trials import Trial
from backtrail.engine.flows.original import Original, following
from backtrail.engine.log.protocol import Conflict
from backtrail.engine.replay.forking import Edits, opening
from backtrail.engine.runtime import interventions
from backtrail.engine.runtime.claims import Claims
from backtrail.engine.runtime.loading import load
from backtrail.errors import RunNotFound
from backtrail.events import START, CancelRequested, Fork, Json
from backtrail.projections.run.state import RunState

_NO_OUTCOME = "The original has no outcome. Give it a verdict, a check, or `backtrail judge`."
_ANSWERS: Json = {"stand_in": "stand-in", "acknowledgement": "acknowledged", "tool": "live"}


class Forks:
    """Runs trials. Use it with `async with`."""

    def __init__(
        self,
        engine: Engine,
        eval_id: str,
        resumed: bool,
        live: Collection[str],
        budget: float | None,
    ) -> None:
        self._id, self._resumed, self._live = eval_id, resumed, live
        self.budget = Budget(budget, lambda: self._claims.drain())
        self.unfinished = 0
        """How many trials the budget has kept from their end."""
        self._world = RecordedWorld(engine, live, self.budget.count)
        self._services = self._world.services
        self._claims: Claims = Claims(self._services)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._services.shields.close()
        await self._services.close()

    async def run(self, case: Case, agent: Agent, name: str) -> TrialResult:
        """Run or resume one trial of a case, and grade it."""
        trial = Trial(f"{case.id}.{self._id}.{name}", case, self._services.log, self._live)
        try:
            if case.passed is None:
                return TrialResult(verdict="inconclusive", reason=_NO_OUTCOME)
        except BrokenCheck as broken:
            return TrialResult(verdict="inconclusive", reason=str(broken))
        self._world.enter(trial)
        try:
            with following(Original(trial.id, case.original.recording.events, is_offline=False)):
                run = await self._finished(trial, agent)
        finally:
            self._world.leave(trial)
        if run and run.ended:
            return await _graded(trial, await self._services.conversations.joined(run))
        self.unfinished += 1
        begun: Json = {"fork": run.id, "cost": run.cost} if run else {}
        reason = f"The eval stopped. {self.budget.stopped}"
        return TrialResult(verdict="inconclusive", reason=reason, **begun)

    async def _finished(self, trial: Trial, agent: Agent) -> RunState | None:
        run = None
        if self._resumed:
            with suppress(RunNotFound):
                run, _ = await load(self._services.log, trial.id)
                self.budget.add(run.cost)
        if not (run and run.ended):
            async with self.budget.room():
                if not self.budget.stopped:
                    run = await self._drive(trial, agent, is_new=run is None)
                    self.budget.learn(run.cost)
        return run

    async def _drive(self, trial: Trial, agent: Agent, is_new: bool) -> RunState:
        case, services = trial.case, self._services
        if is_new:
            fork = Fork(parent=case.id, step=case.first_step, eval=self._id)
            original = case.original.recording
            first = opening(
                original, agent, trial.id, fork, Edits(), services.clock(), case.history
            )
            with suppress(Conflict):
                run, _ = await self._claims.drive(agent, RunState(trial.id), START, PATIENCE, first)
                if run.ended:
                    return run
        run = await self._go_on(trial, agent)
        if run.status == "waiting" and not self.budget.stopped:
            waits = " and ".join(dict.fromkeys(wait.reason for wait in run.waiting))
            reason = f"The run had to wait ({waits}), which an eval cannot."
            cancel = CancelRequested(at=services.clock(), by="eval", reason=reason)
            await interventions.append(services, run.id, cancel)
            run = await self._go_on(trial, agent)
        return run

    async def _go_on(self, trial: Trial, agent: Agent) -> RunState:
        run, end = await load(self._services.log, trial.id)
        return await self._claims.drive_until_idle(agent, run, end, PATIENCE)


async def _graded(trial: Trial, run: RunState) -> TrialResult:
    case, entries = trial.case, await trial.calls(run)
    children = [each for each in trial.runs.values() if each.parent]
    fork = grading.Fork(run, children, case.calls.writes(entries), await trial.was_cut_short(run))
    try:
        grade = grading.grade(case, fork)
    except BrokenCheck as broken:
        grade = Grade("inconclusive", str(broken))
    return TrialResult(
        fork=run.id,
        verdict=grade.verdict,
        reason=grade.reason,
        difference=grading.first_difference(case.original.state, run),
        calls=tuple(_answered(trial, entries)),
        cut_short=fork.was_cut_short,
        steps=len(run.steps) + 1 - case.first_step,
        cost=run.cost,
    )


def _answered(trial: Trial, entries: list[Entry]) -> Iterator[AnsweredCall]:
    for place, entry in enumerate(entries):
        action, result = entry.action, entry.result
        if entry.step < trial.case.first_step or result is None or action.handoff:
            continue
        answer = _ANSWERS.get(result.source)
        if result.source == "record" and entry.writes:
            answer = "recorded"
        elif result.source == "record" and (found := trial.recorded(entries, place)):
            answer = None if found.is_exact else "recorded after other writes"
        if answer:
            yield AnsweredCall(step=entry.step, tool=action.tool, args=action.args, answer=answer)
