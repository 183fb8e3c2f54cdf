"""Finds the runs that could go on, but that nobody is going to drive."""

import asyncio
from typing import Literal, NamedTuple, TypeAlias

from backtrail.engine.log.protocol import digest
from backtrail.engine.nats import fetch
from backtrail.engine.nats.names import Queue
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.nats.wakeups import WakeUp
from backtrail.engine.runtime.concurrency import for_each
from backtrail.engine.runtime.loading import load, refresh
from backtrail.engine.runtime.services import Services
from backtrail.engine.workers.registry import is_served
from backtrail.errors import DamagedLog, RunNotFound
from backtrail.projections.analytics.snapshot import Snapshot

Cause: TypeAlias = Literal["stranded", "unserved", "damaged"]

# The cache only picks the candidates, which spares loading every run that merely sleeps.
_CANDIDATES = """
    WITH unended AS (SELECT * FROM stored.runs WHERE ended_at IS NULL AND NOT imported),
    latest AS (
        SELECT run_id, arg_max(type, position) AS type, arg_max(data, position) AS data
        FROM stored.events SEMI JOIN unended USING (run_id) GROUP BY run_id
    )
    SELECT run_id, agent, has_gap FROM stored.runs LEFT JOIN latest USING (run_id)
    WHERE has_gap OR type IS NOT NULL AND (
        status = 'running' OR type <> 'run.suspended'
        OR try_cast(data ->> 'wake_at' AS DOUBLE) <= $now
    )
    ORDER BY started_at
"""


class Stuck(NamedTuple):
    """A run that makes no progress, and the cause."""

    id: str
    agent: str
    cause: Cause


async def find_stuck(services: Services, log: JetStreamLog, snapshot: Snapshot) -> list[Stuck]:
    """Return the runs that are stranded, have no worker, or cannot be loaded."""

    def candidates() -> list[tuple[str, str, bool]]:
        with snapshot.open(["runs", "events"]) as db:
            return db.execute(_CANDIDATES, {"now": services.clock()}).fetchall()

    found = await asyncio.to_thread(candidates)
    agents = {agent for _, agent, _ in found}
    served = {agent for agent in agents if await is_served(log.requester, agent)}
    causes: dict[str, Cause | None] = {}

    async def look(candidate: tuple[str, str, bool]) -> None:
        run_id, agent, has_gap = candidate
        cause = "damaged" if has_gap else await _cause(services, log, run_id, agent in served)
        causes[run_id] = cause

    await for_each(found, look)
    return [Stuck(run_id, agent, cause) for run_id, agent, _ in found if (cause := causes[run_id])]


async def _cause(services: Services, log: JetStreamLog, run_id: str, served: bool) -> Cause | None:
    try:
        state, end = await load(log, run_id)
    except DamagedLog:
        return "damaged"
    except RunNotFound:
        return None

    async def is_queued(queue: Queue) -> bool:
        subject = queue.subject(digest(state.agent), digest(run_id))
        found = await fetch.get(log.requester, queue.stream, last_by_subj=subject)
        if found is None:
            return False
        return (
            queue is log.names.ready
            or (WakeUp.from_queue(subject, found[1]).at or 0) <= services.clock()
        )

    is_due = state.wake_at is not None and state.wake_at <= services.clock()
    if not (state.status == "running" or is_due):
        return None
    if state.worker and await services.presence.holds(state.worker):
        return None
    queued = await is_queued(log.names.ready) or await is_queued(log.names.timers)
    if (queued and served) or (await refresh(log, state, end))[1] != end:
        return None
    return "unserved" if queued else "stranded"
