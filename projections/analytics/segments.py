"""Turns a batch of commits into a segment. The rules are in `sql/`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias
from uuid import uuid4

from backtrail.projections.analytics import families, findings
from backtrail.projections.analytics.database import Aside, Database, connect, plan_briefly, script
from backtrail.projections.analytics.merging import merged_events, merged_facts
from backtrail.projections.analytics.parquet import scan, write
from backtrail.projections.analytics.scripts import run_script
from backtrail.projections.analytics.snapshot import Snapshot
from backtrail.projections.analytics.store import Cursor, Manifest, Segment, Store
from backtrail.projections.findings.effects import Declared, Effects

_Effects: TypeAlias = dict[str, dict[str, str]]
_Stage: TypeAlias = Callable[[Database, str | None, Sequence[str]], None]
"""Runs a script, and stores the tables that are then ready."""

_MEMORY = "2GB"
_SMALL_BYTES, _SMALL_EVENTS = 2**17, 1000
_LARGE_SEGMENT = 50_000
# Whether a run of the batch has expected calls, shares its task, or had an outcome before.
_COMPARABLE = """
    WITH ended AS (SELECT task_key, expected FROM runs WHERE outcome <> 'open')
    SELECT count(expected) > 0 OR count(task_key) > count(DISTINCT task_key) OR EXISTS (
        FROM {earlier} WHERE outcome IN ('completed', 'failed')
            AND (task_key IN (SELECT task_key FROM ended) OR key IN (FROM segment_replaced))
    ) FROM ended
"""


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
    """Writes new cache files, and returns the manifest that would publish them."""

    def __init__(self, store: Store, scratch: Path, declared: Declared) -> None:
        self._store, self._scratch, self._declared = store, scratch, declared

    def add(self, manifest: Manifest, batch: Batch) -> Manifest:
        earlier = manifest.segments
        with connect(self._scratch, _MEMORY) as db:
            db.execute("SET preserve_insertion_order = false")
            # Handing a few rows from thread to thread takes longer than working on them.
            db.execute("SET threads = 1" if batch.size < _SMALL_BYTES else "RESET threads")
            db.execute(
                script("commits"),
                {"path": str(batch.path), "longest": max(batch.longest + 1, 2**22)},
            )
            batch.path.unlink()
            unreadable = batch.commits - _count(db, "commits")
            moved = {"cursors": batch.cursors, "unreadable": manifest.unreadable + unreadable}
            if earlier and not _count(db, "commits WHERE space = 'run'"):
                return manifest.model_copy(update=moved)
            store, events = self._store, manifest.event_segments
            with Aside(db) as aside:  # a small batch leaves a core idle
                merging = aside.start(
                    lambda db: (merged_facts(db, store, earlier), merged_events(db, store, events))
                )
                segment, stage = self._begin(db, manifest, batch.size)
                _derive_runs(db, aside, stage)
                news = aside.start(lambda db: self._news_to_compare(db, manifest))
                _derive_failures(db, aside, stage)
            segment = segment.model_copy(update={"events": _count(db, "segment_events")})
            earlier, events = merging.result()
            grown = {"segments": (*earlier, segment), "event_segments": (*events, segment)}
            clustered = None if _count(db, "segment_signatures") else manifest.families
        effects, is_due = news.result()
        due = {"families": clustered, "effects": effects, "comparison_is_due": is_due}
        return manifest.model_copy(update={**moved, **grown, **due})

    def compare(self, manifest: Manifest) -> Manifest:
        effects = Effects(manifest.effects, self._declared)
        with Snapshot(self._store, manifest, self._scratch).open(["runs"]) as db:
            compared = findings.write(db, self._store, effects, manifest.compared)
        return manifest.model_copy(update={"compared": compared, "comparison_is_due": False})

    def cluster(self, manifest: Manifest) -> Manifest:
        name = f"{uuid4().hex}.families.json"
        with connect(self._scratch, _MEMORY) as db:
            signatures = scan(self._store, manifest.segments, "signatures")
            db.execute(f"CREATE VIEW signatures AS FROM {signatures}")
            families.write(db, self._store.data / name)
        return manifest.model_copy(update={"families": name})

    def _begin(self, db: Database, manifest: Manifest, size: int) -> tuple[Segment, _Stage]:
        number = manifest.segments[-1].last_batch + 1 if manifest.segments else 1
        db.execute(f"SET VARIABLE batch = {number}")
        run_script(db, "touched")
        for agent, tools in self._declared.items():
            db.execute("INSERT INTO declared VALUES (?, ?)", [agent, list(tools)])
        self._recall(db, manifest)
        is_small = size < _SMALL_BYTES and _count(db, "recalled") < _SMALL_EVENTS
        self._declare_known(db, manifest.segments, is_small)
        if is_small:
            plan_briefly(db)
        segment = Segment(first_batch=number, last_batch=number, events=0)

        def stage(db: Database, name: str | None, tables: Sequence[str]) -> None:
            if name:
                run_script(db, name)
            for table in tables:
                write(db, self._store, segment, table, f"FROM segment_{table}")

        return segment, stage

    def _news_to_compare(self, db: Database, manifest: Manifest) -> tuple[_Effects, bool]:
        """Return the tools' effects with the batch's, and whether runs must be compared again."""
        effects = _with_effects(db, manifest.effects)
        is_due = manifest.comparison_is_due or effects != manifest.effects
        return effects, is_due or self._changes_comparisons(db, manifest.segments)

    def _changes_comparisons(self, db: Database, earlier: Sequence[Segment]) -> bool:
        if not _count(db, "runs WHERE ending IS NOT NULL"):
            return False
        if not earlier:
            return True
        query = _COMPARABLE.format(earlier=scan(self._store, earlier, "runs"))
        [(found,)] = db.execute(query).fetchall()
        return bool(found)

    def _recall(self, db: Database, manifest: Manifest) -> None:
        """Fetch what earlier segments hold of the runs that this batch goes on with."""
        # Most runs are short, so the large segments need searching only now and then.
        earlier = manifest.segments
        split = max((n for n, s in enumerate(earlier, 1) if s.events >= _LARGE_SEGMENT), default=0)
        for segments in (earlier[split:], earlier[:split]):
            if segments and _count(db, "unfound"):
                db.execute(
                    f"""
                    INSERT INTO superseded SELECT run_id, max(key), arg_max(batches, key)
                    FROM {scan(self._store, segments, "runs")} SEMI JOIN unfound USING (run_id)
                    GROUP BY run_id
                    """
                )
        batches = db.execute("SELECT DISTINCT unnest(batches) FROM superseded").fetchall()
        if holding := [
            s
            for s in manifest.event_segments
            if any(s.first_batch <= b <= s.last_batch for (b,) in batches)
        ]:
            db.execute(
                f"""
                INSERT INTO recalled SELECT run_id, position, batch, data
                FROM {scan(self._store, holding, "events")} SEMI JOIN continued USING (run_id)
                """
            )

    def _declare_known(self, db: Database, earlier: Sequence[Segment], is_small: bool) -> None:
        if earlier:
            db.execute(
                f"INSERT INTO known SELECT id FROM {scan(self._store, earlier, 'signatures')}"
            )
        if earlier and not is_small:  # signing a few failures is quicker than looking them up
            db.execute(
                "CREATE OR REPLACE VIEW signed AS "
                f"SELECT digest, signature FROM {scan(self._store, earlier, 'signals')}"
            )


def _derive_runs(db: Database, aside: Aside, stage: _Stage) -> None:
    stage(db, "parse", [])
    with aside.meanwhile(lambda db: stage(db, "decisions", ["events", "replaced"])):
        stage(db, "calls", [])
    with aside.meanwhile(lambda db: stage(db, "loops", [])):
        stage(db, "runs", [])


def _derive_failures(db: Database, aside: Aside, stage: _Stage) -> None:
    with aside.meanwhile(lambda db: stage(db, "attention", ["attention", "calls"])):
        stage(db, "candidates", [])
        families.sign(db)
        stage(db, "facts", [])
    with aside.meanwhile(lambda db: stage(db, None, ["signals", "signatures"])):
        stage(db, None, ["runs"])


def _with_effects(db: Database, known: _Effects) -> _Effects:
    """Add the effects of the batch's calls. Of several for a tool, `write` sorts last and wins."""
    effects = {agent: dict(tools) for agent, tools in known.items()}
    found = db.execute(
        "SELECT DISTINCT agent, tool, effect FROM segment_calls WHERE effect NOT NULL"
    )
    for agent, tool, effect in found.fetchall():
        tools = effects.setdefault(agent, {})
        tools[tool] = max(effect, tools.get(tool, effect))
    return effects


def _count(db: Database, table: str) -> int:
    [(count,)] = db.execute(f"SELECT count(*) FROM {table}").fetchall()
    return int(count)
