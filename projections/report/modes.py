"""Each mode's figures, status and examples."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from backtrail.projections.analytics.database import Row, rows
from backtrail.projections.report import lifecycle
from backtrail.projections.report.fixes import resolutions
from backtrail.projections.report.lifecycle import Series
from backtrail.projections.report.model import ModeReport, Reason, Resolution, Sample, Status
from backtrail.projections.report.period import SLOTS
from backtrail.projections.report.stats import chance_of_excess
from backtrail.projections.report.tally import Tally, counts, total
from backtrail.projections.report.text import percent
from backtrail.projections.review.catalog import Catalog, Mode

_EXAMPLES = 3
_REASONS_SHOWN = 2
_MESSAGE_CHARS = 600
_BY_CHANCE = 0.1

_FIGURES = """
    SELECT mode_id, agent, slot, inside, count(*) AS runs, count_if(outcome <> 'open') AS ended,
        sum(occurrences) AS occurrences, count_if(is_primary) AS failed, count_if(guess) AS guessed,
        count_if(opinion) AS opinions, count_if(opinion AND is_primary) AS failed_opinions,
        count_if(raised) AS raised, count_if(in_bucket) AS bucketed,
        count_if(outcome = 'completed' AND NOT degraded) AS recovered,
        count_if(degraded) AS degraded, min(first) AS first, max(last) AS last
    FROM hits GROUP BY ALL
"""

_ALIKE = """
    SELECT mode_id, count(*) AS runs
    FROM runs JOIN stored.membership ON signature = silent_signature
    WHERE outcome = 'completed' AND started_at >= $start AND started_at < $end GROUP BY mode_id
"""

# The runs that a mode's row counts: those that it failed or, if it failed none, all that had it.
_COUNTED = """(
    FROM hits WHERE inside
        AND (is_primary OR mode_id NOT IN (SELECT mode_id FROM hits WHERE inside AND is_primary))
)"""

_REASONS = f"""
    SELECT mode_id, reason AS text, count(DISTINCT key) AS runs
    FROM signals JOIN stored.membership USING (signature) SEMI JOIN {_COUNTED} USING (mode_id, key)
    WHERE reason IS NOT NULL GROUP BY mode_id, reason
    QUALIFY row_number() OVER (PARTITION BY mode_id ORDER BY runs DESC, text) <= {_REASONS_SHOWN}
    ORDER BY runs DESC, text
"""

# The clearest come first: a run that it certainly failed, and a recent one.
_SAMPLES = f"""
    WITH ranked AS (
        SELECT mode_id, arg_max(
            {{'key': key, 'position': position}},
            (NOT guess, started_at, draw), {_EXAMPLES}
        ) AS best
        FROM {_COUNTED} GROUP BY mode_id
    ), chosen AS (
        SELECT mode_id, generate_subscripts(best, 1) AS place, unnest(best, recursive := true)
        FROM ranked
    )
    SELECT mode_id, run_id, time, step, message, call_id, origin, twin
    FROM signals JOIN stored.membership USING (signature) JOIN chosen USING (mode_id, key, position)
    ORDER BY place, origin
"""


class _Trend(NamedTuple):
    """A mode's status, in words and as the rates that those words are about."""

    status: Status
    flagged: bool
    trend: str
    rates: list[float | None]
    rates_of: str = "runs"


class ModeFigures:
    """Queries the figures of all modes at once, and builds each mode's report from them."""

    def __init__(self, tally: Tally, catalog: Catalog) -> None:
        self._tally, self._catalog = tally, catalog
        samples, reasons = tally.aside.rows(_SAMPLES), tally.aside.rows(_REASONS)
        alike = tally.aside.rows(_ALIKE, **tally.span)
        self._groups = _by_mode(rows(tally.db, _FIGURES))
        self._resolutions = resolutions(tally, catalog)
        self._samples, self._reasons = _by_mode(samples.result()), _by_mode(reasons.result())
        self._alike = {row["mode_id"]: row["runs"] for row in alike.result()}
        self.present = [catalog.modes[name] for name in self._samples]
        self.lately_fixed = [
            catalog.modes[name]
            for name, resolution in sorted(self._resolutions.items())
            if resolution.runs_since is not None
        ]
        # Only modes that are frequent enough to be flagged count as tests in the correction.
        self._tests = sum(
            (group["ended"] >= 3) + (3 <= group["failed"] < group["ended"])
            for groups in self._groups.values()
            for group in groups
            if group["slot"] == SLOTS - 1
        )

    def report(self, mode: Mode) -> ModeReport:
        moment = self._tally.period.moment
        groups = self._groups.get(mode.id, [])
        inside = [group for group in groups if group["inside"]]
        resolution = self._resolutions.get(mode.id)
        samples = [
            Sample(
                run_id=row["run_id"],
                occurred_at=moment(row["time"]),
                step=row["step"],
                message=_abridged(row["message"]),
                **{name: row[name] for name in ("call_id", "origin", "twin")},
            )
            for row in self._samples.get(mode.id, [])
        ]
        reasons = [Reason(**row) for row in self._reasons.get(mode.id, [])]
        failed, bucketed = total(inside, "failed"), total(inside, "bucketed") * mode.is_bucket
        return ModeReport(
            id=mode.id,
            kind=mode.family.kind,
            tool=mode.family.tool,
            title=_title(mode, reasons, failed or total(inside, "runs")),
            **self._judge(mode, groups, resolution)._asdict(),
            failed_runs=failed,
            guessed_runs=total(inside, "guessed"),
            recovered_runs=total(inside, "recovered"),
            degraded_runs=total(inside, "degraded"),
            runs=total(inside, "runs"),
            occurrences=total(inside, "occurrences"),
            silent=mode.family.silent,
            completed_alike=self._alike.get(mode.id, 0),
            unexplained=bucketed > 0 and not self._is_commoner_among_failed(mode, inside),
            runs_without_cause=bucketed,
            judge_runs=total(inside, "opinions"),
            failed_by_judge=total(inside, "failed_opinions"),
            runs_without_error=(failed - total(inside, "raised")) * mode.family.silent,
            agents=sorted({group["agent"] for group in inside or groups}),
            failed_agents=sorted({group["agent"] for group in inside if group["failed"]}),
            first_seen=moment(min(group["first"] for group in groups)) if groups else None,
            last_seen=moment(max(group["last"] for group in groups)) if groups else None,
            evidence=[],
            reasons=reasons,
            examples=[sample.run_id for sample in samples],
            samples=samples,
            why=self._catalog.why(mode),
            resolution=resolution,
            **mode.notes.model_dump(exclude={"title"}),
        )

    def _is_commoner_among_failed(self, mode: Mode, inside: list[Row]) -> bool:
        agents = {group["agent"] for group in inside}
        runs = counts(group for group in self._tally.inside if group["agent"] in agents)
        ours, alike = total(inside, "failed"), self._alike.get(mode.id, 0)
        return chance_of_excess(ours, runs.failed, alike, runs.completed) < _BY_CHANCE

    def _judge(self, mode: Mode, groups: list[Row], resolution: Resolution | None) -> _Trend:
        affected = self._series(groups, "ended").values()
        rates = _pooled(affected).rates
        if resolution and resolution.regressions:
            where = f" in version {resolution.regressed_in}" if resolution.regressed_in else ""
            occurs = any(series.hits[-1] for series in affected)
            return _Trend("regressed", occurs, f"regressed{where}", rates)
        if resolution:
            where = f" in version {resolution.version}" if resolution.version else ""
            return _Trend("resolved", False, f"resolved{where}", rates)
        if mode.mark_before(self._tally.period.end):
            return _Trend("ignored", False, "ignored", rates)
        if groups and all(group["slot"] == SLOTS - 1 for group in groups):
            return _Trend("new", any(map(lifecycle.stands_out_as_new, affected)), "new", rates)
        return self._escalation(groups) or _Trend("ongoing", False, _rate_change(rates), rates)

    def _escalation(self, groups: list[Row]) -> _Trend | None:
        """Return the series that rose, which may be one agent's, or count only failed runs."""
        for column, which in (("ended", ""), ("failed", " failed by it")):
            by_agent = self._series(groups, column)
            for agent, series in by_agent.items():
                if rise := lifecycle.escalation(series, max(self._tests, 1)):
                    rates_of = f"{agent}'s " * (len(by_agent) > 1) + f"runs{which}"
                    text = f"{percent(rise[0])} to {percent(rise[1])}"
                    text += f" of {rates_of}" * (rates_of != "runs")
                    return _Trend("escalating", True, text, series.rates, rates_of)
        return None

    def _series(self, groups: list[Row], column: str) -> dict[str, Series]:
        """Return a series for each agent, so that a shift of traffic between them is no trend."""
        hits: dict[str, list[int]] = defaultdict(lambda: [0] * SLOTS)
        for group in groups:
            if group["slot"] >= 0:
                hits[group["agent"]][group["slot"]] += group[column]
        return {agent: Series(hits[agent], self._tally.ended[agent]) for agent in sorted(hits)}


def _pooled(parts: Collection[Series]) -> Series:
    return Series(
        [sum(series.hits[slot] for series in parts) for slot in range(SLOTS)],
        [sum(series.runs[slot] for series in parts) for slot in range(SLOTS)],
    )


def by_weight(modes: Iterable[ModeReport]) -> list[ModeReport]:
    """Sort modes by failed runs, then by runs and occurrences, the largest first.

    The unexplained come last among those that failed runs.
    """
    return sorted(
        modes,
        key=lambda m: (
            *(not m.failed_runs, m.unexplained),
            *(-m.failed_runs, -m.runs, -m.occurrences, m.id),
        ),
    )


def _by_mode(found: list[Row]) -> dict[str, list[Row]]:
    grouped = defaultdict(list)
    for row in found:
        grouped[row["mode_id"]].append(row)
    return grouped


def _title(mode: Mode, reasons: list[Reason], runs: int) -> str:
    """Return the mode's title, adding a check's usual reason, which says more than its name."""
    named_by_check = mode.family.kind == "check_failed" and not mode.notes.title
    if named_by_check and reasons and 2 * reasons[0].runs > runs:
        return f"{mode.title}: {reasons[0].text}"
    return mode.title


def _rate_change(rates: list[float | None]) -> str:
    before, now = rates[-2:]
    if not before and not now:
        return "not seen lately"
    return "ongoing" if before is None or now is None else f"{percent(before)} to {percent(now)}"


def _abridged(message: str) -> str:
    """Cut the middle out of a long message, since a traceback names its cause last."""
    half = _MESSAGE_CHARS // 2
    return message if len(message) <= _MESSAGE_CHARS else f"{message[:half]} … {message[-half:]}"
