"""Hands each record to its format's reader, and gathers the runs that are spread over records."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from backtrail.engine.importers import eval_archives, records, tables
from backtrail.engine.importers.chats import RUN_ID_KEYS, keyed_by_id
from backtrail.engine.importers.exchanges import Exchanges
from backtrail.engine.importers.exports import Exported, is_commit, read_commits
from backtrail.engine.importers.fields import Fields, brief, label
from backtrail.engine.importers.formats import transcripts
from backtrail.engine.importers.formats.format import Format, NoRun, Origin, Piece
from backtrail.engine.importers.formats.known import COLUMNS, FORMATS, NAMES, format_of
from backtrail.engine.importers.headers import Headings
from backtrail.engine.importers.messages import is_message
from backtrail.engine.importers.scanner import MAX_RECORD_SIZE, Broken, Record
from backtrail.engine.importers.spans import describes_spans
from backtrail.engine.importers.spool import DiskGroups, Spool
from backtrail.engine.importers.summary import ImportSummary
from backtrail.engine.importers.transcript import Transcript
from backtrail.errors import InvalidInput
from backtrail.events import Json

Progress = Callable[[float, float], None]
Found = tuple[str, Transcript | Exported]
"""A run, and the file and line where it starts."""

_SUFFIXES = (*records.SUFFIXES, *tables.SUFFIXES, eval_archives.SUFFIX, ".traj")
_REFUSALS = InvalidInput, RecursionError, NoRun
_WRAPPER_DEPTH = 3
_UNKNOWN_LISTED = 3
_MESSAGE = '{"role": "user", "content": "Hi"}'


def list_files(paths: Iterable[str | Path]) -> list[Path]:
    """Return the named files, and those in the named folders whose names end as ours do."""
    files = []
    for path in map(Path, paths):
        if path.is_dir():
            named = (file for file in path.rglob("*") if _plain_name(file).endswith(_SUFFIXES))
            if not (inside := sorted(filter(Path.is_file, named))):
                raise InvalidInput(f"The folder {path} holds no {', '.join(_SUFFIXES)} file.")
            files += inside
        elif path == records.STANDARD_INPUT or path.exists():
            files.append(path)
        else:
            raise InvalidInput(f"There is no file {path}. Nothing was imported.")
    return files


class Sources:
    """Reads files in any supported format, and yields their runs."""

    def __init__(
        self,
        spool: Spool,
        summary: ImportSummary,
        progress: Progress,
        encoding: str | None,
        date_order: str | None,
        named_fields: Collection[str],
    ) -> None:
        self._date_order = date_order
        self._encoding, self._headings = encoding, Headings([*COLUMNS, *named_fields])
        self._summary, self._progress = summary, progress
        self._exchanges = Exchanges(spool, summary, keeps_bodies=bool(named_fields))
        self._pieces = {each: DiskGroups[Any](spool) for each in FORMATS if each.join}
        self._journals = DiskGroups[Fields](spool)
        self._unknown = Counter[str]()
        """For each file, how many records no format claimed."""
        self._empty: tuple[str, str] | None = None

    def read(self, files: Sequence[Path]) -> Iterator[Found]:
        """Yield whole runs as they are read, then those that were spread over records or files."""
        is_any = False
        for found in self._all_runs(files):
            is_any = True
            yield found
        if self._empty and not is_any and not self._summary.refused:
            self._summary.refuse(*self._empty)

    def _all_runs(self, files: Sequence[Path]) -> Iterator[Found]:
        sizes = [file.stat().st_size if file.is_file() else 0 for file in files]
        done, total = 0, sum(sizes)
        for file, size in zip(files, sizes, strict=True):
            yield from self._read_file(file, done, total)
            done += size
        yield from self._exchanges.conversations()
        for each, pieces in self._pieces.items():
            yield from self._joined(each, pieces)
        for place, _, commits in self._journals.groups(math.inf):
            with self._summary.refusing(place):
                yield place, read_commits(commits or [])

    def _read_file(self, file: Path, done: int, total: int) -> Iterator[Found]:
        name, origin = str(file), Origin(file, str(file))
        record: Record | Broken | None = None
        for record in self._records_of(file, lambda at: self._progress(done + at, total)):
            place = f"{name}:{record.line}"
            if isinstance(record, Broken):
                self._summary.refuse(place, record.reason)
            else:
                place += f" (item {record.item})" if record.item else ""
                origin.batch, origin.wrapper = f"{name}[{record.array}]", record.wrapper or {}
                yield from self._dispatch(record.value, place, origin)
        if record is None:
            self._summary.refuse(name, "the file holds no records")

    def _records_of(self, file: Path, progress: Callable[[int], None]) -> Iterator[Record | Broken]:
        if _plain_name(file).endswith(tables.SUFFIXES):
            return tables.read_rows(file, self._headings, self._encoding, self._date_order)
        if _plain_name(file).endswith(eval_archives.SUFFIX):
            return eval_archives.read_samples(file)
        return records.read_records(file, _may_be_run, self._encoding, progress, _lists_runs)

    def _dispatch(self, value: Json, place: str, origin: Origin, depth: int = 0) -> Iterator[Found]:
        try:
            if isinstance(value, list):
                value = {"messages": value} if _lists_messages(value) else {"": value}
            if not isinstance(value, dict):
                raise InvalidInput(f"expected a JSON object, found {brief(value)}")
            if is_commit(value):
                self._journals.add(f"{value['space']} {value['name']}", place, "", value)
            elif runs := keyed_by_id(value):
                for run_id, run in runs.items():
                    yield from self._dispatch({"id": run_id} | run, f"{place} {run_id}", origin)
            elif known := format_of(value, origin):
                yield from self._read_record(known, value, place, origin)
            elif depth < _WRAPPER_DEPTH and (inner := list(_wrapped(value, _is_named(value)))):
                within = replace(origin, batch=f"{origin.batch} {place}", wrapper=value)
                for path, item in inner:
                    yield from self._dispatch(item, f"{place} {path}", within, depth + 1)
            else:
                self._refuse_unknown(value, place, origin.file)
        except _REFUSALS as error:
            self._report(place, error)

    def _read_record(
        self, known: Format, record: Fields, place: str, origin: Origin
    ) -> Iterator[Found]:
        for read in known.read(record, origin):
            if isinstance(read, Piece):
                self._pieces[known].add(read.run, place, origin.file, read.value, read.key)
                continue
            read.format = known.name
            if read.is_exchange:
                self._exchanges.add(place, read)
            else:
                yield place, read

    def _refuse_unknown(self, record: Fields, place: str, file: str) -> None:
        self._unknown[file] += 1
        if self._unknown[file] > _UNKNOWN_LISTED:
            self._summary.refused += 1
        elif "messages" in record:
            expected = f"a list of messages such as {_MESSAGE}"
            raise InvalidInput(f"messages is {brief(record['messages'])}; expected {expected}")
        else:
            is_table = _plain_name(Path(file)).endswith(tables.SUFFIXES)
            has, holder = ("cells under", "column") if is_table else ("the keys", "field")
            found = f"the format is unknown: found {has} {brief(list(record))}, but no `messages`"
            advice = (
                f". A conversation needs a `messages` {holder} that holds JSON such as "
                f"[{_MESSAGE}]. Backtrail reads {NAMES}, and its own exports"
            )
            raise InvalidInput(found + advice * (self._unknown[file] == 1))

    def _joined(self, known: Format, pieces: DiskGroups[Any]) -> Iterator[Found]:
        assert known.join
        total = len(pieces)
        for done, (place, file, items) in enumerate(pieces.groups(MAX_RECORD_SIZE)):
            self._progress(done, total)
            try:
                if known.is_generic and self._unknown[file]:
                    self._summary.note("runs were left out, as their file has unknown records")
                    continue
                if items is None:
                    raise InvalidInput(f"the run is over the limit of {MAX_RECORD_SIZE >> 20} MiB")
                run = known.join(items)
                run.format = run.format or known.name
                if known.is_line and run.is_empty():
                    raise NoRun("files or lists hold events that belong to no conversation")
                yield place, run
            except _REFUSALS as error:
                self._report(place, error)

    def _report(self, place: str, error: Exception) -> None:
        if isinstance(error, NoRun):
            self._summary.note(str(error))
            self._empty = self._empty or (place, f"{error}. Backtrail reads {NAMES}")
        else:
            with self._summary.refusing(place):
                raise error


def _plain_name(file: Path) -> str:
    return file.name.lower().removesuffix(".gz")


def _lists_messages(value: list[Json]) -> bool:
    return any(map(is_message, value)) or any(isinstance(v, dict) and "parts" in v for v in value)


def _is_named(wrapper: Fields) -> bool:
    return bool(label(wrapper, *RUN_ID_KEYS))


def _may_be_run(value: Json, in_named: bool = False) -> bool:
    """Tell whether a value, which may be only the start of one, is a record and no wrapper."""
    return _is_record(value, in_named) or (isinstance(value, dict) and describes_spans(value))


def _lists_runs(wrapper: Fields, key: str, item: Json) -> bool:
    """Judge as `_wrapped` does, from only the start of an object that is too large to hold."""
    return not _is_step(key, item) and _may_be_run(item, _is_named(wrapper))


def _is_record(value: Json, in_named: bool = False) -> bool:
    """An object with an id may be one run of an unknown format, whose steps quote their prompts."""
    if isinstance(value, list):
        return _lists_messages(value)
    if not isinstance(value, dict) or is_message(value):
        return False
    known = format_of(value, Origin())
    if known is transcripts.FORMAT and in_named:
        return transcripts.is_named_a_conversation(value)
    return is_commit(value) or bool(known and not known.is_line)


def _is_step(key: str, item: Json) -> bool:
    """Tell whether a list's item is a step of one run, which only quotes its prompt."""
    is_listed = key in transcripts.STEP_LISTS and isinstance(item, dict)
    return is_listed and format_of(item, Origin()) is transcripts.FORMAT


def _wrapped(wrapper: Fields, is_named: bool, path: str = "") -> Iterator[tuple[str, Json]]:
    """Yield the items of lists such as that in `{"runs": [...]}`, if most are records."""
    for key, value in wrapper.items():
        if isinstance(value, list):
            if any(_is_step(key, item) for item in value[:20]):
                continue
            if sum(1 if _is_record(item, is_named) else -1 for item in value[:20]) >= 0:
                yield from ((f"{path}{key}[{index}]", item) for index, item in enumerate(value))
        elif isinstance(value, dict) and path.count(".") < _WRAPPER_DEPTH:
            yield from _wrapped(value, is_named or _is_named(value), f"{path}{key}.")
