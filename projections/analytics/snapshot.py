"""One fixed version of the cache, as DuckDB views."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from backtrail.projections.analytics import families
from backtrail.projections.analytics.database import Database, connect, parquet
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
        name = self.manifest.findings
        return parquet([self.store.data / name]) if name else None

    def families(self, db: Database) -> list[families.Family]:
        assert self.manifest.families
        query = f"SELECT DISTINCT signature, title, tool FROM {self.findings} WHERE title NOT NULL"
        compared = sorted(db.execute(query).fetchall()) if self.findings else []
        return families.read(self.store.data / self.manifest.families, compared)

    def views(self) -> str:
        """Return the SQL that defines the schema `stored`, with each run's latest facts."""
        events = scan(self.store, self.manifest.event_segments, "events")
        latest = {
            table: f"FROM {self._scan(table)} ANTI JOIN stored.replaced USING (key)"
            for table in FACT_TABLES
        }
        if self.findings:
            latest["signals"] = _WITH_FINDINGS.format(own=latest["signals"], found=self.findings)
        facts = (f"CREATE VIEW stored.{table} AS {query};" for table, query in latest.items())
        return f"""
            CREATE SCHEMA stored;
            CREATE VIEW stored.events AS FROM {events};
            CREATE TABLE stored.replaced AS FROM {self._scan("replaced")};
            {" ".join(facts)}
        """

    @contextmanager
    def open(self) -> Iterator[Database]:
        with connect(self.scratch, _MEMORY) as db:
            db.execute(self.views())
            yield db

    def _scan(self, table: str) -> str:
        return scan(self.store, self.manifest.segments, table)
