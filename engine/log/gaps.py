"""Each commit names its predecessor, so a reader can prove that none is missing."""

from collections.abc import Iterable

from backtrail.engine.log.protocol import Tail
from backtrail.errors import DamagedLog
from backtrail.events import Commit, Event, Journal, Position


def join(journal: Journal, after: Position, commits: Iterable[tuple[int, Commit]]) -> Tail:
    events: list[Event] = []
    last = after.seq
    for seq, commit in commits:
        if commit.prev != last:
            raise gap(journal, missing=commit.prev, before=seq)
        events += commit.events
        last = seq
    return Tail(events, Position(last, after.events + len(events)))


def gap(journal: Journal, missing: int, before: int) -> DamagedLog:
    return DamagedLog(
        f"The log of {journal} has a gap: commit {before} follows commit {missing}, which is "
        "missing. Its state cannot be known; restore the stream from a backup."
    )
