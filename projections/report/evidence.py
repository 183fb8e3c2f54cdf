"""Compares each mode's runs with healthy runs of the same agent in which the same tool worked.

Both sides come from the same stretch of time. Large groups are sampled, by a hash of the run's
id, so the evidence costs the same at any size and is the same each time.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from backtrail.projections.analytics.database import Row, load, rows
from backtrail.projections.report.contrast import SIGNIFICANCE, Traits, contrast
from backtrail.projections.report.deploys import Deploys, Run
from backtrail.projections.report.model import Evidence, ModeReport
from backtrail.projections.report.stats import chance_of_excess
from backtrail.projections.report.tally import Tally
from backtrail.projections.report.traits import Call, labels_of, traits

_FEWEST_RUNS = 3
_CASES = 100
_CONTROLS = 200
_TIMED_CONTROLS = 1000
"""Judging a deploy takes more runs, but none of their calls."""
_POOL = 5000
_CALLS_PER_RUN = 200

_SAMPLE = f"""
    CREATE OR REPLACE TABLE cases AS
    WITH drawn AS (
        SELECT mode_id, unnest(min_by(
            {{'key': key, 'position': position, 'agent': agent}}, draw, {_CASES}
        ), recursive := true)
        FROM hits SEMI JOIN wanted USING (mode_id)
        WHERE started_at >= getvariable('since') GROUP BY mode_id
    ), located AS (
        SELECT mode_id, key, drawn.agent, draw, started_at, coalesce(tool, '') AS tool, call_id
        FROM drawn JOIN signals USING (key, position)
        JOIN stored.membership USING (signature, mode_id)
    ), main AS (  -- one agent and one tool, so that neither can pass for a cause
        SELECT mode_id, agent, tool FROM located GROUP BY mode_id, agent, tool
        QUALIFY row_number() OVER (PARTITION BY mode_id ORDER BY count(*) DESC, agent, tool) = 1
    )
    FROM located SEMI JOIN main USING (mode_id, agent, tool);

    CREATE OR REPLACE TABLE pool AS
    SELECT agent, unnest(min_by(
        {{'key': key, 'draw': draw, 'started_at': started_at}}, draw, {_POOL}
    ), recursive := true)
    FROM runs SEMI JOIN cases USING (agent)
    WHERE outcome IN ('completed', 'unknown') AND NOT has_gap
        AND started_at >= getvariable('since') AND started_at < getvariable('until')
    GROUP BY agent;

    CREATE OR REPLACE TABLE controls AS
    WITH used AS (
        SELECT DISTINCT key, tool FROM calls SEMI JOIN pool USING (key) WHERE status = 'ok'
        UNION ALL SELECT key, '' FROM pool
    )
    SELECT mode_id, key, started_at, row_number() OVER (PARTITION BY mode_id ORDER BY draw) AS place
    FROM (SELECT DISTINCT mode_id, agent, tool FROM cases)
    JOIN (FROM pool JOIN used USING (key)) USING (agent, tool)
    ANTI JOIN hits USING (mode_id, key)
    QUALIFY place <= {_TIMED_CONTROLS};

    CREATE OR REPLACE TABLE sampled AS
    SELECT key FROM cases UNION SELECT key FROM controls WHERE place <= {_CONTROLS};
"""
_CALLS = f"""
    SELECT key, call_id, position, step, tool, status = 'ok', if(strlen(args) <= 4000, args, NULL),
        result_shape, reply_shape
    FROM calls SEMI JOIN sampled USING (key) WHERE step > 0  -- an undo is an effect, not a cause
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY position DESC) <= {_CALLS_PER_RUN}
    ORDER BY key, position
"""


def with_evidence(tally: Tally, modes: Sequence[ModeReport], most: int) -> list[ModeReport]:
    """Add evidence to the first `most` modes, and to as many flagged ones."""
    large = [mode for mode in modes if mode.runs >= _FEWEST_RUNS or mode.flagged]
    wanted = {mode.id for mode in large[:most] + [m for m in large if m.flagged][:most]}
    if not wanted:
        return list(modes)
    sample = _Sample(tally, wanted)
    return [
        mode.model_copy(update={"evidence": sample.evidence(mode)}) if mode.id in wanted else mode
        for mode in modes
    ]


class _Sample:
    def __init__(self, tally: Tally, wanted: set[str]) -> None:
        db, period = tally.db, tally.period
        load(db, "wanted", {"mode_id": "TEXT"}, ((name,) for name in wanted))
        db.execute("SET VARIABLE since = ?::DOUBLE", [min(period.start, period.edges[-3])])
        db.execute("SET VARIABLE until = ?::DOUBLE", [period.end])
        db.execute(_SAMPLE)
        self._cases = rows(db, "FROM cases ORDER BY draw")
        self._controls = rows(db, "FROM controls ORDER BY place")
        labels = db.execute(
            "SELECT key, version, model FROM runs "
            "SEMI JOIN (SELECT key FROM cases UNION SELECT key FROM controls) USING (key)"
        )
        self._labels = {key: labels_of(*names) for key, *names in labels.fetchall()}
        self._calls: dict[int, dict[str, Call]] = defaultdict(dict)
        for key, call_id, *fields in db.execute(_CALLS).fetchall():
            self._calls[key][call_id] = Call(*fields)
        self._traits = cache(self._traits_of)

    def evidence(self, mode: ModeReport) -> list[Evidence]:
        cases = [row for row in self._cases if row["mode_id"] == mode.id]
        controls = [row for row in self._controls if row["mode_id"] == mode.id]
        if len(cases) < _FEWEST_RUNS or not controls:
            return []
        tool = cases[0]["tool"]
        deploys = Deploys(
            Run(row["started_at"], failed, self._labels[row["key"]])
            for failed, group in ((True, cases), (False, controls))
            for row in group
        )
        found = contrast(
            [self._traits(row["key"], tool, row["call_id"]) for row in cases],
            [self._traits(row["key"], tool, None) for row in controls[:_CONTROLS]],
            ruled_out=deploys.confounded,
        )
        suspect = mode.resolution.regressed_in if mode.resolution else ""
        return _onset(mode, cases, controls) + found + deploys.steps(suspect)

    def _traits_of(self, key: int, tool: str, call_id: str | None) -> Traits:
        calls = self._calls[key]
        first_success = next((c for c in calls.values() if c.tool == tool and c.succeeded), None)
        pivot = calls.get(call_id or "", first_success)
        return traits(self._labels[key], list(calls.values()), pivot)


def _onset(mode: ModeReport, cases: list[Row], controls: list[Row]) -> list[Evidence]:
    """Its first time is evidence only if many runs went by without it before that."""
    if not mode.first_seen:
        return []
    began = min(mode.first_seen.timestamp(), *(row["started_at"] for row in cases))
    later = sum(row["started_at"] >= began for row in controls)
    # The first case is "since then" by definition, so it proves nothing.
    p = chance_of_excess(len(cases) - 1, len(cases) - 1, later, len(controls))
    if p >= SIGNIFICANCE:
        return []
    onset = Evidence(
        facet="onset",
        text=f"since {mode.first_seen:%a %d %b %H:%M}",
        runs=len(cases),
        of_runs=len(cases),
        healthy=later,
        of_healthy=len(controls),
        p_value=float(f"{p:.2g}"),
    )
    return [onset]
