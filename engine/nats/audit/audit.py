"""Notices that acknowledged commits are gone, and holds writes until a person knows of it.

Invariant: every sequence of a log stream, up to the newest that anyone has seen, is either
readable or on record as absent. Checks read the marks, then the stream, then the record. An
erasure or a loss is recorded before the stream or a mark changes, so no race looks like a loss.

NATS trusts its index, so it may go on counting a commit that it can no longer read. Only reading
finds that: the newest commits before a first write, a journal when it is used, and all in `doctor`.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime
from io import BytesIO
from zlib import crc32

from nats.errors import Error as NatsError

from backtrail.engine.log import catalog
from backtrail.engine.log.encode import encode
from backtrail.engine.nats import fetch
from backtrail.engine.nats.audit.absences import Absences, Acknowledged, Began, Erasing, Lost
from backtrail.engine.nats.audit.sequences import as_set, describe, pack, span
from backtrail.engine.nats.audit.watermarks import Mark, Marks
from backtrail.engine.nats.partitions import ensure_log_streams
from backtrail.engine.nats.requests import Reply, Requester
from backtrail.engine.nats.streams import audit_config, ensure_stream
from backtrail.errors import LostCommits
from backtrail.events import Journal

logger = logging.getLogger("backtrail")

LEASE = 1.0
"""A process learns within this many seconds of a loss that another has found."""
NEWEST = 1000
"""How many commits of each stream are read before a connection's first write."""
EVERYTHING = 2**63
HOW_TO_GO_ON = (
    "Put back a complete copy of the store if you have one. Otherwise find out from the systems "
    "that your tools change what was done in that time, since a lost run or business key can be "
    "done again. Then run `backtrail acknowledge-loss --reason TEXT`."
)
_TRACES_OF_ERASURE = catalog.JOURNAL, Journal("forgetting", "log")


class Audit:
    """Checks the log's streams for lost commits, and refuses writes after a loss."""

    def __init__(
        self,
        requester: Requester,
        replicas: int,
        marks: Marks,
        is_whole: Callable[[bytes], Awaitable[bool]],
    ) -> None:
        """`is_whole` says whether a commit's large value, if it has one, can be read."""
        self._requester, self._replicas = requester, replicas
        self._names, self._shared_marks = requester.names, f"{requester.names.audit}.marks"
        self._marks, self._is_whole = marks, is_whole
        self.absences = Absences(requester)
        self._lock = asyncio.Lock()
        self._seen = dict.fromkeys(self._names.log_streams, 0)
        self._checked: tuple[int, int] = -1, 0
        """The reconnect count when the last check began, and the greatest depth read since."""
        self._suspicions = self._suspicions_checked = 0
        self._refreshed_at, self._has_unshared_marks = -math.inf, False
        self._miscounted: set[str] = set()

    async def refuse_after_loss(self) -> None:
        await self.ensure_checked(NEWEST)
        if time.monotonic() - self._refreshed_at >= LEASE:
            async with self._lock:
                if (now := time.monotonic()) - self._refreshed_at >= LEASE:
                    await self.absences.refresh()
                    self._refreshed_at = now
                    await self.share_marks()
        if losses := list(self.absences.pending.values()):
            raise LostCommits(
                f"{losses[0].detail} No write starts until a person has acknowledged the loss."
            ).with_remedy(f"`backtrail doctor` says all that is known. {HOW_TO_GO_ON}")

    async def unacknowledged(self) -> list[str]:
        """Read every commit, and describe each loss that nobody has acknowledged."""
        async with self._lock:
            await self._check(EVERYTHING)
        return list(dict.fromkeys(loss.detail for loss in self.absences.pending.values()))

    async def acknowledge(self, by: str, reason: str) -> list[str]:
        if losses := await self.unacknowledged():
            through = max(self.absences.pending)
            entry = Acknowledged(at=time.time(), through=through, by=by, reason=reason)
            await self.absences.record(encode(entry)[0])
        return losses

    async def inherit(self, losses: Iterable[str]) -> None:
        """Hold writes here too, since a backup lacks whatever its log had lost."""
        for loss in losses:
            detail = f"In the log that was backed up, {loss}"
            await self.absences.record(Lost(at=time.time(), stream="", seqs=pack(0), detail=detail))

    async def ensure_checked(self, depth: int = 0) -> None:
        """Check the streams if the connection is new or something has looked wrong."""
        while not self._is_checked(depth):
            async with self._lock:
                if not self._is_checked(depth):
                    await self._check(depth)

    def newest(self, stream: str) -> int:
        return self._seen[stream]

    def note(self, stream: str, seq: int, body: bytes, newest: int) -> None:
        """Note an acknowledged commit. `newest` is the stream's last sequence before the send."""
        self._suspicions += seq <= newest
        if self._is_checked():  # else the old mark may be the only evidence
            self._mark(stream, seq, body)

    async def listed(self, stream: str, subject: str) -> int:
        """Return how many commits the server's index has on a subject."""
        newest = self._seen[stream]
        info = await self._requester.api(f"STREAM.INFO.{stream}", {"subjects_filter": subject})
        state = info["state"]
        self._suspicions += (
            state["last_seq"] < newest or _holes(state) > self.absences.counts[stream]
        )
        return int(state.get("subjects", {}).get(subject, 0))

    async def has_lost(self, stream: str, subject: str) -> bool:
        """Tell whether a subject lost commits. An erasure under way also makes a read short."""
        listed = await self.listed(stream, subject)
        batches = fetch.between(self._requester, stream, subject, 0, EVERYTHING, bodies=False)
        readable = sum([len(batch) async for batch in batches])
        if readable >= min(listed, await self.listed(stream, subject)):
            return False
        async with self._lock:
            if not (self.absences.last_loss[stream] or subject in self._miscounted):
                await self._check(EVERYTHING)
                self._miscounted.add(subject)
        return bool(self.absences.last_loss[stream])

    async def share_marks(self) -> None:
        """Copy the marks to NATS for processes with another home, without waiting for a reply."""
        if self._has_unshared_marks and self._is_checked():
            self._has_unshared_marks = False
            with suppress(NatsError):
                await self._requester.client.publish(self._shared_marks, bytes(self._marks))

    def _is_checked(self, depth: int = 0) -> bool:
        connection, deepest = self._checked
        is_current = connection == self._requester.client.stats["reconnects"]
        return is_current and deepest >= depth and self._suspicions == self._suspicions_checked

    def _mark(self, stream: str, seq: int, body: bytes) -> None:
        partition, lost_at = self._names.log_streams.index(stream), self.absences.last_loss[stream]
        self._seen[stream] = max(seq, self._seen[stream])
        old = self._marks.get(partition)
        if seq > old.seq or old.at <= lost_at:  # a recorded loss outdates earlier marks
            at = max(time.time(), math.nextafter(lost_at, math.inf))
            self._marks.put(partition, Mark(seq, crc32(body), at))
            self._has_unshared_marks = True

    async def _check(self, depth: int) -> None:
        """Record any loss. Besides counting, read the newest `depth` commits of each stream."""
        requester, suspicions, began = self._requester, self._suspicions, time.monotonic()
        connection, deepest = requester.client.stats["reconnects"], self._checked[1]
        await asyncio.gather(
            ensure_log_streams(requester, self._replicas),
            ensure_stream(requester, audit_config(self._names), self._replicas),
        )
        if connection != self._checked[0]:  # it may be another store
            deepest = deepest if requester.is_clustered else 0  # a cluster is still one store
            absences = Absences(requester)
            await absences.refresh()
            self.absences = absences
        if not self.absences.has_begun:
            await self._begin()
        _, copy = await fetch.get(
            requester, self._names.audit_stream, last_by_subj=self._shared_marks
        ) or (0, b"")
        sources = self._marks, Marks(BytesIO(copy))
        checks = (self._check_stream(stream, sources, depth) for stream in self._names.log_streams)
        for outcome in await asyncio.gather(*checks, return_exceptions=True):
            if outcome:
                raise outcome
        self._checked, self._suspicions_checked = (connection, max(depth, deepest)), suspicions
        self._refreshed_at = began

    async def _begin(self) -> None:
        """Start the record. Gaps left by an earlier release's erasures are not losses."""
        requester = self._requester
        traces = (
            fetch.get(requester, s, last_by_subj=j)
            for s, j in map(self._names.locate, _TRACES_OF_ERASURE)
        )
        for stream in self._names.log_streams if any(await asyncio.gather(*traces)) else ():
            holes = pack(await self._deleted(stream))
            await self.absences.record(Erasing(at=time.time(), stream=stream, seqs=holes))
        await self.absences.record(Began(at=time.time()))

    async def _check_stream(self, stream: str, sources: tuple[Marks, ...], depth: int) -> None:
        marks = {source.get(self._names.log_streams.index(stream)) for source in sources} - {Mark()}
        loss, last = None, None

        async def is_intact() -> bool | None:
            nonlocal loss, last
            last = await fetch.get(self._requester, stream, last_by_subj=">")
            loss = await self._find_loss(stream, marks, depth)
            return None if loss else True

        await fetch.insisting(self._requester, is_intact)
        if loss:
            logger.error("%s No write starts until that is acknowledged.", loss.detail)
            await self.absences.record(loss)
        self._seen[stream] = 0
        if last:
            self._mark(stream, *last)

    async def _find_loss(self, stream: str, marks: set[Mark], depth: int) -> Lost | None:
        requester, absences = self._requester, self.absences
        state = (await requester.api(f"STREAM.INFO.{stream}"))["state"]
        end = state["last_seq"]
        gone = await self._unreadable(stream, max(end - depth, 0), end, depth == EVERYTHING)
        if _holes(state) != absences.counts[stream]:
            gone |= await self._deleted(stream)
        marked = {mark: await fetch.get(requester, stream, seq=mark.seq) for mark in marks}
        await absences.refresh()
        times = [time.time()]
        for mark, found in marked.items():
            if mark.at > absences.last_loss[stream] and not (found and crc32(found[1]) == mark.crc):
                gone |= span(min(end, mark.seq - 1), mark.seq)
                times.append(mark.at)
        if not (gone := gone & ~absences.known[stream]):
            return None
        first = (gone & -gone).bit_length() - 1
        before = (span(0, first - 1) & ~absences.known[stream]).bit_length() - 1
        since = await self._time_of(stream, before) if before > 0 else None
        until = await self._time_of(stream, gone.bit_length()) or max(times[1:], default=None)
        return Lost(
            at=max(times),
            stream=stream,
            seqs=pack(gone),
            end=end if gone >> (end + 1) else None,
            detail=describe(stream, gone, since, until),
        )

    async def _unreadable(self, stream: str, after: int, until: int, bodies: bool) -> int:
        gone = span(after, until)
        async for batch in fetch.between(self._requester, stream, ">", after, until, bodies):
            whole = [seq for seq, data in batch if not bodies or await self._is_whole(data)]
            gone &= ~as_set(whole)
        return gone

    async def _deleted(self, stream: str) -> int:
        info = await self._requester.api(f"STREAM.INFO.{stream}", {"deleted_details": True})
        state = info["state"]
        inside = as_set(state.get("deleted") or ()) & ~1  # an emptied stream lists 0 too
        return span(0, state["first_seq"] - 1) | inside

    async def _time_of(self, stream: str, seq: int) -> float | None:
        """Return when the first readable commit from `seq` on was stored."""
        message = await fetch.message(self._requester, stream, seq=seq, next_by_subj=">")
        return datetime.fromisoformat(message["time"]).timestamp() if message else None


def _holes(state: Reply) -> int:
    return int(state["last_seq"] - state["messages"])
