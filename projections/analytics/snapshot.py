"""One fixed version of the cache, as DuckDB views."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from backtrail.projections.analytics import families
from backtrail.projections.analytics.database import Database, connect, parquet
from backtrail.projections.analytics.store import FACT_TABLES, Manifest, Store

_MEMORY = "640MB"


@dataclass(frozen=True)
class Snapshot:
    store: Store
    manifest: Manifest
    scratch: Path

    @property
    def events(self) -> int:
        return sum(segment.events for segment in self.manifest.segments)

    def for_another_reader(self) -> "Snapshot":
        """Two databases cannot spill into one folder."""
        return replace(self, scratch=Path(mkdtemp(dir=self.scratch)))

    def is_withdrawn(self) -> bool:
        """Whether the cache has been erased or written again from its start."""
        now = self.store.read()
        return not now or now.segments[:1] != self.manifest.segments[:1]

    def files(self) -> list[Path]:
        return [self.store.data / name for name in self.manifest.files]

    def families(self) -> list[families.Family]:
        assert self.manifest.families
        return families.read(self.store.data / self.manifest.families)

    def views(self) -> str:
        """SQL that defines the schema `stored`, with each run's latest facts."""
        facts = (
            f"CREATE VIEW stored.{table} AS FROM {self._scan(table)} "
            "ANTI JOIN stored.replaced USING (key);"
            for table in FACT_TABLES
        )
        return f"""
            CREATE SCHEMA stored;
            CREATE VIEW stored.events AS FROM {self._scan("events")};
            CREATE TABLE stored.replaced AS FROM {self._scan("replaced")};
            {" ".join(facts)}
        """

    def open(self) -> Database:
        db = connect(self.scratch, _MEMORY)
        db.execute(self.views())
        return db

    def _scan(self, table: str) -> str:
        return parquet(self.store.path(segment, table) for segment in self.manifest.segments)
