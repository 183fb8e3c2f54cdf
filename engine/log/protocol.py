"""What the engine needs from a log. JetStream provides it, and so does the in-memory log."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from backtrail.errors import BacktrailError, RunNotFound
from backtrail.events import START, Event, Journal, Position

Stored = tuple[int, bytes]
"""A commit as a stream holds it: its sequence and its bytes."""
PARTITIONS = 8
"""The most partitions that a log has, and the default. A new log on NATS may choose fewer."""


class Conflict(Exception):
    """Someone else appended first. The commit is not in the log, and never will be."""


class WasForgotten(RunNotFound):
    """The journal has been erased."""

    def __init__(self, journal: Journal) -> None:
        BacktrailError.__init__(self, f"The {journal} was erased, and its name stays taken.")


class Wake(NamedTuple):
    """Flags a commit: a worker for this agent should look at the run, now or at a time."""

    agent: str
    at: float | None = None


class Tail(NamedTuple):
    """The events that a read found, and where they end."""

    events: list[Event]
    end: Position


class Log(Protocol):
    """Journals of commits, appended by compare-and-set."""

    async def append(
        self, journal: Journal, after: Position, events: Sequence[bytes], wake: Wake | None = None
    ) -> Position:
        """Commit encoded events atomically if the journal still ends at `after`, else `Conflict`.

        It returns once they are on disk. While the server is away it waits.
        """

    async def read(self, journal: Journal, after: Position = START) -> Tail:
        """All events past `after`. A missing commit raises `DamagedLog`.

        A journal that has been erased raises `WasForgotten`.
        """

    async def refuse_after_loss(self, starting: Journal | None = None) -> None:
        """Raise `LostCommits` if commits are gone, and no person has acknowledged that.

        `starting` is a journal about to be begun unread. `DamagedLog` if it only looks new.
        """

    async def identity(self) -> str:
        """Differs between logs, and changes when one is deleted and made again."""

    async def edition(self) -> str:
        """The identity, and more that changes when content is erased. Caches are tied to this."""

    async def ends(self) -> list[int]:
        """The last sequence of each partition."""

    def scan(self, partition: int, after: int, until: int) -> AsyncIterator[list[Stored]]:
        """Batches of (sequence, commit as one line of JSON), with large commits fetched whole."""


def digest(text: str) -> str:
    """Hash any text to a name that is safe in a subject, a header or a key."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def partition_of(name_digest: str, partitions: int = PARTITIONS) -> int:
    """Return the partition of the journal whose name has this digest."""
    return int(name_digest[:2], 16) % partitions


async def append_at_end(
    log: Log, journal: Journal, events: Sequence[bytes], end: Position | None = None
) -> Position:
    """Append events that hold whatever others have appended meanwhile. Return the new end.

    `end` is where the journal last ended, if that is known. It spares reading the journal.
    """
    while True:
        with suppress(Conflict):
            return await log.append(journal, end or (await log.read(journal)).end, events)
        end = None
