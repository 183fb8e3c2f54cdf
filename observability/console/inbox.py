"""The decisions that wait for a person."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events import Action, Observation, Wait
from backtrail.observability.console.filters import Paging
from backtrail.observability.console.responses import OpenDecision
from backtrail.observability.console.services import ConsoleServices
from backtrail.projections.review.view import View
from backtrail.projections.run.state import RunState, Step, iso

_REASONS = "approval", "input", "in_doubt"
# A sub-agent's wait is repeated in its parent as "c1-1/c2-1". It is listed under its own run.
_OPEN = f"stored.attention WHERE topic IN {_REASONS} AND call_id NOT LIKE '%/%'"


@dataclass(frozen=True)
class Pending:
    """One decision, with the facts that it rests on."""

    run: RunState
    wait: Wait
    step: Step
    action: Action
    attempts: tuple[Observation, ...]

    @property
    def since(self) -> float:
        return self.attempts[-1].at if self.attempts else self.action.at

    def reply(self) -> OpenDecision:
        return OpenDecision(
            **self.wait.model_dump(exclude={"until"}),
            until=iso(self.wait.until),
            run_id=self.run.id,
            agent=self.run.agent,
            input=self.run.input,
            fork=self.run.fork is not None,
            since=str(iso(self.since)),
            step=self.step.number,
            thought=self.step.thought,
            tool=self.action.tool,
            args=self.action.bound_args,
            key=self.action.key,
            errors=[seen.error for seen in self.attempts if seen.error],
        )


def pending(run: RunState) -> list[Pending]:
    """Return the decisions that a run waits for."""
    return [
        Pending(run, wait, run.step(call.action.step), call.action, call.observed)
        for wait in run.waiting
        if wait.reason in _REASONS and (call := run.calls.get(wait.call_id or ""))
    ]


async def decisions(console: ConsoleServices, paging: Paging) -> tuple[list[Pending], bool]:
    """Return one page of pending decisions, and whether there is a next page.

    A page counts runs, and those with a write in doubt come first.
    """

    def waiting_runs(view: View) -> list[str]:
        found = view.db.execute(
            f"SELECT run_id FROM {_OPEN} GROUP BY run_id "
            "ORDER BY bool_or(topic = 'in_doubt') DESC, min(time), run_id LIMIT ? OFFSET ?",
            [paging.limit + 1, paging.offset],
        )
        return [run_id for (run_id,) in found.fetchall()]

    async def of(run_id: str) -> list[Pending]:
        with suppress(DamagedLog, RunNotFound):  # such a run can take no decision
            return pending(await console.engine.load(run_id))
        return []

    waiting = await console.review.read(waiting_runs)
    found = await asyncio.gather(*map(of, waiting[: paging.limit]))
    return [each for run in found for each in run], len(waiting) > paging.limit


def count_decisions(view: View) -> int:
    """Return the number of pending decisions in all runs."""
    [(count,)] = view.db.execute(f"SELECT count(*) FROM {_OPEN}").fetchall()
    return int(count)
