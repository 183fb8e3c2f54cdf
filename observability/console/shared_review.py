"""The review as several people edit it at once: no edit replaces one that its author never saw."""

from collections.abc import Mapping
from typing import Literal

from backtrail.engine.review.review import Review
from backtrail.errors import InvalidInput
from backtrail.events.review import ModeMarked, ModeNoted, ModesMerged
from backtrail.projections.report.listings import ModeDetail
from backtrail.projections.review import edits
from backtrail.projections.review.catalog import Mode
from backtrail.projections.review.view import View


class EditConflict(InvalidInput):
    """Someone else changed the same thing first. `current` has the notes as they now stand."""

    def __init__(self, message: str, current: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.current = current


class SharedReview(Review):
    """Checks what an edit's author had seen, in the same compare-and-set that stores the edit."""

    async def note_over(
        self, mode: str, fields: dict[str, str | None], was: Mapping[str, str], by: str
    ) -> ModeDetail:
        """Record a note, unless a field in `was` no longer holds that text."""

        def edit(view: View, at: float) -> ModeNoted:
            found = _as_seen(view, mode) if was else view.catalog.find(mode)
            notes = [e for e in found.history if isinstance(e, ModeNoted)]
            authors = {n: e.by for e in notes for n in fields if vars(e)[n] is not None}
            current = {
                name: text
                for name, text in found.notes
                if name in was
                and (text or name != "title")  # with none noted, the author saw the rules' title
                and (mine := fields.get(name)) is not None
                and _words(text) != _words(was[name])
                and (_words(text), authors.get(name)) != (_words(mine), by)  # a repeat of their own
            }
            if current:
                changes = " ".join(
                    f"Meanwhile {authors.get(name) or 'someone'} "
                    + (f"set the {name} to “{text}”." if text else f"cleared the {name}.")
                    for name, text in current.items()
                )
                raise EditConflict(f"Not saved. {changes}", current)
            return edits.note(view, mode, fields, by, at)

        return await self._edit(edit)

    async def mark_over(
        self,
        mode: str,
        status: Literal["resolved", "ignored", "open"],
        *,
        marks: int | None,
        by: str,
        version: str = "",
        reason: str = "",
    ) -> ModeDetail:
        """Mark a mode, unless its history has more than `marks` such events by now."""

        def edit(view: View, at: float) -> ModeMarked:
            found = view.catalog.find(mode) if marks is None else _as_seen(view, mode)
            made = [e for e in found.history if isinstance(e, ModeMarked)]
            if marks is not None and len(made) > marks:
                who, what = made[-1].by or "someone", made[-1].status
                raise EditConflict(f"Not saved. Meanwhile {who} marked this mode as {what}.")
            return edits.mark(view, mode, status, by, at, version=version, reason=reason)

        return await self._edit(edit)


def _as_seen(view: View, name: str) -> Mode:
    """Return the mode, unless the one that the author saw has become part of another."""
    found = view.catalog.find(name)
    if found.has_replaced(name):
        merges = [event for event in found.history if isinstance(event, ModesMerged)]
        how = (
            f"{merges[-1].by or 'someone'} merged this mode" if merges else "this mode was grouped"
        )
        raise EditConflict(
            f"Not saved. Meanwhile {how} into {found.id}, “{found.label}”. Send yours again to "
            "apply it there."
        )
    return found


def _words(text: str) -> str:
    """A browser changes line breaks on the way into a field, which is no edit."""
    return "".join(text.split())
