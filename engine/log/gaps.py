"""Each commit names its predecessor, so a reader can prove that none is missing."""

from collections.abc import Iterable

from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Tail
from backtrail.errors import DamagedLog
from backtrail.events import Commit, Event, Journal, Position

# Their writer, such as `backtrail send`, may not have known a secret that this reader does.
_FROM_OUTSIDE = {"run.started", "message", "rejected", "resolved", "corrected", "data_edited"}


def join(journal: Journal, after: Position, commits: Iterable[tuple[int, Commit]]) -> Tail:
    """Return the events of these commits, or raise if one is missing between them."""
    events: list[Event] = []
    last = after.seq
    for seq, commit in commits:
        if commit.prev != last:
            raise gap(journal, missing=commit.prev, before=seq)
        events += [encode(e)[0] if e.type in _FROM_OUTSIDE else e for e in commit.events]
        last = seq
    return Tail(events, Position(last, after.events + len(events)))


def gap(journal: Journal, missing: int, before: int) -> DamagedLog:
    """Return the error for a commit that is missing in the middle."""
    return DamagedLog(
        f"The log of {journal} has a gap: commit {before} follows commit {missing}, which is "
        "missing. Its state cannot be known; restore the stream from a backup."
    )


def lost_end(journal: Journal) -> DamagedLog:
    """Return the error for commits that are missing at the end."""
    return DamagedLog(
        f"The log of {journal} has lost its newest commits, so its state cannot be known."
    ).with_remedy("`backtrail doctor` says what is missing.")
