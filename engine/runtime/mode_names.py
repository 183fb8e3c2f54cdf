"""Looks up the failure mode that a finding names, so that a wrong name is refused."""

import asyncio
from pathlib import Path

from backtrail.engine.log.protocol import Log
from backtrail.events.findings import Finding
from backtrail.events.review import Anchor
from backtrail.events.review_journal import REVIEW_JOURNAL


async def with_known_mode(log: Log, home: Path, finding: Finding) -> Finding:
    """Return the finding with a signature of its mode in place of the name that was typed."""
    # DuckDB is slow to import.
    from backtrail.projections.analytics.catchup import caught_up
    from backtrail.projections.review.view import open_view

    assert finding.mode
    name = finding.mode.signature
    async with caught_up(log, home / "analytics") as snapshot:
        events, _ = await log.read(REVIEW_JOURNAL)

        def look_up() -> str:
            with open_view(snapshot, events) as view:
                return view.catalog.find(name).anchor

        signature = await asyncio.to_thread(look_up)
    return finding.model_copy(update={"mode": Anchor(signature=signature)})
