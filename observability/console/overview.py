"""What waits for a person now, and what is not working."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from backtrail.engine.models.protocol import Provider
from backtrail.engine.review import Review
from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events import Action, Json, Observation, Wait
from backtrail.observability.console.desk import Desk
from backtrail.observability.console.editions import Edition
from backtrail.projections.analytics.database import rows
from backtrail.projections.review.view import View
from backtrail.projections.state import RunState, Step, iso

_MOST_NAMES = 200
# A sub-agent's wait is repeated in its parent as "c1-1/c2-1". It is listed under its own run.
_OPEN = "attention WHERE topic IN ('approval', 'input', 'in_doubt') AND call_id NOT LIKE '%/%'"


class Facets(NamedTuple):
    agents: list[str]
    versions: list[str]
    modes: dict[str, str]
    """Each mode's title, by its id."""


@dataclass(frozen=True)
class Status:
    version: str
    """Changes whenever the log does."""
    inbox: int
    open_breakers: list[str]
    lean_mode: list[str]
    """The tools whose failures have turned it on."""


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

    def to_json(self) -> Json:
        return {
            "run_id": self.run.id,
            "agent": self.run.agent,
            "input": self.run.input,
            "fork": self.run.fork is not None,
            **self.wait.model_dump(),
            "since": iso(self.since),
            "until": iso(self.wait.until),
            "step": self.step.number,
            "thought": self.step.thought,
            "tool": self.action.tool,
            "args": self.action.args,
            "key": self.action.key,
            "errors": [seen.error.model_dump() for seen in self.attempts if seen.error],
        }


def pending(run: RunState) -> list[Pending]:
    return [
        Pending(run, wait, run.step(call.action.step), call.action, call.observed)
        for wait in run.waiting
        if wait.reason in ("approval", "input", "in_doubt")
        and (call := run.calls.get(wait.call_id or ""))
    ]


async def inbox(desk: Desk, tables: Edition, limit: int, offset: int) -> tuple[list[Pending], bool]:
    """The decisions of `limit` runs, and whether more runs wait. Writes in doubt come first."""

    async def of(run_id: str) -> list[Pending]:
        with suppress(DamagedLog, RunNotFound):  # such a run can take no decision
            return pending(await desk.engine.load(run_id))
        return []

    waiting = await tables.ask(Review.read, waiting_runs)
    found = await asyncio.gather(*map(of, waiting[offset : offset + limit]))
    return [each for run in found for each in run], len(waiting) > offset + limit


async def status(desk: Desk, tables: Edition) -> Status:
    services = desk.engine.services
    count, suspects = await tables.ask(Review.read, troubles)
    names = set(suspects)
    for agent in desk.by_name.values():
        names |= {*agent.by_name, *(m.name for m in agent.models if isinstance(m, Provider))}
    now, ordered = desk.clock(), sorted(names)
    return Status(
        tables.version,
        count,
        [name for name in ordered if (await services.breakers.open_until(name) or 0) > now],
        [name for name in ordered if await services.lean_mode.failing(name)],
    )


def facets(view: View) -> Facets:
    def values(column: str) -> list[str]:
        found = view.db.execute(
            f"SELECT {column} FROM stored.runs WHERE {column} <> '' "
            f"GROUP BY ALL ORDER BY max(started_at) DESC LIMIT {_MOST_NAMES}"
        )
        return sorted(value for (value,) in found.fetchall())

    modes = (view.catalog.mode_of(signature) for signature, _ in view.catalog.membership())
    return Facets(values("agent"), values("version"), {mode.id: mode.title for mode in modes})


def primary_mode(view: View, run_id: str) -> str | None:
    found = rows(
        view.db,
        "SELECT mode_id FROM stored.signals JOIN stored.membership USING (signature) "
        "WHERE is_primary AND run_id = $id",
        id=run_id,
    )
    return found[0]["mode_id"] if found else None


def waiting_runs(view: View) -> list[str]:
    found = view.db.execute(
        f"SELECT run_id FROM stored.{_OPEN} GROUP BY run_id "
        "ORDER BY bool_or(topic = 'in_doubt') DESC, min(time), run_id"
    )
    return [run_id for (run_id,) in found.fetchall()]


def troubles(view: View) -> tuple[int, list[str]]:
    """How many decisions are open, and the tools and models that have failed most lately."""
    [(count,)] = view.db.execute(f"SELECT count(*) FROM stored.{_OPEN}").fetchall()
    names = view.db.execute(
        f"""
        SELECT name FROM (
            SELECT tool AS name, time FROM stored.signals WHERE origin = 'tool'
            UNION ALL SELECT model, started_at FROM stored.runs WHERE NOT imported
        ) WHERE name <> '' GROUP BY name ORDER BY max(time) DESC LIMIT {_MOST_NAMES}
        """
    )
    return count, [name for (name,) in names.fetchall()]
