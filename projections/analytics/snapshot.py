"""One fixed version of the cache, as DuckDB views."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from backtrail.projections.analytics import families
from backtrail.projections.analytics.database import Database, connect
from backtrail.projections.analytics.parquet import scan
from backtrail.projections.analytics.store import FACT_TABLES, Manifest, Store

_MEMORY = "640MB"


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

    def families(self) -> list[families.Family]:
        assert self.manifest.families
        return families.read(self.store.data / self.manifest.families)

    def views(self) -> str:
        """Return the SQL that defines the schema `stored`, with each run's latest facts."""
        events = scan(self.store, self.manifest.event_segments, "events")
        facts = (
            f"CREATE VIEW stored.{table} AS FROM {self._scan(table)} "
            "ANTI JOIN stored.replaced USING (key);"
            for table in FACT_TABLES
        )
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
