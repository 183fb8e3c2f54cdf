"""The choices that a page's filters offer."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from backtrail.projections.report.filters import owned
from backtrail.projections.review.view import View

T = TypeVar("T")

_MOST_NAMES = 200
_NAMES = """
    SELECT agent, version, tenant FROM stored.runs WHERE {}
    GROUP BY ALL ORDER BY max(started_at) DESC
"""
_MODES_IN_USE = """
    SELECT mode_id, count(*) FILTER (is_primary) AS failed, min(agent) AS agent
    FROM stored.signals JOIN stored.membership USING (signature)
    WHERE (is_primary OR origin <> 'silent') AND {} GROUP BY mode_id ORDER BY failed DESC, mode_id
"""


class Facets(NamedTuple):
    """The agents, versions, tenants and failure modes that can be chosen."""

    agents: list[str]
    versions: list[str]
    tenants: list[str] | None
    """None for a caller who is limited to one."""
    titles: dict[str, str]
    """Each mode's title by its id, the largest first."""
    modes: dict[str, str]
    """The same, with the agent in front where two would read alike."""
    failing_modes: dict[str, str]
    """Those that have failed a run."""


def with_facets(read: Callable[[View], T], tenant: str | None, view: View) -> tuple[T, Facets]:
    """Return the result of `read`, and the facets of the same view that a tenant may see."""
    is_own = owned({"tenant": tenant})
    named, in_use = (view.aside.rows(query.format(is_own)) for query in (_NAMES, _MODES_IN_USE))
    found = read(view)

    def names(column: str) -> list[str]:
        latest_first = dict.fromkeys(row[column] for row in named.result() if row[column])
        return sorted(list(latest_first)[:_MOST_NAMES])

    used = {row["mode_id"]: row for row in in_use.result()}
    titles = {mode_id: view.catalog.modes[mode_id].label for mode_id in used}
    taken = Counter(titles.values())
    modes = {
        mode_id: f"{used[mode_id]['agent']}: " * (taken[title] > 1) + title
        for mode_id, title in titles.items()
    }
    failing = {mode_id: name for mode_id, name in modes.items() if used[mode_id]["failed"]}
    tenants = None if tenant else names("tenant")
    return found, Facets(names("agent"), names("version"), tenants, titles, modes, failing)
