"""Compares each mode's runs with healthy runs of the same agent in which the same tool worked.

Both sides come from the same stretch of time. Large groups are sampled, by a hash of the run's
id, so the evidence costs the same at any size and is the same each time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from operator import itemgetter
from threading import Lock
from typing import NamedTuple, TypeAlias

from cachetools import LRUCache

from backtrail.per_process import per_process
from backtrail.projections.analytics.database import Database, load, with_key_in
from backtrail.projections.report.contrast import SIGNIFICANCE, contrast
from backtrail.projections.report.deploys import Deploys, Run
from backtrail.projections.report.model import Evidence, ModeReport
from backtrail.projections.report.period import SLOTS
from backtrail.projections.report.stats import chance_of_excess
from backtrail.projections.report.tally import Tally
from backtrail.projections.report.traits import Call, Facts, facts, labels_of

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
        SELECT mode_id, unnest(min_by(key, draw, {_CASES})) AS key
        FROM hits SEMI JOIN wanted USING (mode_id)
        WHERE started_at >= getvariable('since') AND (is_primary OR mode_id NOT IN (FROM fatal))
        GROUP BY mode_id
    ), located AS (
        SELECT mode_id, key, agent, draw, tool, call_id FROM hits JOIN drawn USING (mode_id, key)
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
_RUNS = "SELECT key, started_at, version, model FROM runs {chosen}"
_CALLS = f"""
    SELECT key, position, call_id, step, tool, status = 'ok', if(strlen(args) <= 4000, args, NULL),
        result_shape, reply_shape
    FROM calls {{chosen}}
    WHERE step > 0 AND later_calls < {_CALLS_PER_RUN}  -- an undo is an effect, not a cause
    ORDER BY key, position
"""

_Subject: TypeAlias = tuple[int, str, str | None]
"""A run's key, the tool that is in question, and the call that failed."""


class _Sample(NamedTuple):
    """All that a mode's evidence follows from. Within a source, a key fixes its run's events."""

    source: str
    cases: tuple[_Subject, ...]
    controls: tuple[int, ...]
    first_seen: str
    """With its offset, since the evidence gives it as a local time."""
    regressed_in: str

    @property
    def healthy(self) -> list[_Subject]:
        """The controls whose calls are compared with the cases'."""
        _, tool, _ = self.cases[0]
        return [(key, tool, None) for key in self.controls[:_CONTROLS]]


class _Memory:
    """New runs seldom change a sample, and then by a few runs, so little has to be read again."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.evidence = LRUCache[_Sample, list[Evidence]](256)
        self.facts = LRUCache[tuple[str, str, float], dict[_Subject, Facts]](64)
        """By source, mode and start of the period: those of the latest sample."""


_memory = per_process(_Memory)


class Comparisons:
    """Finds evidence for the first `most` modes, and for as many flagged ones."""

    def __init__(self, tally: Tally, modes: Sequence[ModeReport], most: int) -> None:
        large = [mode for mode in modes if mode.runs >= _FEWEST_RUNS or mode.flagged]
        wanted = large[:most] + [mode for mode in large if mode.flagged][:most]
        self._samples = _draw(tally, wanted) if wanted else {}
        self._memory = memory = _memory()
        with memory.lock:
            self._known = {name: memory.evidence.get(each) for name, each in self._samples.items()}
        if new := {name: self._samples[name] for name, old in self._known.items() if old is None}:
            self._read(tally, new)

    def with_evidence(self, mode: ModeReport) -> ModeReport:
        if mode.id not in self._samples:
            return mode
        if (evidence := self._known[mode.id]) is None:
            evidence = self._evidence(mode)
            with self._memory.lock:
                self._memory.evidence[self._samples[mode.id]] = evidence
        return mode.model_copy(update={"evidence": list(evidence)})

    def _read(self, tally: Tally, samples: dict[str, _Sample]) -> None:
        places = {name: (tally.source, name, tally.period.start) for name in samples}
        subjects = {name: [*each.cases, *each.healthy] for name, each in samples.items()}
        self._facts: dict[_Subject, Facts] = {}
        with self._memory.lock:
            for place in places.values():
                self._facts |= self._memory.facts.get(place, {})
        unread = dict.fromkeys(one for one in chain(*subjects.values()) if one not in self._facts)
        calls = tally.aside.start(lambda db: _calls(db, {key for key, _, _ in unread}))
        runs = _runs(tally.db, samples.values())
        # While the calls are being read.
        self._sides = {
            name: ([runs[key] for key, _, _ in each.cases], [runs[key] for key in each.controls])
            for name, each in samples.items()
        }
        self._deploys = {name: Deploys(*sides) for name, sides in self._sides.items()}
        by_run = calls.result()
        for key, tool, call in unread:
            self._facts[key, tool, call] = facts(runs[key].labels, by_run.get(key, ()), tool, call)
        with self._memory.lock:
            for name, place in places.items():
                self._memory.facts[place] = {one: self._facts[one] for one in subjects[name]}

    def _evidence(self, mode: ModeReport) -> list[Evidence]:
        sample, deploys = self._samples[mode.id], self._deploys[mode.id]
        found = contrast(
            [self._facts[one] for one in sample.cases],
            [self._facts[one] for one in sample.healthy],
            ruled_out=deploys.confounded,
        )
        return _onset(mode, *self._sides[mode.id]) + found + deploys.steps(sample.regressed_in)


def _runs(db: Database, samples: Iterable[_Sample]) -> dict[int, Run]:
    keys: set[int] = set()
    for sample in samples:
        keys.update(sample.controls, (key for key, _, _ in sample.cases))
    found = db.execute(_RUNS.format(chosen=with_key_in(keys))).fetchall()
    return {key: Run(at, labels_of(version, model)) for key, at, version, model in found}


def _calls(db: Database, keys: set[int]) -> dict[int, list[Call]]:
    found = db.execute(_CALLS.format(chosen=with_key_in(keys))).fetchall() if keys else []
    return {key: list(own) for key, own in groupby(found, itemgetter(0))}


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
