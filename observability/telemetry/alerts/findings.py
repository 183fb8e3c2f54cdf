"""Alerts that follow from the failure review: modes, and completion."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from backtrail.engine.review.review import Review
from backtrail.observability.telemetry.alerts.webhook import Alert
from backtrail.projections.report import wording
from backtrail.projections.report.model import AgentReport, ModeReport
from backtrail.projections.report.text import one_line, percent, plural

_NEWS_FOR = timedelta(days=7)
_COMPLETION_OVER = timedelta(hours=24)
_FEWEST_RUNS = 20


async def findings(review: Review, watched_since: float, now: float) -> list[Alert]:
    """Return alerts on completion, and on modes that appeared or returned since alerts began."""
    present = datetime.fromtimestamp(now, UTC)
    since = max(datetime.fromtimestamp(watched_since, UTC), present - _NEWS_FOR)
    day = await review.report(since=present - _COMPLETION_OVER)
    return [
        *(alert for agent in day.agents for alert in _of_completion(agent)),
        *(alert for mode in await review.modes() for alert in _of_mode(mode, since)),
    ]


def _of_completion(agent: AgentReport) -> Iterator[Alert]:
    runs, rate = agent.runs, agent.completion_rate
    if rate is not None and rate < agent.target and runs.judged >= _FEWEST_RUNS:
        text = (
            f"{agent.agent} completed {runs.completed:,} of {runs.judged:,} runs in 24 hours: "
            f"{percent(rate)}, against a target of {percent(agent.target)}."
        )
        details = {"agent": agent.agent, "completion_rate": rate, "target": agent.target}
        yield Alert("completion_under_target", agent.agent, text, details=details)


def _of_mode(mode: ModeReport, since: datetime) -> Iterator[Alert]:
    if mode.status in ("ignored", "resolved") or not (mode.first_seen and mode.last_seen):
        return
    what = (
        f"{mode.id} {one_line(wording.name(mode), 200)}\n"
        f"{plural(mode.runs, 'run')}, {mode.failed_runs:,} failed by it. "
        f"See: backtrail mode {mode.id}"
    )
    details = {"mode": mode.id, "title": mode.title, "agents": mode.agents, "runs": mode.examples}
    if mode.resolution and mode.last_seen >= since:
        about, text = f"{mode.id} {mode.resolution.at.timestamp()}", f"A mode has {mode.trend}"
        yield Alert("regressed_mode", about, f"{text}: {what}", "critical", details, once=True)
    elif mode.first_seen >= since:
        yield Alert("new_mode", mode.id, f"A new failure mode: {what}", details=details, once=True)
