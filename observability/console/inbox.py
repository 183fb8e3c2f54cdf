"""The decisions that wait for a person, and what became of those that no longer do."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from backtrail.engine.replay.recording import Recording
from backtrail.engine.runtime.business_keys import holder
from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events import Action, Intent, Message, Observation, Wait
from backtrail.observability.console.deciding import in_words
from backtrail.observability.console.filters import InboxFilter
from backtrail.observability.console.obstacles import key_in_the_way, obstacles, tries_again
from backtrail.observability.console.responses import OpenDecision
from backtrail.observability.console.services import ConsoleServices
from backtrail.projections.analytics.database import rows
from backtrail.projections.report.filters import json_pattern, owned
from backtrail.projections.review.view import View
from backtrail.projections.run.state import RunState, Step, iso
from backtrail.tools.context import ToolContext
from backtrail.tools.tool import Tool

_REASONS = "approval", "input", "in_doubt"
# A sub-agent's wait is repeated in its parent as "c1-1/c2-1". It is listed under its own run.
_OPEN = f"stored.attention WHERE topic IN {_REASONS} AND call_id NOT LIKE '%/%'"
_IN_DOUBT = """
    SELECT key, run_id, call_id, started_at
    FROM stored.attention JOIN stored.runs USING (key, run_id) WHERE topic = 'in_doubt'
"""
_SHORTEST_KEY = 8
_CONDITIONS = {
    "reason": "topic = $reason",
    "agent": "agent = $agent",
    "search": """(contains(searched, lower($search)) OR list_contains($keyed, key)
        OR call_id = $search OR regexp_matches(searched, $pattern))""",
}


class Ticket(NamedTuple):
    """Names one asking. A call can be asked about again, and that is another decision."""

    call_id: str
    reason: str
    attempt: int
    decided: int
    """How many decisions the call had had before."""


@dataclass(frozen=True)
class Pending:
    """One decision, with the facts that it rests on."""

    run: RunState
    wait: Wait
    step: Step
    action: Action
    attempts: tuple[Observation, ...]
    intents: Sequence[Intent]
    obstacles: list[str]
    tries_again: bool
    result_is_text: bool
    """Whether the tool is known to return plain text, so that `17` is not read as a number."""

    @property
    def ticket(self) -> Ticket:
        call_id = self.action.call_id
        decided = sum(each.call_id == call_id for each in self.run.decisions)
        return Ticket(call_id, self.wait.reason, self.run.calls[call_id].attempt, decided)

    @property
    def since(self) -> float:
        return self.attempts[-1].at if self.attempts else self.action.at

    @property
    def idempotency_key(self) -> str:
        return _idempotency_key(self.run.id, self.action.call_id, self.run.started_at)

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
            tenant=self.run.tenant,
            sent_at=iso(self.intents[-1].at) if self.intents else None,
            idempotency_key=self.idempotency_key,
            obstacles=self.obstacles,
        )


class Page(NamedTuple):
    """One page of the inbox."""

    pending: list[Pending]
    more: bool
    total: int
    """The decisions that match, on all pages."""
    agents: list[str]
    """Those that the tenant has a decision for, whatever the other filters."""


async def pending(console: ConsoleServices, recording: Recording) -> list[Pending]:
    """Return the decisions that a run waits for."""
    run, now, found = recording.state, console.clock(), []
    waits = [w for w in run.waiting if w.reason in _REASONS and w.call_id in run.calls]
    has_worker = bool(waits) and await console.has_worker(run.agent)
    is_late = console.is_late(run)
    intents = [event for event in recording.events if type(event) is Intent]
    for wait in waits:
        call = run.calls[wait.call_id or ""]
        is_open = await console.breaker_is_open(call.tool, run.tenant)
        in_the_way = list(
            obstacles(
                run, wait, now, is_late=is_late, has_worker=has_worker, breaker_is_open=is_open
            )
        )
        if wait.reason == "approval" and not call.observed:  # a later asking says why by itself
            in_the_way += await _key_obstacle(console, run, call.action)
        found.append(
            Pending(
                run,
                wait,
                run.step(call.action.step),
                call.action,
                call.observed,
                [intent for intent in intents if intent.call_id == wait.call_id],
                in_the_way,
                tries_again(run, call.action, is_late=is_late),
                wait.reason == "in_doubt"
                and _takes_only_text(console.tool_for(run, call.action.call_id)),
            )
        )
    return found


async def _key_obstacle(console: ConsoleServices, run: RunState, action: Action) -> list[str]:
    try:
        held = await holder(console.engine.log, run, action)
    except (DamagedLog, RunNotFound):
        return [
            "The call that had its business key is no longer on record, so it will not be made."
        ]
    return [key_in_the_way(*held)] if held else []


def _takes_only_text(tool: Tool | None) -> bool:
    def takes(value: object) -> bool:
        with suppress(Exception):  # a user's validator may raise anything
            return not (tool and tool.validate_result) or tool.validate_result(value) == value
        return False

    return takes("text") and not any(map(takes, (0, {}, [])))


def outcome(recording: Recording, ticket: Ticket) -> str:
    """Say what became of a decision that was asked for. Empty while it is still open."""
    run, call = recording.state, recording.state.calls.get(ticket.call_id)
    if taken := [each for each in run.decisions if each.call_id == ticket.call_id][
        ticket.decided :
    ]:
        return in_words(taken[0])
    for event in recording.events if ticket.reason == "input" else ():
        if type(event) is Message and event.call_id == ticket.call_id:
            return in_words(event)
    if run.cancel and (ticket.reason != "in_doubt" or not call):
        return in_words(run.cancel)
    if call and not call.answer and (call.phase, call.attempt) == (ticket.reason, ticket.attempt):
        return ""
    found = run.find(ticket.call_id)
    seen = found[0].result(ticket.call_id) if found else None
    if seen and seen.error:
        return f"Closed with no decision: {seen.error.message}"
    return "Settled with no decision: it took effect" if seen else "No longer waits for this"


async def decisions(console: ConsoleServices, wanted: InboxFilter) -> Page:
    """Return one page of pending decisions. It counts runs, with writes in doubt first."""

    def waiting_runs(view: View) -> tuple[list[str], int, list[str]]:
        matching, given = _matching(view, wanted)
        found = rows(
            view.db,
            f"SELECT run_id FROM {matching} GROUP BY run_id ORDER BY "
            "bool_or(topic = 'in_doubt') DESC, min(time), run_id LIMIT $limit OFFSET $offset",
            limit=wanted.limit + 1,
            offset=wanted.offset,
            **given,
        )
        is_own = owned({"tenant": wanted.tenant})
        agents = rows(view.db, f"SELECT DISTINCT agent FROM {_OPEN} AND {is_own} ORDER BY agent")
        return (
            [row["run_id"] for row in found],
            count_decisions(view, wanted),
            [row["agent"] for row in agents],
        )

    async def of(run_id: str) -> list[Pending]:
        with suppress(DamagedLog, RunNotFound):  # such a run can take no decision
            return await pending(console, await console.recordings.one(run_id))
        return []

    waiting, total, agents = await console.review.read(waiting_runs)
    found = await asyncio.gather(*map(of, waiting[: wanted.limit]))
    listed = [each for run in found for each in run if wanted.reason in (None, each.wait.reason)]
    return Page(listed, len(waiting) > wanted.limit, total, agents)


def count_decisions(view: View, wanted: InboxFilter) -> int:
    """Return the number of pending decisions that match a filter."""
    matching, given = _matching(view, wanted)
    return int(rows(view.db, f"SELECT count(*) AS n FROM {matching}", **given)[0]["n"])


def _matching(view: View, wanted: InboxFilter) -> tuple[str, dict[str, object]]:
    given = wanted.model_dump(include=set(_CONDITIONS), exclude_none=True)
    sql = " AND ".join([_OPEN, owned(wanted.owner), *(_CONDITIONS[name] for name in given)])
    if wanted.search:
        given |= {"keyed": _keyed(view, wanted.search), "pattern": json_pattern(wanted.search)}
    return sql, given


def _keyed(view: View, search: str) -> list[int]:
    """Return the runs with a write in doubt whose idempotency key begins with this text."""
    if len(search) < _SHORTEST_KEY:
        return []
    return [
        key
        for key, run_id, call_id, started_at in view.db.execute(_IN_DOUBT).fetchall()
        if _idempotency_key(run_id, call_id, started_at).startswith(search.lower())
    ]


def _idempotency_key(run_id: str, call_id: str, started_at: float) -> str:
    return ToolContext(run_id, call_id, run_started_at=started_at).idempotency_key
