"""The tables behind users' SQL."""

import re
from pathlib import Path
from string import Template

from backtrail.projections.analytics.database import load, parquet, quoted, script
from backtrail.projections.report.filters import owned
from backtrail.projections.report.listings import list_modes
from backtrail.projections.report.period import Owner, Scope
from backtrail.projections.review.view import View

_MODE_COLUMNS = {
    **dict.fromkeys(("id", "kind", "tool", "title", "status"), "TEXT"),
    **dict.fromkeys(("failed_runs", "recovered_runs", "runs", "occurrences"), "BIGINT"),
    "silent": "BOOLEAN",
    **dict.fromkeys(("first_seen", "last_seen"), "TIMESTAMPTZ"),
    **dict.fromkeys(("cause", "fix", "owner", "test", "archive_id"), "TEXT"),
}


def public_tables(view: View, query: str, now: float, owner: Owner) -> tuple[str, list[Path]]:
    """Return SQL that defines the public tables in another process, and the files it reads."""
    scope = Scope(tenant=owner.get("tenant"), metadata=owner.get("metadata"))
    # Counting the modes takes longer than most queries. `query_table` can hide a table's name.
    modes = list_modes(view, scope, now) if re.search("modes|query", query, re.IGNORECASE) else []
    load(view.db, "modes", _MODE_COLUMNS, ([getattr(m, c) for c in _MODE_COLUMNS] for m in modes))
    stored = view.snapshot.views(["events", "runs", "calls", "signals"])
    setup = [stored, f"SET TimeZone = {quoted(view.settings.timezone)};"]
    for table in ("stored.membership", "modes"):
        path = view.snapshot.scratch / f"{table}.parquet"
        view.db.execute(f"COPY {table} TO {quoted(path)}")
        setup.append(f"CREATE TABLE {table} AS FROM {parquet([path])};")
    chosen = {"KEY_IS_CHOSEN": owned(owner), "RUN_IS_CHOSEN": owned(owner, "run_id")}
    setup.append(Template(script("public")).substitute(chosen))
    return "\n".join(setup), view.snapshot.files()
