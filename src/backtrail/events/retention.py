"""Events about the log itself: what was imported, archived, forgotten or restored."""

from typing import Literal, TypeAlias

from pydantic import Field

from backtrail.events.base import Event


class Imported(Event):
    """An import has changed the log, or has been taken back."""

    type: Literal["log.imported"] = "log.imported"
    id: str
    undone: bool = False
    """The import has been taken back."""


class Archived(Event):
    """From here on, this file holds commits of one partition that NATS may no longer have."""

    type: Literal["log.archived"] = "log.archived"
    file: str = Field(pattern=r"^[0-9a-f]+/[0-9a-f-]+\.sqlite$")
    """Its path in the archive folder."""
    partition: int
    first: int
    last: int
    """The lowest and the highest stream sequence in it."""
    checksum: str
    """Of its commits as they were written."""
    runs: str
    """Base64 of the first 8 bytes of each run's digest, so that any machine knows a taken id."""


class Cleared(Event):
    """NATS no longer has any commit of this file."""

    type: Literal["log.cleared"] = "log.cleared"
    file: str


class Forgetting(Event):
    """What is about to be erased. It is erased too, last of all."""

    type: Literal["log.forgetting"] = "log.forgetting"
    runs: tuple[str, ...]
    """The one that was asked for comes first."""
    spent_keys: tuple[str, ...] = ()
    free_keys: tuple[str, ...] = ()
    """Digests of the business keys that the runs own. A free one's write was never made."""
    free_runs: tuple[str, ...] = ()
    """Those of the runs whose ids can be used again, because their import is taken back."""
    import_id: str = ""
    """The import that is taken back, if any."""
    trimmed_runs: tuple[str, ...] = ()
    """Other runs, which lose only the events that this import added to them."""


class Forgotten(Event):
    """A tombstone: all that stays of an erased journal. It keeps the name taken."""

    type: Literal["forgotten"] = "forgotten"


class Erased(Event):
    """Content has left the log, so every cache made before this must be made again."""

    type: Literal["log.erased"] = "log.erased"
    freed: str = ""
    """Runs that the archives so far no longer hold, packed as in `Archived`. Their ids are free."""


class Restoring(Event):
    """This log is being filled from a backup."""

    type: Literal["log.restoring"] = "log.restoring"
    backup: str


RetentionEvent: TypeAlias = (
    Imported | Archived | Cleared | Forgetting | Forgotten | Erased | Restoring
)
