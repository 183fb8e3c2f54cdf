"""The failed runs that nothing explains yet, in the order in which to look at them."""

from datetime import datetime

from backtrail.events.base import Record
from backtrail.projections.analytics.database import load, rows
from backtrail.projections.report.build import period_for
from backtrail.projections.report.filters import page
from backtrail.projections.report.period import Scope, or_all
from backtrail.projections.review.view import View

# Runs are alike if they share a task, or else their mode and the tools that they called.
_QUEUE = """
    WITH open AS (
        SELECT r.*, mode_id, step, message
        FROM runs r JOIN signals USING (key) JOIN stored.membership USING (signature)
        SEMI JOIN buckets USING (mode_id)
        WHERE is_primary AND origin = 'silent' AND r.started_at >= $start AND r.started_at < $end
    ), grouped AS (
        SELECT *, if(count(task_key) OVER (PARTITION BY task_key) > 1,
                task_key, hash(mode_id, list_sort(called))) AS kind,
            count(*) OVER (PARTITION BY mode_id) AS in_mode
        FROM open
    ), sized AS (
        SELECT *, count(*) OVER kinds AS alike, abs(steps - median(steps) OVER kinds) AS oddness
        FROM grouped WINDOW kinds AS (PARTITION BY kind)
    )
    SELECT run_id AS id, agent, tenant, mode_id, coalesce(task, '') AS task, started_at, steps,
        step, message, alike, count(*) OVER () AS total
    FROM sized
    ORDER BY row_number() OVER (PARTITION BY kind ORDER BY oddness, draw),
        alike DESC, in_mode DESC, draw
    LIMIT $limit OFFSET $offset
"""


class UnexplainedRun(Record):
    """A failed run with no error, check or finding to explain it."""

    id: str
    agent: str
    tenant: str | None
    mode_id: str
    task: str
    """The start of the input."""
    started_at: datetime
    steps: int
    step: int | None
    """Where to look first: its last write, or where it handed over."""
    message: str
    alike: int
    """How many runs in the queue it stands for, itself included."""
    total: int
    """The length of the whole queue."""


def unexplained(
    view: View, scope: Scope, now: float, limit: int | None, offset: int
) -> list[UnexplainedRun]:
    """Return one typical run of each group of like runs, the largest group first, then the rest."""
    period = period_for(view, or_all(scope), now)
    modes = view.catalog.modes.values()
    buckets = (
        (m.id,) for m in modes if m.is_bucket and not (m.mark and m.mark.status == "ignored")
    )
    load(view.db, "buckets", {"mode_id": "TEXT"}, buckets)
    found = rows(view.db, _QUEUE, start=period.start, end=period.end, **page(limit, offset))
    return [UnexplainedRun(started_at=period.moment(row.pop("started_at")), **row) for row in found]
