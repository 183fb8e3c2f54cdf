"""Moves ended runs out of NATS.

A file is written, synced and read back, and then listed in the catalog. Only when every process
must have noticed that are its commits erased from NATS. So a kill leaves either a file that nobody
knows of, which is deleted, or commits in both places, which readers take once.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from secrets import token_hex

from backtrail.engine.log import catalog
from backtrail.engine.log.commit_file import CommitFile, Row, sync
from backtrail.engine.log.protocol import PARTITIONS, Conflict, Log, append_at_end, digest
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.engine.nats.audit.absences import announce_erasure
from backtrail.engine.nats.erasing import erase_announced, refuse_compressed
from backtrail.engine.nats.names import address
from backtrail.engine.nats.object_store import blob_name, owner_of
from backtrail.engine.retention.locking import exclusive, no_progress, refuse_while_forgetting
from backtrail.engine.runtime.concurrency import for_each
from backtrail.errors import BacktrailError, DamagedLog
from backtrail.events import Journal, Position
from backtrail.events.commit import decode_commit, decode_header, encode_event
from backtrail.events.retention import Archived, Cleared
from backtrail.projections.analytics.catchup import Progress

IsDue = Callable[[str, float], bool]
"""Given a run's id and the time when it ended, tells whether to archive it."""

_RUNS_PER_FILE = 50_000
_ERASURES_PER_FILE = 4
"""How many run at once. The server does them one by one, so more would only time out."""
_UNLISTED = ".unlisted"
"""The suffix of an empty file that stands beside an archive until the catalog lists it."""
_ADVICE = "Nothing has left NATS for it. See that the disk has room, and run again."


@dataclass
class ArchiveSummary:
    """How many runs and commits were archived, and the files that were written."""

    runs: int = 0
    commits: int = 0
    files: list[Path] = field(default_factory=list)


@dataclass(slots=True)
class _Candidate:
    follows: int
    """The sequence of its last archived commit, or 0."""
    seqs: list[int]
    ended_at: float | None = None
    has_gap: bool = False


async def archive(
    log: Log, is_due: IsDue, *, dry_run: bool = False, progress: Progress
) -> ArchiveSummary:
    """Move the ended runs that are due to archive files, and finish any interrupted archiving."""
    summary = ArchiveSummary()
    async with exclusive(log) as log:
        await refuse_compressed(log.requester, [*log.names.log_streams, log.names.blob_stream])
        await refuse_while_forgetting(log)
        for known in log.catalog.archives:  # else no machine would have them all
            await asyncio.to_thread(log.file(known.file).about)
        if not dry_run:
            summary.runs += sum(catalog.count(each.runs) for each in log.catalog.uncleared)
            await finish_archiving(log, progress)
        listed = log.catalog.end
        for partition, end in enumerate(await log.ends()):
            runs = await _select(log, partition, end, is_due)
            summary.runs += sum(not run.follows for _, run in runs)
            summary.commits += sum(len(run.seqs) for _, run in runs)
            for start in () if dry_run else range(0, len(runs), _RUNS_PER_FILE):
                written = await _write(log, partition, dict(runs[start : start + _RUNS_PER_FILE]))
                listed = await _add_to_catalog(log, written, listed)
                summary.files.append(log.folder / written.file)
        if not dry_run:
            await finish_archiving(log, progress)
    return summary


async def finish_archiving(log: ArchivedLog, progress: Progress = no_progress) -> None:
    """Erase from NATS what the listed files hold, and delete the files that were never listed."""
    await log.catalog.refresh()
    await asyncio.to_thread(_delete_unlisted, log, await log.identity())
    if not (uncleared := log.catalog.uncleared):
        return
    await asyncio.sleep(1.2 * catalog.LEASE)
    blobs, done = await log.blobs.names(), 0
    total = sum(catalog.count(each.runs) for each in uncleared)

    async def clear(archived: Archived) -> None:
        file, stream = log.file(archived.file), log.names.log_streams[archived.partition]
        await asyncio.to_thread(file.verify, archived.checksum)
        journals = await asyncio.to_thread(file.journals)
        await announce_erasure(log.requester, stream, list(chain(*journals.values())))

        async def erase_commits(seqs: list[int]) -> None:
            nonlocal done
            for seq in seqs:  # oldest first, so that the newest goes on fencing the subject
                await erase_announced(requester, stream, seq)
            progress(done := done + 1, total)

        async with log.another_link() as requester:
            # In the stream's order, so that the server has to load each of its blocks only once.
            await for_each(sorted(journals.values()), erase_commits, _ERASURES_PER_FILE)
        await for_each(await asyncio.to_thread(_blobs_in, log, file, blobs), log.blobs.erase)
        cleared = Cleared(at=time.time(), file=archived.file)
        await append_at_end(log, catalog.JOURNAL, [encode_event(cleared)])

    await for_each(uncleared, clear, PARTITIONS)
    await log.catalog.refresh()


async def _select(
    log: ArchivedLog, partition: int, end: int, is_due: IsDue
) -> list[tuple[str, _Candidate]]:
    """Return the runs to archive, and later commits of archived runs. A run with a gap stays."""
    found: dict[str, _Candidate] = {}
    async for batch in log.scan_nats(partition, 0, end):
        await asyncio.to_thread(_add_candidates, found, batch)
    selected = []
    for run_id, run in found.items():
        if run.has_gap or run.ended_at is None or not is_due(run_id, run.ended_at):
            continue
        if run.follows or log.catalog.holding(digest(run_id)):
            archived = await log.archived(Journal(run_id))
            if not archived or archived[-1][0] != run.follows:
                continue
        selected.append((run_id, run))
    return selected


def _add_candidates(found: dict[str, _Candidate], batch: list[tuple[int, bytes]]) -> None:
    for seq, data in batch:
        with suppress(DamagedLog):  # its run is left with a gap, or without its end
            if (head := decode_header(data)).space != "run":
                continue
            run = found.setdefault(head.name, _Candidate(head.prev, []))
            run.has_gap |= bool(run.seqs) and head.prev != run.seqs[-1]
            if run.follows or b'"run.ended"' in data:
                for event in decode_commit(data).events:
                    if run.follows or event.type == "run.ended":
                        run.ended_at = event.at
            run.seqs.append(seq)


async def _write(log: ArchivedLog, partition: int, runs: dict[str, _Candidate]) -> Archived:
    identity, now = await log.identity(), time.time()
    name = f"{identity}/{time.strftime('%Y%m%d', time.gmtime(now))}-{token_hex(6)}.sqlite"
    journals = (address(Journal(run_id)) for run_id in runs)
    wanted = {seq: j for j, run in zip(journals, runs.values(), strict=True) for seq in run.seqs}
    first, last = min(wanted), max(wanted)
    file = CommitFile(log.folder / name, _ADVICE)
    await asyncio.to_thread(_create_unlisted, file)
    async for batch in log.scan_nats(partition, first - 1, last):
        rows = [Row(seq, wanted.pop(seq), data) for seq, data in batch if seq in wanted]
        await asyncio.to_thread(file.add, rows)
    if wanted:
        raise _overtaken()
    about = {"kind": "archive", "log": identity, "partition": partition, "at": now}
    return Archived(
        at=now,
        file=name,
        partition=partition,
        first=first,
        last=last,
        checksum=await asyncio.to_thread(file.finish, about),
        runs=catalog.pack(map(digest, runs)),
    )


def _create_unlisted(file: CommitFile) -> None:
    with file.explained():
        file.path.parent.mkdir(0o700, exist_ok=True)
        file.path.with_suffix(_UNLISTED).touch()
        file.create()
        for folder in file.path.parents[:3]:
            sync(folder)


async def _add_to_catalog(log: ArchivedLog, archived: Archived, after: Position) -> Position:
    try:
        end = await log.append(catalog.JOURNAL, after, [encode_event(archived)])
    except Conflict:
        await finish_archiving(log)
        raise _overtaken() from None
    (log.folder / archived.file).with_suffix(_UNLISTED).unlink()
    return end


def _overtaken() -> BacktrailError:
    return BacktrailError(
        "Another machine archived or forgot runs meanwhile. Nothing is lost: run this again."
    )


def _delete_unlisted(log: ArchivedLog, identity: str) -> None:
    """Delete unlisted files that are marked so. Any other may be a last copy, if NATS lost data."""
    listed = {log.folder / archived.file for archived in log.catalog.archives}
    for mark in (log.folder / identity).glob(f"*{_UNLISTED}"):
        if (path := mark.with_suffix(".sqlite")) not in listed:
            path.unlink(missing_ok=True)
        mark.unlink()


def _blobs_in(log: ArchivedLog, file: CommitFile, blobs: list[str]) -> set[str]:
    """Return the blobs that belong to the file's commits."""
    owners = set(map(owner_of, blobs))
    subjects = ((journal, log.names.locate_address(journal)[1]) for journal in file.journals())
    names = (
        blob_name(subject, decode_header(data).id)
        for journal, subject in subjects
        if subject in owners
        for _, data in chain(*file.of_journals([journal]))
    )
    return set(names).intersection(blobs)
