"""The log in NATS and its archive files, read as one. An archived commit keeps its sequence.

Invariants:
- A run's archives hold an unbroken start of its journal. Later commits are in NATS.
- NATS accepts any first commit on a subject that archiving has emptied, so the catalog refuses it.
  A writer that froze between that check and its append may still store one. Such a *stray* does not
  follow the run's archived commits. Its writer erases it, or the next writer does. `read` never
  returns a stray, and `scan` returns none that would start a run again.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

from nats.aio.client import Client

from backtrail.engine.log.catalog import Catalog
from backtrail.engine.log.commit_file import CommitFile
from backtrail.engine.log.gaps import join
from backtrail.engine.log.protocol import Conflict, Stored, Tail, Wake, WasForgotten, digest
from backtrail.engine.nats import fetch
from backtrail.engine.nats.erasing import erase
from backtrail.engine.nats.names import address
from backtrail.engine.nats.requests import Requester
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.server import Server
from backtrail.engine.server.home import MARKS
from backtrail.errors import DamagedLog, ServerError
from backtrail.events import START, Journal, Position
from backtrail.events.commit import decode_commit, decode_header
from backtrail.events.retention import Archived

_FOLDER = "archive"
_BATCH_BYTES = 4 * 2**20
_ADVICE = (
    "It holds archived runs, which are part of the log. Put it back, or give this machine the "
    f"`{_FOLDER}` folder of the home in which `backtrail archive` was run."
)


class ArchivedLog(JetStreamLog):
    """The log that engines use: JetStream, plus the runs that were moved to archive files."""

    folder: Path
    _server: Server

    def __init__(self, requester: Requester, replicas: int, marks: Path | None = None) -> None:
        super().__init__(requester, replicas, marks)
        self.catalog = Catalog(super().read, self.names.partitions)

    @classmethod
    async def on(cls, server: Server, client: Client) -> Self:
        addresses = " ".join(sorted(server.endpoint.access["servers"]))
        store = "embedded" if server.embedded else digest(addresses)
        # Another namespace or domain has other streams, where these marks would look like a loss.
        store += f"-{server.namespace}" if server.namespace else ""
        store += f"@{server.domain}" if server.domain else ""
        log = await cls.open(client, server.replicas, server.home / MARKS / store, server)
        log.folder, log._server = server.folder / _FOLDER, server
        return log

    @asynccontextmanager
    async def another_link(self) -> AsyncIterator[Requester]:
        """Open a second connection for slow API calls, which would hold up the others."""
        client = await self._server.connect()
        try:
            requester = Requester(client, self._server)
            requester.names = self.names
            await requester.open()
            yield requester
        finally:
            await client.close()

    def file(self, name: str) -> CommitFile:
        return CommitFile(self.folder / name, _ADVICE)

    async def edition(self) -> str:
        identity, _ = await asyncio.gather(self.identity(), self.catalog.refresh())
        return f"{identity}.{self.catalog.erasures}"

    async def append(
        self, journal: Journal, after: Position, events: Sequence[bytes], wake: Wake | None = None
    ) -> Position:
        await self.audit.ensure_checked()  # this also recreates a missing stream
        if not after.seq:  # any other writer has read the run, or NATS still checks its sequence
            await self.catalog.current()
        expected = await self._expected(journal, after)
        while True:
            try:
                end = await self.append_expecting(expected, journal, after, events, wake)
                break
            except (Conflict, ServerError):
                await self.catalog.current()
                tried, expected = expected, await self._expected(journal, after)
                if expected == tried:
                    raise
        if not expected and await self._is_stray(journal, end.seq, after.seq):
            await erase(self.requester, self.names.locate(journal)[0], end.seq)
            raise Conflict
        return end

    async def read(self, journal: Journal, after: Position = START) -> Tail:
        while True:
            archives = self._known_archives(journal)
            try:
                tail = await self._read_both(journal, after)
            except DamagedLog:
                if await self._current_archives(journal) == archives:
                    raise
            else:
                if await self._current_archives(journal) == archives:
                    return tail

    async def find_run(self, id_digest: str) -> tuple[str, Tail] | None:
        """Find a run for a worker. An archived run has ended, so it is left out."""
        try:
            found = await super().find_run(id_digest)
        except DamagedLog:
            await self.catalog.current()
            if not self.catalog.holding(id_digest):
                raise
            return None
        await self.catalog.current()
        return None if self.catalog.holding(id_digest) else found

    async def scan(self, partition: int, after: int, until: int) -> AsyncIterator[list[Stored]]:
        async for live in self.scan_nats(partition, after, until):
            async for batch in self._merged(partition, after, live[-1][0], live):
                yield batch
            after = live[-1][0]
        async for batch in self._merged(partition, after, until, []):
            yield batch

    def _known_archives(self, journal: Journal) -> list[Archived]:
        """Return the archives that hold a journal, without refreshing the catalog."""
        if not self.catalog.archives:
            return []
        space, _, name = address(journal).partition(".")
        return self.catalog.holding(name) if space == "run" else []

    async def _current_archives(self, journal: Journal) -> list[Archived]:
        await self.catalog.current()
        return self._known_archives(journal)

    async def archived(self, journal: Journal) -> list[Stored]:
        archives = self._known_archives(journal)

        def read() -> list[Stored]:
            files = (self.file(archive.file) for archive in archives)
            return [item for file in files for item in file.of_journals([address(journal)])[0]]

        return await asyncio.to_thread(read) if archives else []

    async def _read_both(self, journal: Journal, after: Position) -> Tail:
        if not self._known_archives(journal):
            return await super().read(journal, after)
        stored = await self.archived(journal)
        start = join(journal, after, ((s, decode_commit(d)) for s, d in stored if s > after.seq))
        try:
            rest = await super().read(journal, start.end)
        except DamagedLog:
            if not await self._first_stray(journal, start.end.seq):
                raise
            return start
        return Tail(start.events + rest.events, rest.end)

    async def _expected(self, journal: Journal, after: Position) -> int:
        """Return the subject's expected sequence. `Conflict` if an archived run has moved on."""
        if not self._known_archives(journal):
            return after.seq
        if not after.seq:
            raise Conflict  # known without the files
        stream, subject = self.names.locate(journal)
        stored = await self.archived(journal)
        archived = stored[-1][0] if stored else 0
        while archived and (stray := await self._first_stray(journal, archived)):
            await erase(self.requester, stream, stray)
        live, _ = await fetch.get(self.requester, stream, last_by_subj=subject) or (0, b"")
        if after.seq != max(archived, live):
            raise Conflict
        return live

    async def _first_stray(self, journal: Journal, archived: int) -> int | None:
        stream, subject = self.names.locate(journal)
        if found := await fetch.get(self.requester, stream, seq=archived + 1, next_by_subj=subject):
            head = decode_header(found[1])
            if head.space == "forgotten":
                raise WasForgotten(journal)
            if head.prev < archived:
                return found[0]
        return None

    async def _is_stray(self, journal: Journal, seq: int, prev: int) -> bool:
        archives = await self._current_archives(journal)
        if not prev:  # the run was archived before this commit, or this very commit was
            return any(archive.last < seq for archive in archives)
        return any(prev < other < seq for other, _ in await self.archived(journal))

    async def _merged(
        self, partition: int, after: int, until: int, live: list[Stored]
    ) -> AsyncIterator[list[Stored]]:
        """Yield a range's commits in order, from the archives and from `live`, read earlier."""
        await self.catalog.current()
        if not (archives := self.catalog.of_partition(partition)):
            if live:
                yield live
            return
        live = await self._without_second_starts(live)
        while after < until:
            commits, reached = await asyncio.to_thread(self._between, archives, after, until)
            commits.update(item for item in live if after < item[0] <= reached)
            if commits:
                yield sorted(commits.items())
            after = reached

    def _between(
        self, archives: list[Archived], after: int, until: int
    ) -> tuple[dict[int, bytes], int]:
        found: list[Stored] = []
        for archive in sorted(archives, key=lambda archive: archive.first):
            if archive.first <= until and archive.last > after:
                if found and archive.first > max(found)[0]:
                    until = archive.first - 1  # it starts the next batch
                    break
                commits, until = self.file(archive.file).between(after, until, _BATCH_BYTES)
                found += commits
        return {seq: data for seq, data in found if seq <= until}, until

    async def _without_second_starts(self, live: list[Stored]) -> list[Stored]:
        strays = set()
        for seq, data in live:
            if b',"prev":0,"offset":0,' in data:
                with suppress(DamagedLog):
                    head = decode_header(data)
                    is_start = head.space == "run" and not head.prev
                    if is_start and await self._is_stray(Journal(head.name), seq, 0):
                        strays.add(seq)
        return [item for item in live if item[0] not in strays]
