"""Counts of runs. It also makes the views `runs` and `hits`, which the other parts query."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction

from backtrail.projections.analytics.database import Database, Row, rows
from backtrail.projections.report.model import Bar, Counts
from backtrail.projections.report.period import SLOTS, Period, slot_sql, week_label
from backtrail.projections.review.view import View

_COUNTS = """
    outcome, count(*) AS total, count_if(recovered) AS recovered, count_if(degraded) AS degraded,
    count_if(asked_person) AS asked_person, count_if(lean) AS lean,
    count_if(crashed) AS crashed, count_if(imported AND NOT crashed) AS imported
"""
_GROUPS = f"""
    SELECT agent, {{place}}, {_COUNTS}, count_if(has_gap) AS gaps, sum(cost) AS cost,
        parent_id IS NOT NULL AS is_child, sum(child_cost) AS child_cost,
        count_if(cost + child_cost IS NULL) AS unpriced, sum(tool_calls) AS tool_calls,
        sum(tool_errors) AS tool_errors, bool_or(effects_guessed) AS effects_guessed,
        min(started_at) AS first, max(started_at) AS last
    FROM runs WHERE started_at < $end GROUP BY ALL
"""
_HITS = """
    CREATE OR REPLACE TABLE hits AS  -- one row for each mode in each run
    SELECT mode_id, key, agent, version, started_at, outcome, degraded, draw, {place},
        count(*) AS occurrences, bool_or(is_primary) AS is_primary, bool_or(guess) AS guess,
        bool_or(origin = 'judge') AS opinion, bool_or(raised) AS raised,
        bool_or(origin = 'silent') AS in_bucket, min(time) AS first, max(time) AS last,
        arg_min(position, turn) AS position, arg_min(coalesce(tool, ''), turn) AS tool,
        arg_min_null(call_id, turn) AS call_id
    -- The failure that stands for the others is the primary one, or else the first.
    FROM (SELECT *, if(is_primary, 0, position) AS turn FROM signals)
    JOIN stored.membership USING (signature)
    WHERE started_at < $end GROUP BY ALL
"""


class Tally:
    """Counts runs by agent, slot and outcome, and builds the `hits` table for a period."""

    def __init__(self, view: View, period: Period) -> None:
        self.db, self.aside, self.period = view.db, view.aside, period
        self.source = f"{view.snapshot.store.data} {view.snapshot.manifest.source}"
        self.span = {"start": period.start, "end": period.end}
        place = f"{slot_sql(period.edges)} AS slot, started_at >= $start AS inside"
        groups = self.aside.rows(_GROUPS.format(place=place), **self.span)
        self.db.execute(_HITS.format(place=place), self.span)
        self.groups = groups.result()
        self.inside = [group for group in self.groups if group["inside"]]
        self.previous = [
            group for group in self.groups if period.is_last_slot and group["slot"] == SLOTS - 2
        ]
        self.ended: dict[str, list[int]] = defaultdict(lambda: [0] * SLOTS)
        """For each agent and slot, the runs that have ended: what a mode's rate is a share of."""
        for group in self.groups:
            if group["slot"] >= 0 and group["outcome"] != "open":
                self.ended[group["agent"]][group["slot"]] += group["total"]

    def comparable_rate(self) -> float | None:
        """Return the completion rate of the period before, for the agents that this one counts.

        It is None if one of them is new, or if a shift of traffic hides which way they went.
        """
        now, before = _rates(self.inside), _rates(self.previous)
        if not now or now.keys() - before.keys():
            return None
        runs, old = counts(self.inside), counts(g for g in self.previous if g["agent"] in now)
        change = Fraction(runs.completed, runs.judged) - Fraction(old.completed, old.judged)
        own = sum(judged * (rate - before[agent][0]) for agent, (rate, judged) in now.items())
        return old.completion_rate if (change > 0, change < 0) == (own > 0, own < 0) else None

    def history(self) -> list[Bar]:
        agents = _rates(self.inside)
        alike = [group for group in self.groups if not agents or group["agent"] in agents]
        return [
            Bar(
                label=self.period.slot_label(slot),
                runs=counts(group for group in alike if group["slot"] == slot),
            )
            for slot in range(SLOTS)
        ]

    def days(self, db: Database) -> list[Bar]:
        if not self.inside:
            return []
        period = self.period
        first, last = min(g["first"] for g in self.inside), max(g["last"] for g in self.inside)
        if period.weekly and period.is_last_slot:
            first, last = period.start, period.end - 1
        edges = period.days(first, last)
        groups = rows(
            db,
            f"SELECT agent, {slot_sql(edges)} AS day, {_COUNTS} FROM runs "
            "WHERE started_at >= $start AND started_at < $end GROUP BY ALL",
            **self.span,
        )
        return [
            Bar(
                label=f"{period.moment(edge):%Y-%m-%d}",
                runs=counts(group for group in groups if group["day"] == day),
            )
            for day, edge in enumerate(edges[:-1])
        ]

    def weeks_with_runs(self) -> list[str]:
        # No time zone puts midnight inside a quarter of an hour.
        quarters = self.db.execute("SELECT DISTINCT floor(started_at / 900) * 900 FROM runs")
        weeks = {week_label(self.period.moment(at)) for (at,) in quarters.fetchall()}
        return sorted(weeks)[-SLOTS:]


def counts(groups: Iterable[Row]) -> Counts:
    """Add up groups of runs into one `Counts`."""
    totals: Counter[str] = Counter()
    crashed: Counter[str] = Counter()
    graded_lead: Counter[str] = Counter()
    for group in groups:
        totals[group["outcome"]] += group["total"]
        crashed[group["agent"]] += group["crashed"] if group["outcome"] == "failed" else 0
        graded_lead[group["agent"]] += group["imported"] * (
            -1 if group["outcome"] == "unknown" else 1
        )
        for name in ("total", "recovered", "degraded", "asked_person", "lean"):
            totals[name] += group[name]
    # Where most clean exits have no outcome, a crash is known only because it is a failure.
    return Counts(
        **totals, unrated=sum(n for agent, n in crashed.items() if graded_lead[agent] <= 0)
    )


def _rates(groups: Iterable[Row]) -> dict[str, tuple[Fraction, int]]:
    """Return the completion rate and the judged runs of each agent that has any."""
    by_agent = defaultdict(list)
    for group in groups:
        by_agent[group["agent"]].append(group)
    return {
        agent: (Fraction(runs.completed, runs.judged), runs.judged)
        for agent, own in by_agent.items()
        if (runs := counts(own)).judged
    }


def total(groups: Iterable[Row], column: str) -> int:
    """Return the sum of one column."""
    return sum(group[column] for group in groups)
