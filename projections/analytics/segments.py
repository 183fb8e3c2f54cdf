"""Turns a batch of commits into a segment, and merges small segments. The rules are in `sql/`."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from uuid import uuid4

from backtrail.projections.analytics import families
from backtrail.projections.analytics.database import (
    Database,
    connect,
    parquet,
    quoted,
    run_script,
    script,
    unplanned,
)
from backtrail.projections.analytics.store import (
    FACT_TABLES,
    TABLES,
    Cursor,
    Manifest,
    Segment,
    Store,
)

_MEMORY = "2GB"
_FULL_SEGMENT = 100_000
"""Events. A segment of this size is never written again."""
_MERGE_AT = 4
_SMALL_BYTES, _SMALL_EVENTS = 2**17, 1000


class Batch:
    """Commits on their way to DuckDB: a file of JSON lines, each with a serial number added."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{uuid4().hex}.jsonl"
        self.path.touch()
        self.size = self.commits = self.longest = 0
        self.cursors: tuple[Cursor, ...] = ()

    def write(self, commits: Sequence[tuple[int, bytes]]) -> None:
        lines = [b'{"serial":%d,%b' % (n, data[1:].replace(b"\n", b" ")) for n, data in commits]
        self.commits += len(lines)
        self.longest = max(self.longest, *map(len, lines))
        with self.path.open("ab") as file:
            self.size += file.write(b"\n".join(lines)) + file.write(b"\n")


class SegmentWriter:
    def __init__(self, store: Store, scratch: Path) -> None:
        self._store, self._scratch = store, scratch

    def add(self, manifest: Manifest, batch: Batch) -> Manifest:
        earlier = manifest.segments
        number = earlier[-1].last_batch + 1 if earlier else 1
        with connect(self._scratch, _MEMORY) as db:
            db.execute("SET preserve_insertion_order = false")
            db.execute(
                script("commits"),
                {"path": str(batch.path), "longest": max(batch.longest + 1, 2**22)},
            )
            batch.path.unlink()
            unreadable = batch.commits - _count(db, "commits")
            moved = {"cursors": batch.cursors, "unreadable": manifest.unreadable + unreadable}
            if earlier and not _count(db, "commits WHERE space = 'run'"):
                return manifest.model_copy(update=moved)
            db.execute(f"SET VARIABLE batch = {number}")
            run_script(db, "touched")
            self._recall(db, earlier)
            is_small = batch.size < _SMALL_BYTES and _count(db, "recalled") < _SMALL_EVENTS
            self._declare_known(db, earlier, is_small)
            with unplanned(db) if is_small else nullcontext():
                for step in ("parse", "calls", "runs", "attention", "candidates"):
                    run_script(db, step)
                families.sign(db)
                run_script(db, "facts")
                segment = self._write(db, number, number)
            changed = _count(db, "segment_signatures")
        segments = self._compacted((*earlier, segment))
        clustered = None if changed else manifest.families
        return manifest.model_copy(update={**moved, "segments": segments, "families": clustered})

    def cluster(self, manifest: Manifest) -> Manifest:
        name = f"{uuid4().hex}.families.json"
        with connect(self._scratch, _MEMORY) as db:
            db.execute(
                f"CREATE VIEW signatures AS FROM {self._scan(manifest.segments, 'signatures')}"
            )
            families.write(db, self._store.data / name)
        return manifest.model_copy(update={"families": name})

    def _recall(self, db: Database, earlier: Sequence[Segment]) -> None:
        """Fetch what earlier segments hold of the runs that this batch goes on with."""
        # Most runs are short, so the large segments need searching only now and then.
        split = max((n for n, s in enumerate(earlier, 1) if s.events >= _FULL_SEGMENT), default=0)
        for segments in (earlier[split:], earlier[:split]):
            if segments and _count(db, "unfound"):
                db.execute(
                    f"""
                    INSERT INTO superseded SELECT run_id, max(key), arg_max(batches, key)
                    FROM {self._scan(segments, "runs")} SEMI JOIN unfound USING (run_id)
                    GROUP BY run_id
                    """
                )
        batches = db.execute("SELECT DISTINCT unnest(batches) FROM superseded").fetchall()
        if holding := [
            s for s in earlier if any(s.first_batch <= b <= s.last_batch for (b,) in batches)
        ]:
            db.execute(
                f"""
                INSERT INTO recalled SELECT run_id, position, batch, data
                FROM {self._scan(holding, "events")} SEMI JOIN continued USING (run_id)
                """
            )

    def _declare_known(self, db: Database, earlier: Sequence[Segment], is_small: bool) -> None:
        if earlier:
            db.execute(f"INSERT INTO known SELECT id FROM {self._scan(earlier, 'signatures')}")
        if earlier and not is_small:  # a few failures are signed sooner than looked up
            db.execute(
                "CREATE OR REPLACE VIEW signed AS "
                f"SELECT digest, signature FROM {self._scan(earlier, 'signals')}"
            )

    def _compacted(self, segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
        """Merge the small segments at the end, but leave one that outweighs all after it."""
        start, newer = len(segments), 0
        for index in reversed(range(len(segments))):
            events = segments[index].events
            if events >= _FULL_SEGMENT:
                break
            if events <= max(4 * newer, _FULL_SEGMENT // 50) or not newer:
                start = index
            newer += events
        small = segments[start:]
        if len(small) < _MERGE_AT:
            return segments
        with connect(self._scratch, _MEMORY) as db:
            for table in TABLES:
                query = f"FROM {self._scan(small, table)}"
                if table in FACT_TABLES:
                    query += f" ANTI JOIN {self._scan(small, 'replaced')} AS old USING (key)"
                elif table == "replaced":
                    query += f" ANTI JOIN {self._scan(small, 'runs')} AS merged USING (key)"
                db.execute(f"CREATE VIEW segment_{table} AS {query}")
            return (*segments[:start], self._write(db, small[0].first_batch, small[-1].last_batch))

    def _write(self, db: Database, first_batch: int, last_batch: int) -> Segment:
        segment = Segment(
            name=uuid4().hex,
            first_batch=first_batch,
            last_batch=last_batch,
            events=_count(db, "segment_events"),
        )
        for table in TABLES:
            db.execute(f"COPY (FROM segment_{table}) TO {quoted(self._store.path(segment, table))}")
        return segment

    def _scan(self, segments: Sequence[Segment], table: str) -> str:
        return parquet(self._store.path(segment, table) for segment in segments)


def _count(db: Database, table: str) -> int:
    [(count,)] = db.execute(f"SELECT count(*) FROM {table}").fetchall()
    return int(count)
