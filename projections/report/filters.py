"""Narrows the tables to the runs of one agent or tenant, or to those with some metadata."""

import re

from pydantic_core import to_json

from backtrail.errors import InvalidInput
from backtrail.events.values import valid_text
from backtrail.projections.analytics.database import Database, view
from backtrail.projections.analytics.store import FACT_TABLES
from backtrail.projections.report.period import Owner, Scope

_MOST_ROWS = 10**18
_LONGEST_PATTERN = 500


def focus(db: Database, scope: Scope) -> None:
    """Limit the SQL views to the runs that `scope` names, less forks and the judge's own."""
    agent = scope.get("agent")
    chosen = ("true" if agent is None else f"agent = {_text(agent)}") + f" AND {owned(scope)}"
    for table in FACT_TABLES:
        real = {"runs": "AND is_counted", "attention": "AND NOT experiment"}.get(table, "")
        db.execute(view(table, f"FROM stored.{table} WHERE {chosen} {real}"))


def owned(owner: Owner, column: str = "key") -> str:
    """Return the SQL condition that a row's run has this tenant and metadata.

    Values are compared as text, so the number 7 and the text "7" are the same.
    """
    tenant = owner.get("tenant")
    tests = [] if tenant is None else [f"tenant = {_text(tenant)}"]
    for name, value in (owner.get("metadata") or {}).items():
        pointer = "/" + name.replace("~", "~0").replace("/", "~1")
        text = value if isinstance(value, str) else to_json(value).decode()
        found = f"coalesce(json_extract_string(metadata, {_text(pointer)}), 'null')"
        tests.append(f"{found} = {_text(text)}")
    if not tests:
        return "true"
    return f"{column} IN (SELECT {column} FROM stored.runs WHERE {' AND '.join(tests)})"


def json_pattern(search: str) -> str | None:
    """Return a pattern that finds members in JSON however a page spaces and quotes them."""
    if ":" not in search or len(search) > _LONGEST_PATTERN:
        return None
    pieces = re.split("([:,])", valid_text(search))
    return "(?i)" + r'["\s]*'.join(re.escape(piece.strip('" \n')) for piece in pieces)


def page(limit: int | None, offset: int) -> dict[str, int | None]:
    """Return the parameters for `LIMIT $limit OFFSET $offset`, or raise `InvalidInput`."""
    given = {"limit": limit, "offset": offset}
    for name, value in given.items():
        if not 0 <= (value or 0) <= _MOST_ROWS:
            raise InvalidInput(f"Expected `{name}` from 0 to {_MOST_ROWS:,}; found {value}.")
    return given


def _text(text: str) -> str:
    """A view takes no parameters, and hex needs no escaping."""
    return f"decode(from_hex('{valid_text(text).encode().hex()}'))"
