"""Stores a finding for each failed run whose writes differ from its expected calls or a twin's.

These depend on other runs, so no segment can hold them. Each row names what it was made from, and
is made again only when that has changed.
"""

from collections.abc import Collection, Mapping
from uuid import uuid4

from pydantic_core import to_json

from backtrail.projections.analytics import families
from backtrail.projections.analytics.database import Database, load, parquet, quoted
from backtrail.projections.analytics.lessons import learn
from backtrail.projections.analytics.run_writes import RunWrites, read_writes
from backtrail.projections.analytics.scripts import run_script
from backtrail.projections.analytics.store import Compared, Store
from backtrail.projections.findings.effects import Effects
from backtrail.projections.findings.explaining import explain
from backtrail.projections.findings.writes import Variation, Write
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
    SELECT key, twin_keys, hash(twin_keys, rules) AS basis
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


def write(
    db: Database, store: Store, effects: Effects, earlier: Compared | None
) -> Compared | None:
    """Compare the runs, reusing `earlier` results, and name the new files. None if none can be."""
    run_script(db, "twins")
    if not (samples := dict(db.execute("FROM samples").fetchall())):
        return None
    name = uuid4().hex
    files = Compared(findings=f"{name}.findings.parquet", lessons=f"{name}.lessons.json")
    known = store.data / earlier.lessons if earlier else None
    harmless = learn(db, samples, effects, known, store.data / files.lessons)
    # All that an agent's findings depend on, apart from the runs compared.
    rules = ((a, to_json([sorted(harmless[a]), effects.recorded.get(a)]).decode()) for a in samples)
    load(db, "rules", {"agent": "TEXT", "rules": "TEXT"}, rules)
    db.execute(f"{_PENDING}; {_EMPTY}")
    if earlier:
        kept = parquet([store.data / earlier.findings])
        db.execute(f"INSERT INTO findings FROM {kept} SEMI JOIN due USING (key, basis)")
    due = db.execute("SELECT key, twin_keys FROM due ANTI JOIN findings USING (key) ORDER BY 2")
    pending = due.fetchall()
    for start in range(0, len(pending), _AT_ONCE):
        _add(db, dict(pending[start : start + _AT_ONCE]), effects, harmless)
    db.execute(f"COPY findings TO {quoted(store.data / files.findings)}")
    return files


def _add(
    db: Database,
    twins_of: Mapping[int, list[int]],
    effects: Effects,
    harmless: Mapping[str, Collection[Variation]],
) -> None:
    """Add a row for each of these runs. It is blank if the comparison finds nothing."""
    runs = read_writes(db, set(twins_of).union(*twins_of.values()), effects)
    rows = []
    for key, twin_keys in twins_of.items():
        run, twins = runs[key], {runs[each].id: runs[each].made for each in twin_keys}
        row = {"key": key} | _finding(run, twins, effects, harmless[run.agent])
        rows.append(tuple(map(row.get, _COLUMNS)))
    load(db, "found", _COLUMNS, rows)
    db.execute(_NEW_ROWS)


def _finding(
    run: RunWrites, twins: dict[str, list[Write]], effects: Effects, harmless: Collection[Variation]
) -> dict[str, object]:
    made = run.made
    tools = {each.tool for writes in (made, *twins.values()) for each in writes}
    unsure = {tool for tool in tools if not effects.of(run.agent, tool)}
    unsure -= {each.tool for each in run.expected or ()}
    if not (found := explain(made, run.expected, twins, harmless, unsure)):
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
