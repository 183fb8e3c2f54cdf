"""Stores a finding for each failed run whose writes differ from its expected calls or a twin's.

These depend on other runs, so no segment can hold them. Each row names what it was made from, and
is made again only when that has changed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from backtrail.events import Effect, Json
from backtrail.projections.analytics import families
from backtrail.projections.analytics.database import Database, load, parquet, quoted
from backtrail.projections.analytics.scripts import run_script
from backtrail.projections.findings.effects import Declared, declared_effect, guessed_effect
from backtrail.projections.findings.explaining import explain
from backtrail.projections.findings.writes import Variation, Write, harmless_variations
from backtrail.projections.run.blame import FINDING_RANK

_AT_ONCE = 20_000
_COLUMNS = {
    "key": "BIGINT",
    **dict.fromkeys(("origin", "signature", "title", "tool", "message", "twin", "wanted"), "TEXT"),
    "call_id": "TEXT",
    "step": "INTEGER",
    "position": "INTEGER",
    "guess": "BOOLEAN",
}
_PENDING = """
    CREATE TABLE due AS
    SELECT key, agent, twin_keys, hash(twin_keys, rules) AS basis
    FROM comparable JOIN rules USING (agent)
"""
# A guess outranks only a run's last resort, which is to be grouped by what it did.
_NEW_ROWS = f"""
    INSERT INTO findings BY NAME
    SELECT key, basis, run_id, r.agent, tenant, version, started_at, draw, ended_at AS time,
        left(verdict_reason, 300) AS reason,
        f.* EXCLUDE (key) REPLACE (coalesce(position, end_position) AS position),
        signature IS NOT NULL AND NOT failed_check
            AND if(guess, primary_rank = 9, primary_rank >= {FINDING_RANK}) AS is_primary
    FROM found f JOIN due USING (key) JOIN stored.runs r USING (key)
"""
_EMPTY = f"""
    CREATE TABLE findings (
        basis UBIGINT, run_id TEXT, agent TEXT, tenant TEXT, version TEXT, started_at DOUBLE,
        draw BIGINT, time DOUBLE, reason TEXT, is_primary BOOLEAN,
        {", ".join(f"{name} {kind}" for name, kind in _COLUMNS.items())}
    )
"""


class _Call(NamedTuple):
    """One entry of the column `writes`."""

    position: int
    step: int
    call_id: str
    tool: str
    args: Json
    defaults: Json
    took_effect: bool


class _Run(NamedTuple):
    id: str
    agent: str
    steps: int
    calls: list[_Call]
    expected: list[Write] | None

    @property
    def writes(self) -> list[Write]:
        return [Write(c.tool, c.args, c.call_id, c.defaults) for c in self.calls if c.took_effect]


def write(db: Database, source: str, declared: Declared, earlier: Path | None, path: Path) -> bool:
    """Store the findings in a file, reusing the `earlier` one's. False if no run can have any."""
    run_script(db, "twins")
    agents = [agent for (agent,) in db.execute("SELECT DISTINCT agent FROM comparable").fetchall()]
    if not agents:
        return False
    comparer = _Comparer(db, declared, f"{path.parent} {source}")
    load(db, "rules", {"agent": "TEXT", "rules": "TEXT"}, ((a, comparer.rules(a)) for a in agents))
    db.execute(f"{_PENDING}; {_EMPTY}")
    if earlier:
        db.execute(
            f"INSERT INTO findings FROM {parquet([earlier])} SEMI JOIN due USING (key, basis)"
        )
    due = db.execute("SELECT key, twin_keys FROM due ANTI JOIN findings USING (key) ORDER BY 2")
    pending = due.fetchall()
    for start in range(0, len(pending), _AT_ONCE):
        load(db, "found", _COLUMNS, list(comparer.rows(pending[start : start + _AT_ONCE])))
        db.execute(_NEW_ROWS)
    db.execute(f"COPY findings TO {quoted(path)}")
    return True


@lru_cache(maxsize=64)
def _learned(*basis: object) -> list[frozenset[Variation]]:
    """Return the place for what one sample teaches. New runs seldom change a sample."""
    return []


class _Comparer:
    """Learns from an agent's successful runs what matters, and compares its failed ones."""

    def __init__(self, db: Database, declared: Declared, source: str) -> None:
        self._db, self._declared = db, declared
        self._recorded: dict[str, dict[str, Effect]] = defaultdict(dict)
        effects = "SELECT agent, tool, max(effect) FROM stored.calls WHERE effect NOT NULL"
        for agent, tool, effect in db.execute(f"{effects} GROUP BY ALL ORDER BY ALL").fetchall():
            self._recorded[agent][tool] = effect
        lessons = defaultdict(list)
        for agent, key, other in db.execute("FROM lessons ORDER BY ALL").fetchall():
            lessons[agent].append((key, other))
        self._harmless: dict[str, frozenset[Variation]] = defaultdict(frozenset)
        for agent, sample in lessons.items():
            learned = _learned(source, to_json(self._recorded[agent]), tuple(sample))
            if not learned:
                learned.append(self._learn(sample))
            self._harmless[agent] = learned[0]

    def _learn(self, sample: list[tuple[int, int | None]]) -> frozenset[Variation]:
        runs = self._load({key for keys in sample for key in keys if key is not None})
        pairs = []
        for key, other in sample:
            made = runs[key].writes
            if other is None:
                pairs.append((made, runs[key].expected or []))
            else:
                pairs += [(made, runs[other].writes), (runs[other].writes, made)]
        return harmless_variations(pairs)

    def rules(self, agent: str) -> str:
        """Return all that an agent's findings depend on, apart from the runs compared."""
        return to_json([sorted(self._harmless[agent]), self._recorded[agent]]).decode()

    def rows(self, pending: Sequence[tuple[int, list[int]]]) -> Iterator[tuple[object, ...]]:
        """Yield a row of `_COLUMNS` for each run, given with its twins. It may be blank."""
        runs = self._load({each for key, twins in pending for each in (key, *twins)})
        for key, twins in pending:
            row = self._finding(runs[key], {runs[each].id: runs[each].writes for each in twins})
            yield key, *(row.get(name) for name in list(_COLUMNS)[1:])

    def _finding(self, run: _Run, twins: dict[str, list[Write]]) -> dict[str, object]:
        made = run.writes
        tools = {each.tool for writes in (made, *twins.values()) for each in writes}
        unsure = {tool for tool in tools if not self._effect(run.agent, tool)}
        unsure -= {each.tool for each in run.expected or ()}
        if not (found := explain(made, run.expected, twins, self._harmless[run.agent], unsure)):
            return {}
        tool, write = found.difference.tool, found.difference.made
        if write:
            call = next((each for each in run.calls if each.call_id == write.call_id), None)
        else:  # its last try, if it made one
            call = next((c for c in run.calls[::-1] if c.tool == tool and not c.took_effect), None)
        title = found.title(tried=call is not None)
        if not (write or call) and any(each.tool == tool for each in made):
            title = f"{tool} was called too few times"
        return {
            "origin": "twin" if found.twin else "expected",
            "signature": families.rule_signature("writes", title, run.agent),
            "title": title,
            "tool": tool,
            "message": found.evidence,
            "twin": found.twin,
            "wanted": to_json(found.wanted).decode(),
            "call_id": write and write.call_id,
            "step": call.step if call else run.steps + 1,
            "position": call and call.position,
            "guess": tool in unsure or (found.twin is not None and found.difference.slight),
        }

    def _effect(self, agent: str, tool: str) -> Effect | None:
        recorded = self._recorded[agent].get(tool)
        return recorded or declared_effect(self._declared, agent, tool) or guessed_effect(tool)

    def _load(self, keys: set[int]) -> dict[int, _Run]:
        load(self._db, "needed", {"key": "BIGINT"}, ((key,) for key in keys))
        found = self._db.execute(
            "SELECT key, run_id, agent, steps, writes, expected FROM stored.runs "
            "SEMI JOIN needed USING (key)"
        )
        runs = {}
        for key, run_id, agent, steps, writes, expected in found.fetchall():
            wanted = expected and [
                Write(call["name"], call.get("arguments"))
                for call in from_json(expected)
                if self._effect(agent, call["name"]) != "read"
            ]
            calls = [_Call(*call) for call in from_json(writes or "[]")]
            runs[key] = _Run(run_id, agent, steps, calls, wanted)
        return runs
