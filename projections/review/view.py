"""The cache and the review's events, joined: what every report, list and query starts from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from backtrail.events import Event
from backtrail.events.review import Anchor, ModeEvent
from backtrail.projections.analytics.database import Aside, Database, load, rows
from backtrail.projections.analytics.snapshot import Snapshot
from backtrail.projections.review.catalog import Catalog
from backtrail.projections.review.settings import Settings, settings_from


@dataclass(frozen=True)
class View:
    """The analytics tables, modes and settings at one point in the log."""

    snapshot: Snapshot
    db: Database
    aside: Aside
    catalog: Catalog
    settings: Settings
    events: Sequence[Event]

    def anchor(self, signature: str) -> Anchor:
        """Name a signature, with a failure by which new rules can find it again.

        A finding from a comparison gets none: it comes and goes as other runs are added, and its
        notes must not pass to whatever then explains the run.
        """
        example = rows(
            self.db,
            "SELECT run_id, position FROM stored.signals WHERE signature = $id "
            "AND origin NOT IN ('expected', 'twin') ORDER BY ALL LIMIT 1",
            id=signature,
        )
        return Anchor(signature=signature, **(example[0] if example else {}))


@contextmanager
def open_view(snapshot: Snapshot, events: Sequence[Event]) -> Iterator[View]:
    """Open a snapshot's tables, and apply the review's events to its modes."""
    with snapshot.open() as db, Aside(db) as aside:
        families = snapshot.families(db)
        known = {member.id for family in families for member in family.members}
        about_modes = [event for event in events if isinstance(event, ModeEvent)]
        catalog = Catalog(families, _under_current_rules(db, about_modes, known))
        columns = {"signature": "TEXT", "mode_id": "TEXT"}
        load(db, "stored.membership", columns, catalog.membership())
        yield View(snapshot, db, aside, catalog, settings_from(events), events)


def _under_current_rules(db: Database, events: list[ModeEvent], known: set[str]) -> list[ModeEvent]:
    """Point an anchor from an older release's rules at the signature that its failure has now."""

    def anchors(event: ModeEvent) -> dict[str, tuple[Anchor, ...]]:
        return {name: getattr(event, name) for name in ("others", "parts") if hasattr(event, name)}

    lost = {
        (anchor.signature, anchor.run_id, anchor.position)
        for event in events
        for anchor in sum(anchors(event).values(), (event.mode,))
        if anchor.signature not in known
    }
    if not lost:
        return events
    load(db, "lost", {"old": "TEXT", "run_id": "TEXT", "position": "INTEGER"}, lost)
    found = db.execute(
        "SELECT old, min(signature) FROM lost JOIN stored.signals USING (run_id, position) "
        "GROUP BY old"
    )
    now = dict(found.fetchall())

    def moved(anchor: Anchor) -> Anchor:
        return anchor.model_copy(update={"signature": now.get(anchor.signature, anchor.signature)})

    return [
        event.model_copy(
            update={"mode": moved(event.mode)}
            | {name: tuple(map(moved, each)) for name, each in anchors(event).items()}
        )
        for event in events
    ]
