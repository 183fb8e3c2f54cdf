"""The review as one tenant may see it: as if the log held nobody else's runs, and no notes.

The team's modes are grouped, titled and annotated from all tenants' failures, so none of that can
be shown to one of them. A tenant's modes are clustered from its own failures instead.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from backtrail.engine.engine import Engine
from backtrail.engine.review.review import Review
from backtrail.projections.analytics import families
from backtrail.projections.analytics.database import load
from backtrail.projections.analytics.families import Family
from backtrail.projections.analytics.parquet import scan
from backtrail.projections.report.filters import owned
from backtrail.projections.review.catalog import Catalog
from backtrail.projections.review.view import View

T = TypeVar("T")


class TenantReview(Review):
    """Knows only one tenant's modes. Its runs are still chosen by the `tenant` of each call."""

    def __init__(self, engine: Engine, tenant: str) -> None:
        super().__init__(engine)
        self._is_own = owned({"tenant": tenant})
        self._clustered: tuple[list[tuple[str]], list[Family]] = [], []

    async def read(self, read: Callable[[View], T]) -> T:
        """Call a function on the tables, with the tenant's modes in place of the team's."""
        return await super().read(lambda view: read(self._with_own_modes(view)))

    def _with_own_modes(self, view: View) -> View:
        query = f"SELECT DISTINCT signature FROM stored.signals WHERE {self._is_own} ORDER BY 1"
        signatures, (known, found) = view.db.execute(query).fetchall(), self._clustered
        if signatures != known:
            found = _families(view, signatures)
            self._clustered = signatures, found
        catalog = Catalog(found, ())
        columns = {"signature": "TEXT", "mode_id": "TEXT"}
        load(view.db, "stored.membership", columns, catalog.membership())
        return replace(view, catalog=catalog, events=())


def _families(view: View, signatures: list[tuple[str]]) -> list[Family]:
    """Cluster these signatures, as the cache does with all of them."""
    db, snapshot = view.db, view.snapshot
    load(db, "own", {"signature": "TEXT"}, signatures)
    every = scan(snapshot.store, snapshot.manifest.segments, "signatures")
    db.execute(f"CREATE OR REPLACE VIEW signatures AS FROM {every} WHERE id IN (FROM own)")
    families.write(db, path := snapshot.scratch / "families.json")
    compared = (
        f"SELECT DISTINCT signature, title, tool FROM {snapshot.findings} "
        "SEMI JOIN own USING (signature) WHERE title NOT NULL ORDER BY ALL"
    )
    return families.read(path, db.execute(compared).fetchall() if snapshot.findings else [])
