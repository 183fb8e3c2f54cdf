"""What the filters of a page offer."""

from typing import NamedTuple

from backtrail.projections.review.view import View

_MOST_NAMES = 200


class Facets(NamedTuple):
    agents: list[str]
    versions: list[str]
    modes: dict[str, str]
    """Each mode's title, by its id."""


def facets(view: View) -> Facets:
    latest_first = view.db.execute(
        "SELECT agent, version FROM stored.runs GROUP BY ALL ORDER BY max(started_at) DESC"
    ).fetchall()

    def names(column: int) -> list[str]:
        distinct = dict.fromkeys(row[column] for row in latest_first if row[column])
        return sorted(list(distinct)[:_MOST_NAMES])

    return Facets(names(0), names(1), {mode.id: mode.title for mode in view.catalog.modes.values()})
