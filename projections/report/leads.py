"""Strong leads: the tools whose callers nearly all fail."""

from collections import Counter

from backtrail.projections.analytics.database import Database, rows
from backtrail.projections.report.contrast import SIGNIFICANCE
from backtrail.projections.report.model import Lead
from backtrail.projections.report.stats import chance_of_excess

_NEARLY_ALL = 0.8
_SHOWN = 5

# The tool '' stands for all of an agent's runs.
_CALLERS = """
    SELECT agent, tool, count(*) AS runs, count_if(failed)::BIGINT AS failed
    FROM (
        SELECT agent, outcome = 'failed' AS failed, unnest(list_append(called, '')) AS tool
        FROM runs WHERE started_at >= $start AND started_at < $end
            AND outcome IN ('completed', 'failed')
    ) GROUP BY ALL
"""


def leads(db: Database, span: dict[str, float]) -> list[Lead]:
    """Return the tools whose callers nearly all fail, and far more often than other runs."""
    groups = rows(db, _CALLERS, **span)
    whole = {group["agent"]: group for group in groups if not group["tool"]}
    tests = Counter(group["agent"] for group in groups if group["tool"])
    found = []
    for group in groups:
        agent, runs, failed = group["agent"], group["runs"], group["failed"]
        others, others_failed = whole[agent]["runs"] - runs, whole[agent]["failed"] - failed
        p = chance_of_excess(failed, runs, others_failed, others) * tests[agent]
        if group["tool"] and failed >= _NEARLY_ALL * runs and p < SIGNIFICANCE:
            found.append(Lead(**group, other_runs=others, other_failed=others_failed))
    return sorted(found, key=lambda lead: (-lead.failed, lead.agent, lead.tool))[:_SHOWN]
