"""Runs the scripts in `sql/`, with each `$NAME` replaced by the Python constant that it names."""

from string import Template

import duckdb

from backtrail.events import DEGRADED_SOURCES, UNDO_STEP
from backtrail.events.base import GAVE_UP
from backtrail.events.findings import JUDGE_AGENT
from backtrail.projections.analytics.database import Database, quoted, script
from backtrail.projections.findings import effects
from backtrail.projections.run import blame
from backtrail.projections.run.polling import STILL_PENDING

_CONSTANTS = {
    "GAVE_UP": quoted(GAVE_UP),
    "JUDGE_AGENT": quoted(JUDGE_AGENT),
    "FINDING_RANK": blame.FINDING_RANK,
    "READ_VERBS": quoted(effects.READ_VERBS),
    "WRITE_VERBS": quoted(effects.WRITE_VERBS),
    "PERSON_WORDS": quoted(effects.PERSON_WORDS),
    "EXPIRED": quoted(blame.EXPIRED),
    "STILL_PENDING": quoted(STILL_PENDING),
    "UNDO_STEP": UNDO_STEP,
    "JUST_BEFORE": blame.JUST_BEFORE,
    "CUT_OFF": ", ".join(map(quoted, blame.CUT_OFF)),
    "WAITS": ", ".join(map(quoted, blame.WAITS)),
    "SETTLING_SOURCES": ", ".join(map(quoted, blame.SETTLING_SOURCES)),
    "DEGRADED_SOURCES": ", ".join(map(quoted, DEGRADED_SOURCES)),
}
_parsed: dict[str, list[duckdb.Statement]] = {}


def run_script(db: Database, name: str) -> None:
    """Run the statements of `sql/NAME.sql`, which are parsed once for each process."""
    if name not in _parsed:
        _parsed[name] = db.extract_statements(Template(script(name)).safe_substitute(_CONSTANTS))
    for statement in _parsed[name]:
        db.execute(statement)
