"""Strong leads: the tools whose callers nearly all fail."""

from collections import Counter

from backtrail.projections.analytics.database import Database, rows
from backtrail.projections.report.contrast import SIGNIFICANCE
from backtrail.projections.report.model import Lead
from backtrail.projections.report.stats import chance_of_excess
from backtrail.projections.report.tally import Tally, counts

_NEARLY_ALL = 0.8
_SHOWN = 5

_CALLERS = """
    SELECT agent, tool, count(*) AS runs, count_if(failed)::BIGINT AS failed
    FROM (
        SELECT agent, outcome = 'failed' AS failed, unnest(called) AS tool
        FROM runs WHERE started_at >= $start AND started_at < $end
            AND outcome IN ('completed', 'failed')
    ) GROUP BY ALL
"""


def leads(db: Database, tally: Tally) -> list[Lead]:
    """Return the tools whose callers nearly all fail, and far more often than other runs."""
    groups = rows(db, _CALLERS, **tally.span)
    tests = Counter(group["agent"] for group in groups)
    whole = {agent: counts(g for g in tally.inside if g["agent"] == agent) for agent in tests}
    found = []
    for group in groups:
        agent, runs, failed = group["agent"], group["runs"], group["failed"]
        others_failed = whole[agent].failed - failed
        others = whole[agent].completed + whole[agent].failed - runs
        p = chance_of_excess(failed, runs, others_failed, others) * tests[agent]
        if failed >= _NEARLY_ALL * runs and p < SIGNIFICANCE:
            found.append(Lead(**group, other_runs=others, other_failed=others_failed))
    return sorted(found, key=lambda lead: (-lead.failed, lead.agent, lead.tool))[:_SHOWN]
