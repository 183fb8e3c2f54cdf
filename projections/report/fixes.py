"""Whether each resolved mode has stayed away from the runs that have its fix."""

from collections import defaultdict

from backtrail.projections.analytics.database import Row, load, rows
from backtrail.projections.report.lifecycle import has_fix
from backtrail.projections.report.model import Resolution
from backtrail.projections.report.tally import Tally, total
from backtrail.projections.review.catalog import Catalog

# If the mode used to fail runs, a fix may be to recover from it, so a run that does is no relapse.
_RELAPSES = """
    WITH was_fatal AS (
        SELECT mode_id, bool_or(is_primary AND started_at <= fixed_at) AS was_fatal
        FROM hits JOIN marks USING (mode_id) GROUP BY mode_id
    )
    SELECT mode_id, agent, version, count(*) AS runs, min(started_at) AS first
    FROM hits JOIN marks USING (mode_id) JOIN was_fatal USING (mode_id)
    WHERE started_at > fixed_at AND (is_primary OR outcome = 'unknown' OR NOT was_fatal)
    GROUP BY ALL ORDER BY first, version
"""
_RUNS_SINCE = """
    SELECT mode_id, agent, version, count(*) AS runs
    FROM (
        SELECT DISTINCT mode_id, agent, fixed_at FROM hits JOIN marks USING (mode_id) WHERE recent
    ) JOIN runs USING (agent)
    -- A run that had the mode, and failed under another, says nothing either way.
    ANTI JOIN (FROM hits WHERE outcome = 'failed' AND NOT is_primary) USING (mode_id, key)
    WHERE started_at > fixed_at AND started_at < $end AND outcome <> 'open' GROUP BY ALL
"""


def resolutions(tally: Tally, catalog: Catalog) -> dict[str, Resolution]:
    """Return, by mode id, how each fix that stood at the period's end had held by then."""
    db, period = tally.db, tally.period
    marks = {
        mode_id: mark
        for mode_id, mode in catalog.modes.items()
        if (mark := mode.mark_before(period.end)) and mark.status == "resolved"
    }
    if not marks:
        return {}
    firsts = db.execute("SELECT mode_id, agent, min(started_at) FROM hits GROUP BY ALL").fetchall()
    began = {(mode_id, agent): at for mode_id, agent, at in firsts}
    seen = {mode_id for mode_id, _ in began}
    since = min(period.start, period.edges[-3])
    recent = {mode_id for mode_id, mark in marks.items() if mode_id in seen and since <= mark.at}
    columns = {"mode_id": "TEXT", "fixed_at": "DOUBLE", "recent": "BOOLEAN"}
    load(
        db,
        "marks",
        columns,
        ((mode_id, mark.at, mode_id in recent) for mode_id, mark in marks.items()),
    )

    first_seen: dict[str, dict[str, float]] = defaultdict(dict)
    if any(mark.version for mark in marks.values()):
        versions = db.execute("SELECT agent, version, min(started_at) FROM runs GROUP BY ALL")
        for agent, version, first in versions.fetchall():
            first_seen[agent][version] = first

    def with_fix(groups: list[Row]) -> dict[str, list[Row]]:
        kept = defaultdict(list)
        for group in groups:
            mark, agent = marks[group["mode_id"]], group["agent"]
            had_mode = began[group["mode_id"], agent] <= mark.at
            if has_fix(group["version"], mark.version, mark.at, first_seen[agent], had_mode):
                kept[group["mode_id"]].append(group)
        return kept

    relapses = with_fix(rows(db, _RELAPSES))
    tried = with_fix(rows(db, _RUNS_SINCE, end=period.end))
    return {
        mode_id: Resolution(
            at=period.moment(mark.at),
            version=mark.version,
            regressions=total(relapses[mode_id], "runs"),
            regressed_in=relapses[mode_id][0]["version"] if relapses[mode_id] else "",
            runs_since=total(tried[mode_id], "runs") if mode_id in recent else None,
        )
        for mode_id, mark in marks.items()
    }
