"""The log on NATS JetStream: one subject per journal, one message per commit."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import Self

from nats.aio.client import Client

from backtrail.engine.log.gaps import gap, join, lost_end
from backtrail.engine.log.protocol import Conflict, Stored, Tail, Wake, WasForgotten
from backtrail.engine.nats import fetch
from backtrail.engine.nats.audit.audit import EVERYTHING, Audit
from backtrail.engine.nats.audit.watermarks import Marks
from backtrail.engine.nats.compare_and_set import append_once
from backtrail.engine.nats.domain import join_domain, require_domain
from backtrail.engine.nats.object_store import Blobs, blob_name
from backtrail.engine.nats.partitions import adopt_partitions, ensure_log_streams, find_partitions
from backtrail.engine.nats.requests import Requester
from backtrail.engine.nats.streams import ensure_stream, log_configs, queue_configs
from backtrail.engine.nats.wakeups import WAKE_HEADER, WakeUp, flag
from backtrail.engine.server import Server
from backtrail.errors import DamagedLog, ServerError
from backtrail.events import START, Commit, Event, Journal, Position
from backtrail.events.commit import decode_commit, encode_commit, encode_event
from backtrail.events.shared import LogCreated

_FEW_EVENTS = 24  # up to here, single gets beat setting up a consumer


class JetStreamLog:
    """A `Log` whose commits are all in JetStream. `ArchivedLog` adds the archive files."""

    def __init__(self, requester: Requester, replicas: int, marks: Path | None = None) -> None:
        self.requester, self.names = requester, requester.names
        self.replicas = replicas
        self.blobs = Blobs(requester)
        self.audit = Audit(requester, replicas, Marks.at(marks), self._is_whole)
        self._writer, self._commits = token_hex(8), count()

    @classmethod
    async def open(
        cls,
        client: Client,
        replicas: int | None = None,
        marks: Path | None = None,
        server: Server | None = None,
    ) -> Self:
        """Open the log, creating its streams. `marks` is the file that notes the newest commits."""
        requester = Requester(client, server)
        await requester.open()
        if requester.domain:
            await require_domain(requester)
        elif not requester.has_jetstream:
            raise ServerError(
                "This NATS server runs without JetStream. Start it with `-js`. If it is a leaf "
                "node, set BACKTRAIL_NATS_DOMAIN to the JetStream domain of its hub."
            )
        copies = replicas or (3 if requester.is_clustered else 1)
        # A domain's replicas are not known yet. It is tried with three first.
        found = await find_partitions(requester, replicas or (3 if requester.domain else copies))
        if requester.domain:
            copies = await join_domain(requester, replicas, found)
        if not found:  # of the processes that start a log together, the first to make this decides
            first = log_configs(requester.names)[0]
            adopt_partitions(requester, await ensure_stream(requester, first, copies))
        queues = (ensure_stream(requester, c, copies) for c in queue_configs(requester.names))
        await asyncio.gather(ensure_log_streams(requester, copies), *queues)
        log = cls(requester, copies, marks)
        with suppress(ServerError):  # a full store can still be read, and an append checks again
            await log.audit.ensure_checked()
        return log

    async def refuse_after_loss(self, starting: Journal | None = None) -> None:
        if starting:  # NATS lets a subject start again if it cannot read the last commit on it
            stream, subject = self.names.locate(starting)
            await self.audit.ensure_checked()
            listed = await self.audit.listed(stream, subject)
            is_gone = listed and not await fetch.get(self.requester, stream, last_by_subj=subject)
            if is_gone and await self.audit.has_lost(stream, subject):
                await self.audit.refuse_after_loss()
                raise lost_end(starting)
        await self.audit.refuse_after_loss()

    async def append(
        self, journal: Journal, after: Position, events: Sequence[bytes], wake: Wake | None = None
    ) -> Position:
        return await self.append_expecting(after.seq, journal, after, events, wake)

    async def append_expecting(
        self,
        expected: int,
        journal: Journal,
        after: Position,
        events: Sequence[bytes],
        wake: Wake | None = None,
    ) -> Position:
        """Append where the subject's last message, `expected`, may differ from `after`."""
        stream, subject = self.names.locate(journal)
        commit_id = f"{self._writer}{next(self._commits):x}"
        body = encode_commit(commit_id, journal, after, events)
        if not self.requester.fits(body):
            blob = blob_name(subject, commit_id)
            await self.blobs.put(blob, body)
            body = encode_commit(commit_id, journal, after, (), blob)
        headers = {WAKE_HEADER: flag(wake)} if wake else {}
        await self.audit.ensure_checked()
        newest = self.audit.newest(stream)
        seq = await append_once(self.requester, stream, subject, expected, body, journal, headers)
        self.audit.note(stream, seq, body, newest)
        if wake:
            await WakeUp.parse(subject, seq, headers[WAKE_HEADER]).send_ahead(self.requester)
        return Position(seq, after.events + len(events))

    async def read(self, journal: Journal, after: Position = START) -> Tail:
        stream, subject = self.names.locate(journal)
        get = fetch.get(self.requester, stream, last_by_subj=subject)
        if not after.seq and journal.space in ("run", "key"):
            listed, last = await asyncio.gather(self.audit.listed(stream, subject), get)
        else:
            listed, last = 0, await get
        if last is None or last[0] <= after.seq:
            await self._require_all_listed(journal, listed, found=0)
            return Tail([], after)
        try:
            return await self._read_back(journal, after, last, listed)
        except DamagedLog:
            if journal.space in ("log", "review") and (
                self.audit.absences.last_loss[stream] or await self.audit.has_lost(stream, subject)
            ):
                return await self._read_past_gaps(journal, after)
            raise

    async def find_run(self, id_digest: str) -> tuple[str, Tail] | None:
        """Return the id and the events of the run that a wake-up names."""
        stream, subject = self.names.locate_digest(id_digest)
        await self.audit.ensure_checked()
        get = fetch.get(self.requester, stream, last_by_subj=subject)
        listed, last = await asyncio.gather(self.audit.listed(stream, subject), get)
        if last and (commit := decode_commit(last[1])).space == "run":
            return commit.name, await self._read_back(Journal(commit.name), START, last, listed)
        return None

    async def _require_all_listed(self, journal: Journal, listed: int, found: int) -> None:
        if found < listed and await self.audit.has_lost(*self.names.locate(journal)):
            raise lost_end(journal)

    async def _read_past_gaps(self, journal: Journal, after: Position) -> Tail:
        """Read what is left of the catalog or the review, whose events each stand alone."""
        events: list[Event] = []
        async for batch in fetch.between(
            self.requester, *self.names.locate(journal), after.seq, EVERYTHING
        ):
            for seq, data in batch:
                commit = await self._whole(data)
                events += commit.events
                after = Position(seq, commit.offset + len(commit.events))
        return Tail(events, after)

    async def _read_back(
        self, journal: Journal, after: Position, last: Stored, listed: int
    ) -> Tail:
        stream, subject = self.names.locate(journal)
        commits = [(last[0], await self._whole(last[1]))]
        if commits[0][1].space == "forgotten" != journal.space:
            raise WasForgotten(journal)
        while (oldest := commits[0][1]).prev > after.seq:
            if oldest.offset - after.events > _FEW_EVENTS:
                batches = fetch.between(self.requester, stream, subject, after.seq, oldest.prev)
                stored = [item async for batch in batches for item in batch]
                commits[:0] = [(seq, await self._whole(data)) for seq, data in stored]
                break
            get = partial(fetch.get, self.requester, stream, seq=oldest.prev)
            previous = await fetch.insisting(self.requester, get)
            if previous is None:
                raise gap(journal, missing=oldest.prev, before=commits[0][0])
            commits.insert(0, (previous[0], await self._whole(previous[1])))
        tail = join(journal, after, commits)
        await self._require_all_listed(journal, listed, len(commits))
        return tail

    async def identity(self) -> str:
        """Return the log's id. It is stored in the log, so replicas and restarts keep it."""
        journal = Journal("identity", "log")
        while not (events := (await self.read(journal)).events):
            with suppress(Conflict):
                created = LogCreated(at=time.time(), id=token_hex(16))
                await self.append(journal, START, [encode_event(created)])
        [event] = events
        assert isinstance(event, LogCreated)
        return event.id

    async def edition(self) -> str:
        return await self.identity()

    async def ends(self) -> list[int]:
        infos = await asyncio.gather(
            *(self.requester.api(f"STREAM.INFO.{s}") for s in self.names.log_streams)
        )
        return [info["state"]["last_seq"] for info in infos]

    def scan(self, partition: int, after: int, until: int) -> AsyncIterator[list[Stored]]:
        return self.scan_nats(partition, after, until)

    async def scan_nats(
        self, partition: int, after: int, until: int
    ) -> AsyncIterator[list[Stored]]:
        stream = self.names.log_streams[partition]
        async for batch in fetch.between(self.requester, stream, ">", after, until):
            start = 0
            for index, (seq, data) in enumerate(batch):
                # A commit that holds its own events ends like this, and need not be decoded.
                if not data.endswith(b"]}") and (blob := decode_commit(data).blob):
                    if whole := batch[start:index] + await self._large(stream, seq, blob):
                        yield whole
                    start = index + 1
            if batch[start:]:
                yield batch[start:]

    async def _large(self, stream: str, seq: int, blob: str) -> list[Stored]:
        """Fetch a large commit, or nothing if it was just archived or erased, or is known lost."""
        try:
            return [(seq, await self.blobs.get(blob))]
        except DamagedLog:
            is_known = self.audit.absences.known[stream] >> seq & 1
            if not is_known and await fetch.get(self.requester, stream, seq=seq):
                raise
            return []

    async def _is_whole(self, data: bytes) -> bool:
        blob = None
        with suppress(DamagedLog):  # a message that is not a commit has no large value to lose
            if not data.endswith(b"]}") and (blob := decode_commit(data).blob):
                await self.blobs.get(blob)
                return True
        return not blob

    async def _whole(self, data: bytes) -> Commit:
        commit = decode_commit(data)
        return decode_commit(await self.blobs.get(commit.blob)) if commit.blob else commit
