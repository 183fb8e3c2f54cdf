"""Each agent's completion, cost and tools."""

from collections import defaultdict

from backtrail.projections.analytics.database import Database, Row, rows
from backtrail.projections.report.model import AgentReport, ToolReport
from backtrail.projections.report.period import Period
from backtrail.projections.report.tally import Tally, counts, total
from backtrail.projections.review.settings import Settings

COSTLY_SHARE = 0.4
"""An agent is too costly if a completed run costs more than this share of a person's."""
_DRIFTS = ((0, 30, 1.5), (1, 200, 2.0))
"""For the median and for p95: the calls needed on both sides, and the growth that counts."""
_NOTICEABLE_SECONDS = 0.02

_TOOLS = """
    SELECT agent, tool, started_at >= $start AS inside, count(*) AS calls,
        sum(attempts) AS attempts, sum(errors) AS errors, count(seconds) AS timed,
        quantile_cont(seconds, [0.5, 0.95]) AS latency
    FROM calls WHERE started_at >= $earliest AND started_at < $end GROUP BY ALL
    ORDER BY errors DESC, calls DESC, tool
"""


def agent_reports(db: Database, tally: Tally, settings: Settings) -> list[AgentReport]:
    """Return the figures of each agent with runs in the period, the busiest first."""
    tools = _tools(db, tally.period)
    reports = (
        _agent(agent, tally, settings, tools[agent])
        for agent in sorted({group["agent"] for group in tally.inside})
    )
    return sorted(reports, key=lambda report: -report.runs.total)


def _agent(agent: str, tally: Tally, settings: Settings, tools: list[ToolReport]) -> AgentReport:
    groups = [group for group in tally.inside if group["agent"] == agent]
    previous = counts(group for group in tally.previous if group["agent"] == agent)
    runs, goals = counts(groups), settings.goals(agent)
    unpriced = total(groups, "unpriced")
    each = _spent(groups) / runs.completed if runs.completed and not unpriced else None
    # A sub-agent does part of its parent's task, so it saves no further person's work.
    tasks = [group for group in groups if not group["is_child"]]
    human = goals.human_cost if tasks and goals.human_cost else None
    return AgentReport(
        agent=agent,
        runs=runs,
        completion_rate=runs.completion_rate,
        previous_completion_rate=previous.completion_rate,
        target=goals.target,
        asked_person_rate=runs.asked_person / runs.total,
        cost=None if unpriced else float(total(groups, "cost")),
        sub_agent_cost=None if unpriced else float(total(groups, "child_cost")),
        unpriced_runs=unpriced,
        cost_per_completed=each,
        human_cost=human,
        net_value=None
        if unpriced or not human
        else counts(tasks).completed * human - _spent(tasks),
        too_costly=bool(human and each and each > COSTLY_SHARE * human),
        tools=tools,
        writes_are_guessed=any(group["effects_guessed"] for group in groups),
    )


def _spent(groups: list[Row]) -> float:
    return float(total(groups, "cost") + total(groups, "child_cost"))


def _tools(db: Database, period: Period) -> dict[str, list[ToolReport]]:
    earliest = period.edges[-3] if period.is_last_slot else period.start
    found = rows(db, _TOOLS, start=period.start, end=period.end, earliest=earliest)
    previous = {(row["agent"], row["tool"]): row for row in found if not row["inside"]}
    tools = defaultdict(list)
    for row in found:
        if row["inside"]:
            tools[row["agent"]].append(_tool(row, previous.get((row["agent"], row["tool"]), {})))
    return tools


def _tool(now: Row, before: Row) -> ToolReport:
    latency, old_latency = (row.get("latency") or (None, None) for row in (now, before))
    timed = min(now["timed"], before.get("timed", 0))
    return ToolReport(
        tool=now["tool"],
        calls=now["calls"],
        attempts=now["attempts"],
        errors=now["errors"],
        error_rate=_error_rate(now),
        previous_error_rate=_error_rate(before),
        p50_seconds=latency[0],
        p95_seconds=latency[1],
        previous_p50_seconds=old_latency[0],
        previous_p95_seconds=old_latency[1],
        drifted=any(
            timed >= needed
            and now["latency"][i] >= growth * before["latency"][i] + _NOTICEABLE_SECONDS
            for i, needed, growth in _DRIFTS
        ),
    )


def _error_rate(row: Row) -> float | None:
    return row["errors"] / row["attempts"] if row.get("attempts") else None
