"""The interface of a format's reader."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from backtrail.engine.importers.fields import Fields
from backtrail.engine.importers.transcript import Transcript


@dataclass
class Origin:
    """Where a record stands in its file."""

    path: Path = Path()
    file: str = ""
    """The same path as text."""
    batch: str = ""
    """Names the list that holds the record, or else the file."""
    wrapper: Fields = field(default_factory=dict)
    """The other fields of the object round that list."""
    opened_by: str = ""
    """The format whose header came last. It may claim lines that say little by themselves."""
    session: str = ""
    """Names the session that this header opened."""
    latest: "tuple[set[str], Format] | None" = None
    """The fields of an earlier record, and the format that claimed it."""

    def open_session(self, format_name: str, session_id: str, started_at: str = "") -> None:
        """Make the next lines part of a session. With `started_at`, other files may add to it."""
        self.opened_by, self.session = format_name, f"{started_at or self.batch} {session_id}"


class Piece(NamedTuple):
    """A part of a run that is spread over records."""

    run: str
    value: Any
    key: Hashable = ""
    """A later piece of the run with the same key is a repeat, and is dropped."""


class NoRun(Exception):
    """The pieces are sound, but hold no work of an agent. The message is a note for the summary."""


FORK_HISTORY = "forked sessions were stored without the history that they copied from their parents"
"""The note for it. Those calls were made and paid for once, and count in the parent's run."""


class Format(NamedTuple):
    """How to recognise a format's records, and make transcripts of them."""

    name: str
    claims: Callable[[Fields, Origin], bool]
    read: Callable[[Fields, Origin], Iterable[Transcript | Piece]]
    join: Callable[[list[Any]], Transcript] | None = None
    """Makes a run of its pieces, once all files have been read."""
    is_line: bool = False
    """A record is one event of a conversation, so a list of them is no list of runs."""
    is_generic: bool = False
    """Unknown formats hold such records too, so pieces count only if their whole file is known."""
    columns: str = ""
    """The fields that it reads from a table's row, between spaces. Headings are matched to them."""
