"""One fixed version of the cache, as DuckDB views."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from backtrail.projections.analytics import families
from backtrail.projections.analytics.database import Database, connect, parquet, view
from backtrail.projections.analytics.parquet import scan
from backtrail.projections.analytics.store import FACT_TABLES, Manifest, Store

_MEMORY = "640MB"
# A finding takes the place of the primary failure that its run has by itself.
_WITH_FINDINGS = """
    SELECT own.* REPLACE (
        is_primary AND outranked IS NULL AS is_primary, guess AND outranked IS NULL AS guess,
        if(outranked IS NULL, reason, NULL) AS reason
    )
    FROM ({own}) own
    LEFT JOIN (SELECT key, true AS outranked FROM {found} WHERE is_primary) USING (key)
    WHERE always_shown OR outranked IS NULL
    UNION ALL BY NAME
    SELECT * EXCLUDE (basis, title, wanted), 'failed' AS outcome, 'unknown' AS kind,
        '' AS error_type, false AS degraded, false AS recovered, false AS raised
    FROM {found} WHERE is_primary
"""


@dataclass(frozen=True)
class Snapshot:
    """The cache as one manifest names it, whose files a lease keeps on disk."""

    store: Store
    manifest: Manifest
    scratch: Path

    @property
    def events(self) -> int:
        return sum(segment.events for segment in self.manifest.segments)

    def files(self) -> list[Path]:
        return [self.store.data / name for name in self.manifest.files]

    @property
    def findings(self) -> str | None:
        """The SQL that reads the findings from comparing runs, if there are any."""
        compared = self.manifest.compared
        return parquet([self.store.data / compared.findings]) if compared else None

    def families(self, db: Database) -> list[families.Family]:
        assert self.manifest.families
        query = f"SELECT DISTINCT signature, title, tool FROM {self.findings} WHERE title NOT NULL"
        compared = sorted(db.execute(query).fetchall()) if self.findings else []
        return families.read(self.store.data / self.manifest.families, compared)

    def views(self, tables: Iterable[str]) -> str:
        """Return the SQL that defines these tables in the schema `stored`."""
        return f"""
            CREATE SCHEMA stored;
            CREATE TABLE stored.replaced AS FROM {self._scan("replaced")};
            {" ".join(view(f"stored.{name}", self._latest(name)) for name in tables)}
        """

    @contextmanager
    def open(self, tables: Iterable[str] = FACT_TABLES) -> Iterator[Database]:
        with connect(self.scratch, _MEMORY) as db:
            db.execute(self.views(tables))
            yield db

    def _latest(self, table: str) -> str:
        """Return the query for a table, without the rows that later ones have replaced."""
        if table == "events":
            return f"FROM {scan(self.store, self.manifest.event_segments, table)}"
        own = f"FROM {self._scan(table)} ANTI JOIN stored.replaced USING (key)"
        if table == "signals" and self.findings:
            return _WITH_FINDINGS.format(own=own, found=self.findings)
        return own

    def _scan(self, table: str) -> str:
        return scan(self.store, self.manifest.segments, table)
