"""A log in this process's memory, with JetStream's behaviour, for tests and simulation."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from uuid import uuid4

from backtrail.engine.log.gaps import join
from backtrail.engine.log.protocol import (
    PARTITIONS,
    Conflict,
    Stored,
    Tail,
    Wake,
    digest,
    partition_of,
)
from backtrail.events import START, Journal, Position
from backtrail.events.commit import decode_commit, encode_commit


class MemoryLog:
    """A `Log` in lists."""

    def __init__(self) -> None:
        self._identity = uuid4().hex
        self._partitions: list[list[bytes]] = [[] for _ in range(PARTITIONS)]
        self._seqs: dict[Journal, list[int]] = defaultdict(list)

    async def append(
        self, journal: Journal, after: Position, events: Sequence[bytes], wake: Wake | None = None
    ) -> Position:
        seqs, stream = self._seqs[journal], self._stream(journal)
        if after.seq != (seqs[-1] if seqs else 0):
            raise Conflict
        stream.append(encode_commit(f"{len(stream):x}", journal, after, events))
        seqs.append(len(stream))
        return Position(len(stream), after.events + len(events))

    async def read(self, journal: Journal, after: Position = START) -> Tail:
        seqs, stream = self._seqs.get(journal, []), self._stream(journal)
        new = seqs[bisect_right(seqs, after.seq) :]
        return join(journal, after, ((seq, decode_commit(stream[seq - 1])) for seq in new))

    async def refuse_after_loss(self, starting: Journal | None = None) -> None:
        pass

    async def identity(self) -> str:
        return self._identity

    async def edition(self) -> str:
        return self._identity

    async def ends(self) -> list[int]:
        return [len(stream) for stream in self._partitions]

    async def scan(self, partition: int, after: int, until: int) -> AsyncIterator[list[Stored]]:
        if commits := self._partitions[partition][after:until]:
            yield list(enumerate(commits, after + 1))

    def _stream(self, journal: Journal) -> list[bytes]:
        return self._partitions[partition_of(digest(journal.name))]
