"""Chooses the runs to judge, and the known modes to show with each."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from backtrail.engine.judge.question import KnownMode
from backtrail.projections.analytics.database import rows
from backtrail.projections.report.build import period_for
from backtrail.projections.report.period import Scope
from backtrail.projections.report.text import one_line
from backtrail.projections.review.view import View

_MOST_MODES = 40
_DESCRIPTION_CHARS = 240
_PRIMARIES = "(FROM stored.signals JOIN stored.membership USING (signature) WHERE is_primary)"
_UNEXPLAINED = "(origin IN ('silent', 'loop') OR guess AND origin = 'tool')"


class _Counted(NamedTuple):
    mode: KnownMode
    only_run: str | None


class KnownModes:
    """The modes that explain failed runs, commonest first, for each agent and tenant."""

    def __init__(self, view: View) -> None:
        self._modes: dict[tuple[str, str | None], list[_Counted]] = defaultdict(list)
        found = rows(
            view.db,
            f"""
            SELECT agent, tenant, mode_id, count(*) AS runs, min(run_id) AS run_id,
                arg_min(message, (time, run_id)) AS example
            FROM {_PRIMARIES} WHERE NOT {_UNEXPLAINED} GROUP BY agent, tenant, mode_id
            QUALIFY row_number() OVER (PARTITION BY agent, tenant ORDER BY runs DESC, mode_id)
                <= {_MOST_MODES}
            ORDER BY runs DESC, mode_id
            """,
        )
        for row in found:
            mode = view.catalog.modes[row["mode_id"]]
            said = dict.fromkeys((mode.title, mode.notes.cause or row["example"]))
            description = "\n".join(one_line(text, _DESCRIPTION_CHARS) for text in said)
            known = KnownMode(mode.id, description, tuple(mode.members))
            only_run = row["run_id"] if row["runs"] == 1 else None
            self._modes[row["agent"], row["tenant"]].append(_Counted(known, only_run))

    def for_run(self, run_id: str, agent: str, tenant: str | None) -> list[KnownMode]:
        """Return the modes to show with a run. One that only this run is in would give it away."""
        return [each.mode for each in self._modes[agent, tenant] if each.only_run != run_id]


def runs_to_judge(
    view: View, now: float, scope: Scope, mode: str | None, grade: bool, explained: bool
) -> Sequence[str]:
    """Return a mode's failed runs, or a period's unexplained ones and then those with no outcome.

    The latest come first, so that a budget goes to them.
    """
    period = period_for(view, scope, now)
    found = rows(
        view.db,
        f"""
        SELECT run_id FROM stored.runs
        LEFT JOIN (SELECT key, origin, guess, mode_id FROM {_PRIMARIES}) USING (key)
        WHERE started_at >= $start AND started_at < $end AND is_counted AND NOT has_gap
            AND agent = coalesce($agent, agent)
            AND CASE
                WHEN $mode IS NOT NULL THEN mode_id = $mode
                WHEN outcome = 'failed' THEN $explained
                    OR {_UNEXPLAINED} AND NOT list_contains($ignored::TEXT[], mode_id)
                ELSE $grade AND outcome = 'unknown'
            END
        ORDER BY outcome <> 'failed', started_at DESC, run_id
        """,
        start=period.start,
        end=period.end,
        ignored=[
            m.id for m in view.catalog.modes.values() if m.mark and m.mark.status == "ignored"
        ],
        agent=scope.get("agent"),
        mode=None if mode is None else view.catalog.find(mode).id,
        explained=explained,
        grade=grade,
    )
    return [row["run_id"] for row in found]
