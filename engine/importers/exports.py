"""Our own log as a file: JSON Lines, one commit a line, in the log's wire format."""

import gzip
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

from backtrail.engine.importers.fields import LAST_MOMENT, Fields, as_object
from backtrail.engine.importers.history import without_stamps
from backtrail.engine.importers.records import SUFFIXES, has_json_name, read_records
from backtrail.engine.importers.scanner import Record
from backtrail.engine.log.protocol import Log
from backtrail.errors import DamagedLog, InvalidInput, RunNotFound
from backtrail.events import START, Claimed, Event, Journal, RunStarted
from backtrail.events.commit import decode_commit, encode_commit, encode_event
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState

STANDARD_OUTPUT = Path("-")


class Exported(NamedTuple):
    """One journal's events, as read from an export."""

    journal: Journal
    events: list[Event]


@dataclass
class ExportSummary:
    """How many runs and events an export wrote."""

    runs: int = 0
    events: int = 0


async def export_log(
    log: Log,
    path: str | Path,
    runs: Sequence[str] = (),
    progress: Callable[[float, float], None] = lambda done, total: None,
) -> ExportSummary:
    """Write the whole log, or only `runs` and what they need. A name ending `.gz` is gzipped."""
    summary = ExportSummary()
    with _written_whole(Path(path)) as file:
        async for line in _commits_of(log, runs) if runs else _all_commits(log, progress):
            commit = decode_commit(line)
            # Its identity and secrets stay in this log. Taking an import back leaves empty commits.
            if commit.events and commit.space not in ("log", "secret"):
                file.write(without_stamps(line) + b"\n")
                summary.runs += commit.space == "run" and commit.offset == 0
                summary.events += len(commit.events)
    return summary


def is_commit(record: Fields) -> bool:
    """Tell whether the record is a line of one of our own exports."""
    return "offset" in record and record.keys() >= {"v", "space", "name"}


def read_commits(records: list[Fields]) -> Exported:
    """Join one journal's commits. They may overlap, as those of two exports of one log do."""
    try:
        commits = [decode_commit(json.dumps(r, allow_nan=False).encode()) for r in records]
    except (DamagedLog, ValueError) as error:
        raise InvalidInput(str(error)) from None
    journal = Journal(commits[0].name, commits[0].space)
    events: list[Event] = []
    for commit in sorted(commits, key=lambda commit: commit.offset):
        known = events[commit.offset : commit.offset + len(commit.events)]
        if not 0 <= commit.offset <= len(events) or not commit.events:
            raise InvalidInput(f"{journal} lacks the line that holds its event {len(events) + 1}")
        if known != list(commit.events[: len(known)]):
            raise InvalidInput(f"{journal} has two histories from its event {commit.offset + 1}")
        events += commit.events[len(known) :]
    if journal.space == "log":
        raise InvalidInput("a log's identity cannot be imported")
    if not all(0 <= event.at < LAST_MOMENT for event in events):
        raise InvalidInput(f"{journal} has an event whose time is not in seconds since 1970")
    if journal.space == "run":
        _check_run(journal, events)
    return Exported(journal, events)


def _check_run(journal: Journal, events: list[Event]) -> None:
    try:
        fold(RunState(journal.name), events)
    except (LookupError, AssertionError):
        raise InvalidInput(f"{journal} has events that do not follow from those before") from None


async def _all_commits(log: Log, progress: Callable[[float, float], None]) -> AsyncIterator[bytes]:
    ends = await log.ends()
    for partition, end in enumerate(ends):
        async for batch in log.scan(partition, 0, end):
            for _, line in batch:
                yield line
            progress(sum(ends[:partition]) + batch[-1][0], sum(ends))


async def _commits_of(log: Log, runs: Sequence[str]) -> AsyncIterator[bytes]:
    asked = dict.fromkeys(Journal(run) for run in runs)
    journals, seen = list(asked), set(asked)
    for journal in journals:
        events = (await log.read(journal)).events
        if events:
            yield encode_commit("", journal, START, [encode_event(event) for event in events])
        elif journal in asked:
            raise RunNotFound(journal.name)
        for needed in _needed_by(events):
            if needed not in seen:
                seen.add(needed)
                journals.append(needed)


def _needed_by(events: list[Event]) -> Iterator[Journal]:
    for event in events:
        if isinstance(event, RunStarted | Claimed) and event.definition:
            yield Journal(event.definition, "definition")
        if isinstance(event, RunStarted) and event.continues is not None:
            yield Journal(event.continues)


@contextmanager
def _written_whole(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Write a file atomically, so that a failed export leaves an earlier one as it was."""
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        return
    _check_target(path)
    try:
        with TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
            draft = Path(folder, path.name)
            draft.touch(0o600)
            with gzip.open(draft, "wb", 3) if path.suffix == ".gz" else draft.open("wb") as file:
                yield file
            draft.replace(path)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None


def _check_target(path: Path) -> None:
    if not has_json_name(path):
        raise InvalidInput(
            f"An export's name ends in {' or '.join(SUFFIXES)}, with or without .gz, and {path} "
            "does not. Use - for standard output, and --run to name a run."
        )
    if path.exists() and not (path.is_file() and _is_export(path)):
        raise InvalidInput(f"{path} exists and is no export, so it is kept. Choose another name.")


def _is_export(path: Path) -> bool:
    with closing(read_records(path, lambda value: True)) as records:
        first = next(records, None)
    return first is None or (isinstance(first, Record) and is_commit(as_object(first.value)))
