"""Compares each mode's runs with healthy runs of the same agent in which the same tool worked.

Both sides come from the same stretch of time. Large groups are sampled, by a hash of the run's
id, so the evidence costs the same at any size and is the same each time.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from backtrail.per_process import per_process
from backtrail.projections.analytics.database import load
from backtrail.projections.report.contrast import SIGNIFICANCE, contrast
from backtrail.projections.report.deploys import Deploys, Run
from backtrail.projections.report.model import Evidence, ModeReport
from backtrail.projections.report.period import SLOTS
from backtrail.projections.report.stats import chance_of_excess
from backtrail.projections.report.tally import Tally
from backtrail.projections.report.traits import Facts, facts, labels_of

_FEWEST_RUNS = 3
_CASES = 100
_CONTROLS = 200
_TIMED_CONTROLS = 1000
"""Judging a deploy takes more runs, but none of their calls."""
_POOL = 5000
"""About how many of an agent's runs its controls are picked from."""
_CALLS_PER_RUN = 200

_SAMPLE = f"""
    CREATE OR REPLACE TABLE cases AS
    WITH fatal AS (  -- their rows count failed runs, so that is what their evidence is about
        SELECT mode_id FROM hits WHERE inside AND is_primary
        GROUP BY mode_id HAVING count(*) >= {_FEWEST_RUNS}
    ), drawn AS (
        SELECT mode_id,
            unnest(min_by({{'key': key, 'position': position}}, draw, {_CASES}), recursive := true)
        FROM hits SEMI JOIN wanted USING (mode_id)
        WHERE started_at >= getvariable('since') AND (is_primary OR mode_id NOT IN (FROM fatal))
        GROUP BY mode_id
    ), located AS (
        SELECT mode_id, key, agent, draw, coalesce(tool, '') AS tool, call_id
        FROM drawn JOIN signals USING (key, position)
        JOIN stored.membership USING (signature, mode_id)
    ), main AS (  -- one agent and one tool, so that neither can pass for a cause
        SELECT mode_id, agent, tool FROM located GROUP BY mode_id, agent, tool
        QUALIFY row_number() OVER (PARTITION BY mode_id ORDER BY count(*) DESC, agent, tool) = 1
    )
    FROM located SEMI JOIN main USING (mode_id, agent, tool);

    CREATE OR REPLACE TABLE controls AS
    WITH healthy AS (
        SELECT agent, key, draw, worked FROM runs JOIN pools USING (agent)
        WHERE draw / 2 ** 63 <= share AND outcome IN ('completed', 'unknown') AND NOT has_gap
            AND started_at >= getvariable('since') AND started_at < getvariable('until')
    )
    SELECT mode_id, min_by(key, draw, {_TIMED_CONTROLS}) AS keys
    FROM healthy JOIN (SELECT DISTINCT mode_id, agent, tool FROM cases) USING (agent)
    ANTI JOIN hits USING (mode_id, key)
    WHERE tool = '' OR list_contains(worked, tool) GROUP BY mode_id;
"""
_RUNS = """
    SELECT key, started_at, version, model FROM runs
    SEMI JOIN (
        FROM (SELECT mode_id, key FROM cases UNION ALL SELECT mode_id, unnest(keys) FROM controls)
        SEMI JOIN wanted USING (mode_id)
    ) USING (key)
"""
_CALLS = f"""
    WITH sampled AS (
        SELECT key FROM cases SEMI JOIN wanted USING (mode_id)
        UNION ALL SELECT unnest(keys[:{_CONTROLS}]) FROM controls SEMI JOIN wanted USING (mode_id)
    )
    SELECT key, position, call_id, step, tool, status = 'ok', if(strlen(args) <= 4000, args, NULL),
        result_shape, reply_shape
    FROM calls SEMI JOIN sampled USING (key)
    WHERE step > 0 AND later_calls < {_CALLS_PER_RUN}  -- an undo is an effect, not a cause
"""


class _Sample(NamedTuple):
    """All that a mode's evidence follows from. Within a source, a key fixes its run's events."""

    source: str
    cases: tuple[tuple[int, str, str | None], ...]
    """Each one's key, and the tool and the call that failed."""
    controls: tuple[int, ...]
    first_seen: str
    """With its offset, since the evidence gives it as a local time."""
    regressed_in: str


_remembered = per_process(lambda: (Lock(), LRUCache[_Sample, list[Evidence]](256)))
"""New runs seldom change a sample, so the console seldom has to compare it again."""


class Comparisons:
    """Finds evidence for the first `most` modes, and for as many flagged ones."""

    def __init__(self, tally: Tally, modes: Sequence[ModeReport], most: int) -> None:
        large = [mode for mode in modes if mode.runs >= _FEWEST_RUNS or mode.flagged]
        wanted = large[:most] + [mode for mode in large if mode.flagged][:most]
        self._samples = _draw(tally, wanted) if wanted else {}
        lock, remembered = _remembered()
        with lock:
            self._known = {name: remembered.get(each) for name, each in self._samples.items()}
        if new := {name: self._samples[name] for name, old in self._known.items() if old is None}:
            self._read(tally, new)

    def with_evidence(self, mode: ModeReport) -> ModeReport:
        if mode.id not in self._samples:
            return mode
        if (evidence := self._known[mode.id]) is None:
            evidence, (lock, remembered) = self._evidence(mode), _remembered()
            with lock:
                remembered[self._samples[mode.id]] = evidence
        return mode.model_copy(update={"evidence": list(evidence)})

    def _read(self, tally: Tally, samples: dict[str, _Sample]) -> None:
        load(tally.db, "wanted", {"mode_id": "TEXT"}, ((name,) for name in samples))
        calls = tally.aside.start(lambda aside: aside.execute(_CALLS).fetchall())
        runs = {
            key: Run(started_at, labels_of(version, model))
            for key, started_at, version, model in tally.db.execute(_RUNS).fetchall()
        }
        # While the calls are being read.
        self._sides = {
            name: ([runs[key] for key, _, _ in each.cases], [runs[key] for key in each.controls])
            for name, each in samples.items()
        }
        self._deploys = {name: Deploys(*sides) for name, sides in self._sides.items()}
        by_run = {key: list(own) for key, own in groupby(sorted(calls.result()), itemgetter(0))}

        @cache  # modes of one tool share most of their controls
        def facts_of(key: int, tool: str, call_id: str | None) -> Facts:
            return facts(runs[key].labels, by_run.get(key, ()), tool, call_id)

        self._facts = facts_of

    def _evidence(self, mode: ModeReport) -> list[Evidence]:
        sample, deploys = self._samples[mode.id], self._deploys[mode.id]
        _, tool, _ = sample.cases[0]
        found = contrast(
            [self._facts(*case) for case in sample.cases],
            [self._facts(key, tool, None) for key in sample.controls[:_CONTROLS]],
            ruled_out=deploys.confounded,
        )
        return _onset(mode, *self._sides[mode.id]) + found + deploys.steps(sample.regressed_in)


def _draw(tally: Tally, modes: Sequence[ModeReport]) -> dict[str, _Sample]:
    """Return the sample of each mode that has enough runs on both sides."""
    db, period = tally.db, tally.period
    load(db, "wanted", {"mode_id": "TEXT"}, {(mode.id,) for mode in modes})
    shares = ((agent, _POOL / size) for agent, size in _pool_sizes(tally).items())
    load(db, "pools", {"agent": "TEXT", "share": "DOUBLE"}, shares)
    db.execute("SET VARIABLE since = ?::DOUBLE", [min(period.start, period.edges[-3])])
    db.execute("SET VARIABLE until = ?::DOUBLE", [period.end])
    db.execute(_SAMPLE)
    cases = defaultdict(list)
    drawn = db.execute("SELECT mode_id, key, tool, call_id FROM cases ORDER BY draw")
    for mode_id, key, tool, call_id in drawn.fetchall():
        cases[mode_id].append((key, tool, call_id))
    controls = dict(db.execute("FROM controls").fetchall())
    return {
        mode.id: _Sample(
            tally.source,
            tuple(cases[mode.id]),
            tuple(controls[mode.id]),
            str(mode.first_seen),
            mode.resolution.regressed_in if mode.resolution else "",
        )
        for mode in modes
        if mode.id in controls and len(cases[mode.id]) >= _FEWEST_RUNS
    }


def _pool_sizes(tally: Tally) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for group in tally.groups:
        if group["outcome"] != "failed" and (group["inside"] or group["slot"] >= SLOTS - 2):
            sizes[group["agent"]] += group["total"]
    return sizes


def _onset(mode: ModeReport, cases: list[Run], controls: list[Run]) -> list[Evidence]:
    """Return the mode's first occurrence as evidence, if many runs before it were healthy."""
    if not mode.first_seen:
        return []
    began = min(mode.first_seen.timestamp(), *(run.started_at for run in cases))
    later = len([run for run in controls if run.started_at >= began])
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
