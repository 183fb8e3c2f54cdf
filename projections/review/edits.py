"""Turns what a person asks for into one review event, or refuses it."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal

from backtrail.errors import InvalidInput
from backtrail.events import Event
from backtrail.events.review import (
    ModeMarked,
    ModeNoted,
    ModesMerged,
    ModeSplit,
    ReviewConfigured,
)
from backtrail.projections.review.catalog import Notes
from backtrail.projections.review.settings import zone
from backtrail.projections.review.view import View

_MAX_NOTE_CHARS = 10_000


def note(view: View, name: str, fields: dict[str, str | None], by: str, at: float) -> ModeNoted:
    """Return the event that notes `fields` on a mode. A first cause or fix adds an archive id."""
    mode = view.catalog.find(name)
    given = {field: text for field, text in fields.items() if text is not None}
    if not given:
        raise InvalidInput(f"Nothing to note on {mode.id}. Give one of: {', '.join(fields)}.")
    for field, text in given.items():
        if len(text) > _MAX_NOTE_CHARS:
            raise InvalidInput(
                f"The {field} has {len(text):,} characters; the limit is {_MAX_NOTE_CHARS:,}."
            )
    if not mode.notes.archive_id and (given.get("cause") or given.get("fix")):
        given["archive_id"] = _next_archive_id(view.events, view.settings.timezone, at)
    return ModeNoted.model_validate({"at": at, "by": by, "mode": view.anchor(mode.anchor), **given})


def mark(
    view: View,
    name: str,
    status: Literal["resolved", "ignored", "open"],
    by: str,
    at: float,
    version: str = "",
    reason: str = "",
) -> ModeMarked:
    """Return the event that marks a mode as resolved, ignored or open."""
    anchor = view.anchor(view.catalog.find(name).anchor)
    version = version.strip()
    return ModeMarked(at=at, by=by, mode=anchor, status=status, version=version, reason=reason)


def merge(view: View, name: str, others: Sequence[str], by: str, at: float) -> ModesMerged:
    """Return the event that merges `others` into a mode."""
    mode = view.catalog.find(name)
    joining = [other for other in map(view.catalog.find, others) if other is not mode]
    if not joining:
        raise InvalidInput(f"Name another mode to merge into {mode.id}; these are one already.")
    anchors = tuple(view.anchor(other.anchor) for other in joining)
    return ModesMerged(at=at, by=by, mode=view.anchor(mode.anchor), others=anchors)


def split(view: View, name: str, parts: Sequence[str], by: str, at: float) -> ModeSplit:
    """Return the event that moves `parts` out of a mode, into one of their own."""
    catalog = view.catalog
    mode = catalog.find(name)
    leaving = list(dict.fromkeys(map(catalog.signature, parts)))
    if gone := [signature for signature in leaving if signature not in mode.members]:
        raise InvalidInput(
            f"Nothing was split: {gone[0]} is not in {mode.id}, but in {catalog.find(gone[0]).id}. "
            "Someone may have split it off already."
        )
    if not leaving or not set(leaving) < set(mode.members):
        raise InvalidInput(
            f"Expected some of the {len(mode.members)} signatures of {mode.id}, and not all. "
            "The mode's details list them."
        )
    # The id of a mode that was merged in stands for all of it; a signature only for itself.
    by_id = all(part.strip().upper().startswith("FM-") for part in parts)
    unmerge = by_id and all(map(mode.merged_with, leaving))
    staying = [mode.merged_with(each) for each in sorted(mode.members.keys() - set(leaving))]
    is_reviewed = mode.marks or mode.notes != Notes()
    if is_reviewed and not unmerge and all(staying) and (guest := staying[0]):
        raise InvalidInput(
            f"Nothing was split: the notes and status of {mode.id} would stay with only the "
            f"failures that were merged into it. Undo the merge of “{guest.family.title}” "
            f"(FM-{guest.anchor}) instead."
        )
    anchors = tuple(map(view.anchor, leaving))
    return ModeSplit(at=at, by=by, mode=view.anchor(mode.anchor), parts=anchors, unmerge=unmerge)


def configure(
    agent: str | None,
    target: float | None,
    human_cost: float | None,
    timezone: str | None,
    writes: Collection[str] | None,
    at: float,
) -> ReviewConfigured:
    """Check new settings, and return the event that records them."""
    if target is not None and not 0 < target <= 1:
        raise InvalidInput(f"Expected a target over 0 and up to 1, such as 0.92; found {target}.")
    if human_cost is not None and not 0 <= human_cost < 1e9:
        raise InvalidInput(f"Expected a human cost in dollars, or 0 for none; found {human_cost}.")
    if timezone is not None:
        zone(timezone)
        if agent is not None:
            raise InvalidInput("The time zone is the same for all agents. Set it without an agent.")
    if isinstance(writes, str) or not all(isinstance(t, str) and t for t in writes or ()):
        raise InvalidInput(f"Expected a list of the names of tools; found {writes!r:.200}.")
    tools = None if writes is None else tuple(sorted(set(writes)))
    return ReviewConfigured(
        at=at, agent=agent, target=target, human_cost=human_cost, timezone=timezone, writes=tools
    )


def _next_archive_id(events: Sequence[Event], timezone: str, at: float) -> str:
    prefix = f"KB-{datetime.fromtimestamp(at, zone(timezone)):%G-W%V}-"
    taken = sum(
        isinstance(e, ModeNoted) and (e.archive_id or "").startswith(prefix) for e in events
    )
    return f"{prefix}{taken + 1:02}"
