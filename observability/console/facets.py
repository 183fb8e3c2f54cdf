"""The choices that a page's filters offer."""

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
    SELECT mode_id, count(*) FILTER (is_primary) AS failed
    FROM stored.signals JOIN stored.membership USING (signature)
    WHERE (is_primary OR origin <> 'silent') AND {} GROUP BY mode_id ORDER BY failed DESC, mode_id
"""


class Facets(NamedTuple):
    """The agents, versions, tenants and failure modes that can be chosen."""

    agents: list[str]
    versions: list[str]
    tenants: list[str] | None
    """None for a caller who is limited to one."""
    modes: dict[str, str]
    """Each mode's title by its id, the largest first."""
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

    failed = {row["mode_id"]: row["failed"] for row in in_use.result()}
    titles = {mode_id: view.catalog.modes[mode_id].label for mode_id in failed}
    failing = {mode_id: title for mode_id, title in titles.items() if failed[mode_id]}
    tenants = None if tenant else names("tenant")
    return found, Facets(names("agent"), names("version"), tenants, titles, failing)
