"""Lists of runs and modes, and one mode in full."""

from collections.abc import Sequence
from datetime import datetime
from typing import Unpack

from pydantic_core import from_json

from backtrail.errors import InvalidInput
from backtrail.events.base import Record
from backtrail.events.findings import JUDGE_AGENT, Finding
from backtrail.events.review import ModeEvent
from backtrail.events.values import valid_text
from backtrail.projections.analytics.database import load, rows
from backtrail.projections.clustering import explain
from backtrail.projections.report.build import period_for
from backtrail.projections.report.evidence import Comparisons
from backtrail.projections.report.filters import json_pattern, owned, page
from backtrail.projections.report.model import ModeReport
from backtrail.projections.report.modes import ModeFigures, by_weight
from backtrail.projections.report.period import Scope, or_all
from backtrail.projections.report.tally import Tally
from backtrail.projections.review.settings import zone
from backtrail.projections.review.view import View

RUN_STATES = ("completed", "failed", "unknown", "cancelled", "open", "running", "waiting")

_PRIMARIES = "stored.signals JOIN stored.membership USING (signature) WHERE is_primary"
_MENTIONS = """key IN (
    SELECT key FROM stored.runs
    WHERE contains(lower(concat_ws(' ', run_id, task, agent, version, tenant, error_kind,
        error_message)), lower($search))
    UNION ALL SELECT key FROM stored.calls
    WHERE contains(lower(tool), lower($search)) OR contains(lower(args), lower($search))
        OR regexp_matches(args, $pattern)
    UNION ALL SELECT key FROM stored.signals
    WHERE contains(lower(concat_ws(' ', tool, kind, error_type, message, reason)), lower($search))
    UNION ALL SELECT key FROM {titled}
)"""
# One eval or judging makes hundreds of runs, which would push the real ones off the page.
_IS_LISTED = f"""(
    NOT in_eval AND (agent <> '{JUDGE_AGENT}' OR agent = $named_agent)
    OR contains(lower(run_id), lower($named_id))
)"""


class RunSummary(Record):
    """One row in a list of runs."""

    id: str
    agent: str
    version: str
    status: str
    """As the log has it: a run that ended well but failed a check is `completed` here."""
    outcome: str
    mode_id: str | None
    task: str
    """The start of the input."""
    started_at: datetime
    seconds: float | None
    steps: int
    tool_calls: int
    tool_errors: int
    cost: float | None
    fork: bool
    has_gap: bool
    tenant: str | None = None


class SignatureReport(Record):
    """One signature of a mode, and how often it occurred."""

    id: str
    tool: str
    kind: str
    template: str
    occurrences: int


class ModeDetail(ModeReport):
    """A mode's figures, with its signatures and its review history."""

    signatures: list[SignatureReport]
    explanation: list[str]
    """How the rules got from one of its failures to its signature."""
    history: list[dict[str, object]]
    marked_since: str | None = None
    """`resolved`, `ignored` or `open`, if someone has made it so since the period ended."""


def list_runs(
    view: View,
    now: float,
    status: str | None,
    mode: str | None,
    version: str | None,
    search: str | None,
    limit: int | None,
    offset: int,
    **scope: Unpack[Scope],
) -> list[RunSummary]:
    """Return the runs that match every filter, the latest first.

    `search` looks in the id, the start of the input, calls, errors, and the title and id of the
    mode that failed a run, ignoring case. An eval's forks and the judge's runs are left out,
    unless `search` is found in their id or `agent` names the judge.
    """
    if status is not None and status not in RUN_STATES:
        raise InvalidInput(f"Expected a status among {', '.join(RUN_STATES)}; found {status!r}.")
    period = period_for(view, or_all(scope), now)
    search = (search or "").strip()
    titled = _titled(view, search) if search else "(SELECT 0 AS key LIMIT 0)"
    filters = {
        "agent": ("agent = $agent", scope.get("agent")),
        "version": ("version = $version", version),
        "status": ("(outcome = $status OR outcome = 'open' AND status = $status)", status),
        "mode": (
            f"key IN (SELECT key FROM {_PRIMARIES} AND mode_id = $mode)",
            None if mode is None else view.catalog.find(mode).id,
        ),
        "search": (_MENTIONS.format(titled=titled), search or None),
    }
    given = {name: valid_text(value) for name, (_, value) in filters.items() if value is not None}
    found = rows(
        view.db,
        f"""
        WITH listed AS (
            SELECT key, run_id AS id, agent, version, status, outcome, started_at, steps,
                coalesce(task, '') AS task, ended_at - started_at AS seconds,
                tool_calls, tool_errors, cost::DOUBLE AS cost, fork, has_gap, tenant
            FROM stored.runs WHERE started_at >= $start AND started_at < $end
                AND {_IS_LISTED} AND {owned(scope)}
                {"".join(f" AND {filters[name][0]}" for name in given)}
            ORDER BY started_at DESC, id LIMIT $limit OFFSET $offset
        )
        SELECT * EXCLUDE (key) FROM listed
        LEFT JOIN (SELECT key, mode_id FROM {_PRIMARIES}) USING (key) ORDER BY started_at DESC, id
        """,
        start=period.start,
        end=period.end,
        named_agent=given.get("agent", ""),
        named_id=given.get("search"),
        **page(limit, offset),
        **given,
        **({"pattern": json_pattern(search)} if search else {}),
    )
    return [RunSummary(started_at=period.moment(row.pop("started_at")), **row) for row in found]


def _titled(view: View, search: str) -> str:
    """Return SQL for the primary failures whose mode has this text in its title, or this id."""
    words = " ".join(search.lower().split())
    found = (
        (mode.id,)
        for mode in view.catalog.modes.values()
        if words in " ".join(mode.label.lower().split()) or words == mode.id.lower()
    )
    load(view.db, "titled", {"mode_id": "TEXT"}, found)
    return f"{_PRIMARIES} AND mode_id IN (FROM titled)"


def primary_mode(view: View, run_id: str) -> str | None:
    """Return the id of the mode that failed a run, if there is one."""
    found = rows(view.db, f"SELECT mode_id FROM {_PRIMARIES} AND run_id = $id", id=run_id)
    return found[0]["mode_id"] if found else None


def list_modes(view: View, scope: Scope, now: float) -> list[ModeReport]:
    """Return the modes that occurred in the scope, those that failed the most runs first.

    A list of everything also has the modes with notes whose runs a finding has since moved.
    """
    figures = ModeFigures(Tally(view, period_for(view, or_all(scope), now)), view.catalog)
    is_all = not any(value for name, value in scope.items() if name not in ("all", "timezone"))
    noted = [mode for mode in view.catalog.modes.values() if is_all and mode.history]
    return by_weight(map(figures.report, dict.fromkeys([*figures.present, *noted])))


def computed_findings(view: View, run_ids: Sequence[str]) -> dict[str, Finding]:
    """Return, by run id, the findings from expected calls or a twin that are these runs' fault."""
    if not view.snapshot.findings:
        return {}
    load(view.db, "asked", {"run_id": "TEXT"}, ((run_id,) for run_id in run_ids))
    found = rows(
        view.db,
        "SELECT run_id, time AS at, origin AS source, step, call_id, tool, twin, wanted, "
        f"title || '. ' || message AS cause FROM {view.snapshot.findings} "
        "SEMI JOIN asked USING (run_id) WHERE is_primary",
    )
    return {row["run_id"]: Finding(**row | {"wanted": from_json(row["wanted"])}) for row in found}


def mode_detail(view: View, name: str, scope: Scope, now: float) -> ModeDetail:
    """Return one mode in full, with its evidence."""
    mode = view.catalog.find(name)
    tally = Tally(view, period_for(view, or_all(scope), now))
    ours = "FROM signals JOIN stored.membership USING (signature) WHERE mode_id = $id"
    counted = view.aside.rows(f"SELECT signature, count(*) AS times {ours} GROUP BY 1", id=mode.id)
    latest = view.aside.rows(
        f"""
        SELECT coalesce(tool, '') AS tool, kind, message, error_type AS type, status {ours}
            AND origin IN ('tool', 'model') ORDER BY time DESC, draw, position LIMIT 1
        """,
        id=mode.id,
    )
    report = ModeFigures(tally, view.catalog).report(mode)
    report = Comparisons(tally, [report], most=1).with_evidence(report)
    seen = {row["signature"]: row["times"] for row in counted.result()}
    signatures = [
        SignatureReport(**member._asdict(), occurrences=seen.get(signature, 0))
        for signature, member in mode.members.items()
    ]
    then, today = mode.mark_before(tally.period.end), mode.mark
    return ModeDetail(
        **dict(report),
        signatures=sorted(signatures, key=lambda s: (-s.occurrences, s.id)),
        explanation=[line for row in latest.result() for line in explain(**row)],
        history=_history(mode.history, view.settings.timezone),
        marked_since=None if today is then else today.status if today else "open",
    )


def _history(events: Sequence[ModeEvent], timezone: str) -> list[dict[str, object]]:
    return [
        {"type": event.type, "at": datetime.fromtimestamp(event.at, zone(timezone)).isoformat()}
        | event.model_dump(exclude={"at", "mode", "others", "parts"}, exclude_defaults=True)
        for event in sorted(events, key=lambda event: event.at)
    ]
