"""Puts the report together. It reads per-run facts only, never events."""

from backtrail.projections.analytics.database import rows
from backtrail.projections.report.agents import agent_reports
from backtrail.projections.report.evidence import Comparisons
from backtrail.projections.report.filters import focus
from backtrail.projections.report.leads import leads
from backtrail.projections.report.model import PeriodReport, Report
from backtrail.projections.report.modes import ModeFigures, by_weight
from backtrail.projections.report.opinions import judge_report
from backtrail.projections.report.period import (
    FOREVER,
    SLOTS,
    Period,
    Scope,
    choose,
    is_bounded,
    week_label,
)
from backtrail.projections.report.repeats import task_results
from backtrail.projections.report.tally import Tally, counts, total
from backtrail.projections.report.tasks import tasks
from backtrail.projections.report.text import plural
from backtrail.projections.review.settings import zone
from backtrail.projections.review.view import View

_MODES_WITH_EVIDENCE = 12


def period_for(view: View, scope: Scope, now: float) -> Period:
    """Return the period that `scope` names, and limit the SQL views to its runs."""

    def latest_run() -> float | None:
        latest: float | None = rows(view.db, "SELECT max(started_at) AS at FROM runs")[0]["at"]
        return latest

    focus(view.db, scope)
    return choose(scope, zone(scope.get("timezone") or view.settings.timezone), now, latest_run)


def stand_in_week(view: View, scope: Scope, now: float) -> str | None:
    """Return the latest week with runs, if no period is named and this week has none."""
    if is_bounded(scope) or scope.get("all"):
        return None
    period = period_for(view, scope, now)
    [found] = rows(
        view.db,
        "SELECT max(started_at) AS latest, bool_or(started_at >= $start AND started_at < $end) "
        "AS has_runs FROM runs",
        start=period.start,
        end=period.end,
    )
    return week_label(period.moment(found["latest"])) if found["has_runs"] is False else None


def build_report(view: View, scope: Scope, now: float) -> Report:
    """Build the failure report for the period and agent that `scope` names."""
    tally = Tally(view, period_for(view, scope, now))
    period, runs = tally.period, counts(tally.inside)
    figures = ModeFigures(tally, view.catalog)
    modes = by_weight(map(figures.report, figures.present))
    # Other threads keep a second core busy while the samples are drawn, and then compared.
    repeats = view.aside.start(lambda db: task_results(db, tally.span))
    days = view.aside.start(tally.days)
    act_today = view.aside.start(lambda db: tasks(db, period, now))
    judge = view.aside.start(lambda db: judge_report(db, tally.span))
    comparisons = Comparisons(tally, modes, _MODES_WITH_EVIDENCE)
    by_agent = view.aside.start(lambda db: agent_reports(db, tally, view.settings))
    strong_leads = view.aside.start(lambda db: leads(db, tally))
    modes, agents = list(map(comparisons.with_evidence, modes)), by_agent.result()
    unexplained = sum(mode.runs_without_cause for mode in modes)
    previous = f"the {'week' if period.weekly else 'period'} before"
    return Report(
        period=PeriodReport(
            label=period.label,
            timezone=str(period.zone),
            since=period.moment(period.start) if period.is_last_slot else None,
            until=period.moment(period.end) if period.end < FOREVER else None,
            in_progress=period.is_last_slot and period.start <= now < period.end,
            previous=previous if period.is_last_slot else None,
            trend_of=period.slot_label(SLOTS - 1) if period.weekly else period.label,
        ),
        agent=agents[0].agent if len(agents) == 1 else scope.get("agent"),
        runs=runs,
        completion_rate=runs.completion_rate,
        previous_completion_rate=tally.comparable_rate(),
        target=agents[0].target if len(agents) == 1 else view.settings.default.target,
        failed_without_error=sum(mode.runs_without_error for mode in modes),
        explained=runs.failed - unexplained,
        explained_by_judge=sum(mode.failed_by_judge for mode in modes),
        unexplained=unexplained,
        leads=strong_leads.result(),
        tasks=repeats.result(),
        judge=judge.result(),
        tenant=scope.get("tenant"),
        metadata=dict(scope.get("metadata") or {}),
        tool_calls=total(tally.inside, "tool_calls"),
        tool_errors=total(tally.inside, "tool_errors"),
        warnings=_warnings(total(tally.inside, "gaps"), view.snapshot.manifest.unreadable),
        act_today=act_today.result(),
        modes=modes,
        fixes=list(map(figures.report, figures.lately_fixed)),
        agents=agents,
        days=days.result(),
        history=tally.history(),
        weeks_with_runs=[] if runs.total else tally.weeks_with_runs(),
    )


def _warnings(gaps: int, unreadable: int) -> list[str]:
    warnings = []
    if gaps:
        warnings.append(
            f"The log has a gap in {plural(gaps, 'run')}, counted as unknown and only in part. "
            "This SQL lists them: SELECT run_id FROM runs WHERE has_gap"
        )
    if unreadable:
        warnings.append(
            f"The log holds {plural(unreadable, 'message')} that this release cannot read, so "
            "figures may be short. If a newer Backtrail wrote to it, upgrade."
        )
    return warnings
