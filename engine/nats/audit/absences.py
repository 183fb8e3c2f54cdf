"""The record of which commits are absent from the log's streams: erased on purpose, or lost.

It has a stream of its own, and its entries are not chained, so damage to the log cannot make it
unreadable.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from backtrail.engine.log.protocol import Stored, digest
from backtrail.engine.nats import fetch
from backtrail.engine.nats.audit.sequences import as_set, pack, span, unpack
from backtrail.engine.nats.requests import Requester, refusal
from backtrail.events import Event
from backtrail.events.commit import encode_event

_FEW_ENTRIES = 12  # up to here, single gets beat setting up a consumer


class Began(Event):
    """Starts the record. From here on, every erasure is announced first."""

    type: Literal["audit.began"] = "audit.began"


class Erasing(Event):
    """These commits are about to be erased on purpose."""

    type: Literal["audit.erasing"] = "audit.erasing"
    stream: str
    seqs: str


class Lost(Event):
    """Acknowledged commits were found to be gone."""

    type: Literal["audit.lost"] = "audit.lost"
    stream: str
    seqs: str
    end: int | None = None
    """Where the stream was set back to. The sequences after it get used again."""
    detail: str


class Acknowledged(Event):
    """A person knows of the losses up to the entry `through`, and lets writes go on."""

    type: Literal["audit.acknowledged"] = "audit.acknowledged"
    through: int
    by: str = ""
    reason: str = ""


_Entry = Began | Erasing | Lost | Acknowledged
_ENTRY: TypeAdapter[_Entry] = TypeAdapter(Annotated[_Entry, Field(discriminator="type")])


class Absences:
    """The state of the record: which commits are absent, and which losses are still pending."""

    def __init__(self, requester: Requester) -> None:
        self._requester = requester
        self._position = 0
        self.has_begun = False
        self.known: dict[str, int] = defaultdict(int)
        """For each stream, the sequences that are accounted for."""
        self.counts: dict[str, int] = defaultdict(int)
        self.last_loss: dict[str, float] = defaultdict(float)
        self.pending: dict[int, Lost] = {}
        """Losses that nobody has acknowledged, by the sequence of their entry."""
        self.acknowledged: Acknowledged | None = None

    async def refresh(self) -> None:
        requester = self._requester
        stream, entries = requester.names.audit_stream, f"{requester.names.audit}.entry.*"
        for _ in range(_FEW_ENTRIES):
            found = await fetch.get(requester, stream, seq=self._position + 1, next_by_subj=entries)
            if not found:
                return
            self._apply_batch([found])
        async for batch in fetch.between(requester, stream, entries, self._position, 2**63):
            self._apply_batch(batch)

    async def record(self, entry: _Entry) -> None:
        await _store(self._requester, entry)
        await self.refresh()

    def _apply_batch(self, batch: list[Stored]) -> None:
        for seq, data in batch:
            if seq > self._position:  # another task may be reading too
                self._position = seq
                self._apply(_ENTRY.validate_json(data))
        self.counts.update({stream: seqs.bit_count() for stream, seqs in self.known.items()})

    def _apply(self, entry: _Entry) -> None:
        match entry:
            case Began():
                self.has_begun = True
            case Erasing():
                self.known[entry.stream] |= unpack(entry.seqs)
            case Lost():
                self.known[entry.stream] |= unpack(entry.seqs)
                if entry.end is not None:
                    self.known[entry.stream] &= span(0, entry.end)
                self.last_loss[entry.stream] = max(entry.at, self.last_loss[entry.stream])
                self.pending[self._position] = entry
            case Acknowledged():
                self.pending = {n: lost for n, lost in self.pending.items() if n > entry.through}
                self.acknowledged = entry


async def _store(requester: Requester, entry: _Entry) -> None:
    data = encode_event(entry)
    # A subject keeps one message, so an entry that is sent twice is stored once.
    reply = await requester.request(f"{requester.names.audit}.entry.{digest(data.decode())}", data)
    if "error" in reply:
        raise refusal(reply, f"a write to {requester.names.audit_stream}")


async def announce_erasure(requester: Requester, stream: str, seqs: Collection[int]) -> None:
    """Record that commits are about to be erased. Otherwise they would count as lost."""
    if seqs and stream in requester.names.log_streams:
        await _store(requester, Erasing(at=time.time(), stream=stream, seqs=pack(as_set(seqs))))
