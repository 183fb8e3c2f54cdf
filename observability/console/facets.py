"""The choices that a page's filters offer."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from backtrail.projections.review.catalog import Mode
from backtrail.projections.review.view import View

T = TypeVar("T")

_MOST_NAMES = 200


class Facets(NamedTuple):
    """The agents, versions and failure modes that can be filtered by."""

    agents: list[str]
    versions: list[str]
    modes: dict[str, str]
    """Each mode's title, by its id."""


def with_facets(read: Callable[[View], T], view: View) -> tuple[T, Facets]:
    """Return the result of `read`, and the facets of the same view."""
    pairs = view.aside.rows(
        "SELECT agent, version FROM stored.runs GROUP BY ALL ORDER BY max(started_at) DESC"
    )
    found = read(view)

    def names(column: str) -> list[str]:
        latest_first = dict.fromkeys(row[column] for row in pairs.result() if row[column])
        return sorted(list(latest_first)[:_MOST_NAMES])

    titles = {mode.id: _title(mode) for mode in view.catalog.modes.values()}
    return found, Facets(names("agent"), names("version"), titles)


def _title(mode: Mode) -> str:
    """Several tools can fail in the same words, and an error can have no words."""
    tool, title = mode.family.tool, mode.title or mode.family.kind.replace("_", " ")
    return title if tool in title else f"{tool}: {title}"
