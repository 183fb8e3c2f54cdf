"""How an agent does on the tasks that it has tried more than once."""

from collections import defaultdict
from math import comb

from backtrail.projections.analytics.database import Database, Row, rows
from backtrail.projections.report.model import PassRate, RepeatedTask, TaskResults

_MOST_TRIES = 8
_NAMED = 20

_JUDGED = "started_at >= $start AND started_at < $end AND outcome IN ('completed', 'failed')"
_TASKS = f"""
    WITH repeated AS (
        SELECT task_key FROM runs WHERE {_JUDGED} AND task_key IS NOT NULL
        GROUP BY task_key HAVING count(*) > 1
    ), tasks AS (
        SELECT agent, count(*) AS runs, count_if(outcome = 'completed')::BIGINT AS completed,
            min(coalesce(task_id, left(task, 60) || if(length(task) > 60, '…', ''))) AS task,
            min(tenant) AS tenant,
            min(run_id) FILTER (outcome = 'failed') AS example, bool_and(crashed) AS crashed
        FROM runs SEMI JOIN repeated USING (task_key) WHERE {_JUDGED} GROUP BY agent, task_key
    )
    SELECT agent, runs, completed, count(*) AS tasks, min_by(
        {{'task': task, 'tenant': tenant, 'example': example}}, (length(task), task, example),
        {_NAMED}
    ) AS named
    FROM tasks WHERE NOT crashed  -- its other runs may have no outcome at all
    GROUP BY agent, runs, completed ORDER BY agent, completed / runs, runs DESC
"""


def task_results(db: Database, span: dict[str, float]) -> list[TaskResults]:
    """Return the results of each agent that has repeated a task in the period."""
    by_agent = defaultdict(list)
    for group in rows(db, _TASKS, **span):
        by_agent[group["agent"]].append(group)
    return [_results(agent, groups) for agent, groups in by_agent.items()]


def _results(agent: str, groups: list[Row]) -> TaskResults:
    failing = [group for group in groups if not group["completed"]]
    flaky = [group for group in groups if 0 < group["completed"] < group["runs"]]
    most = min(_MOST_TRIES, max(group["runs"] for group in groups))
    return TaskResults(
        agent=agent,
        repeated=_tasks(groups),
        always_fail=_tasks(failing),
        flaky=_tasks(flaky),
        pass_k=[_pass_rate(k, [g for g in groups if g["runs"] >= k]) for k in range(1, most + 1)],
        always_failing_tasks=_named(failing),
        flaky_tasks=_named(flaky),
    )


def _pass_rate(k: int, groups: list[Row]) -> PassRate:
    passing = sum(g["tasks"] * comb(g["completed"], k) / comb(g["runs"], k) for g in groups)
    return PassRate(k=k, rate=passing / _tasks(groups), tasks=_tasks(groups))


def _tasks(groups: list[Row]) -> int:
    return sum(group["tasks"] for group in groups)


def _named(groups: list[Row]) -> list[RepeatedTask]:
    named = (
        RepeatedTask(runs=group["runs"], failed=group["runs"] - group["completed"], **task)
        for group in groups[:_NAMED]
        for task in group["named"]
    )
    return list(named)[:_NAMED]
