"""Tells the formats apart, record by record, and gathers the records of each run."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from backtrail.engine.importers.chats import (
    RUN_ID_KEYS,
    find_messages,
    is_exchange,
    keyed_by_id,
    read_chat,
)
from backtrail.engine.importers.exchanges import Exchanges
from backtrail.engine.importers.exports import Exported, is_commit, read_commits
from backtrail.engine.importers.fields import Fields, brief, label
from backtrail.engine.importers.messages import is_message
from backtrail.engine.importers.records import STANDARD_INPUT, SUFFIXES, has_json_name, read_records
from backtrail.engine.importers.scanner import MAX_RECORD_SIZE, Broken, Record
from backtrail.engine.importers.spans import Span, describes_spans, find_spans, read_span
from backtrail.engine.importers.spool import DiskGroups, Spool
from backtrail.engine.importers.streams import (
    conversation_id,
    event_id,
    is_stream_event,
    read_stream,
    without_echo,
)
from backtrail.engine.importers.summary import ImportSummary
from backtrail.engine.importers.traces import read_trace
from backtrail.engine.importers.transcript import Transcript
from backtrail.errors import InvalidInput
from backtrail.events import Json

T = TypeVar("T")
Progress = Callable[[float, float], None]
Found = tuple[str, Transcript | Exported]
"""A run, and the file and line where it starts."""

_WRAPPER_DEPTH = 3


def list_files(paths: Iterable[str | Path]) -> list[Path]:
    """Return the named files, and the JSON files in the named folders."""
    files = []
    for path in map(Path, paths):
        if path.is_dir():
            named = filter(has_json_name, path.rglob("*"))
            if not (inside := sorted(filter(Path.is_file, named))):
                raise InvalidInput(f"The folder {path} holds no {', '.join(SUFFIXES)} file.")
            files += inside
        elif path == STANDARD_INPUT or path.exists():
            files.append(path)
        else:
            raise InvalidInput(f"There is no file {path}. Nothing was imported.")
    return files


class Sources:
    """Reads files in any supported format, and yields their runs."""

    def __init__(self, spool: Spool, summary: ImportSummary, progress: Progress) -> None:
        self._summary, self._progress = summary, progress
        self._exchanges = Exchanges(spool, summary)
        self._streams = DiskGroups[Fields](spool)
        self._traces = DiskGroups[Span](spool)
        self._journals = DiskGroups[Fields](spool)

    def read(self, files: Sequence[Path]) -> Iterator[Found]:
        """Whole runs as they are read, then those that were spread over lines or files."""
        sizes = [file.stat().st_size if file.is_file() else 0 for file in files]
        done, total = 0, sum(sizes)
        for file, size in zip(files, sizes, strict=True):
            yield from self._read_file(file, done, total)
            done += size
        yield from self._exchanges.conversations()
        yield from self._gathered(self._streams, read_stream)
        yield from self._gathered(self._traces, read_trace)
        yield from self._gathered(self._journals, read_commits, limit=math.inf)

    def _read_file(self, file: Path, done: int, total: int) -> Iterator[Found]:
        name = str(file)
        record: Record | Broken | None = None
        for record in read_records(file, _is_record, lambda at: self._progress(done + at, total)):
            place = f"{name}:{record.line}"
            if isinstance(record, Broken):
                self._summary.refuse(place, record.reason)
            else:
                place += f" (item {record.item})" if record.item else ""
                yield from self._dispatch(record.value, place, f"{name}[{record.array}]")
        if record is None:
            self._summary.refuse(name, "the file holds no records")

    def _dispatch(self, value: Json, place: str, batch: str, depth: int = 0) -> Iterator[Found]:
        """`batch` names the list or file whose loose messages are one conversation."""
        with self._summary.refusing(place):
            if isinstance(value, list):
                value = {"messages": value} if any(map(is_message, value)) else {"": value}
            if not isinstance(value, dict):
                raise InvalidInput(f"expected a JSON object, found {brief(value)}")
            if is_commit(value):
                self._journals.add(f"{value['space']} {value['name']}", place, value)
            elif (spans := find_spans(value)) is not None:
                for raw, resource in spans:
                    with self._summary.refusing(place):
                        span = read_span(raw, resource)
                        self._traces.add(span.trace_id, place, span, f"{span.id} {span.end}")
            elif is_stream_event(value):
                group = conversation_id(value) or batch
                self._streams.add(group, place, without_echo(value), event_id(value))
            elif runs := keyed_by_id(value):
                for run_id, run in runs.items():
                    yield from self._dispatch(
                        {"id": run_id} | run, f"{place} {run_id}", batch, depth
                    )
            elif found := find_messages(value):
                transcript = read_chat(value, *found)
                if is_exchange(value):
                    self._exchanges.add(place, transcript)
                else:
                    yield place, transcript
            elif depth < _WRAPPER_DEPTH and (inner := list(_wrapped(value))):
                if label(value, *RUN_ID_KEYS):
                    self._summary.note("records list several conversations, and each is a run")
                for path, item in inner:
                    yield from self._dispatch(
                        item, f"{place} {path}", f"{batch} {place}", depth + 1
                    )
            else:
                raise InvalidInput(_unrecognised(value))

    def _gathered(
        self,
        spooled: DiskGroups[T],
        read: Callable[[list[T]], Transcript | Exported],
        limit: float = MAX_RECORD_SIZE,
    ) -> Iterator[Found]:
        total = len(spooled)
        for done, (place, items) in enumerate(spooled.groups(limit)):
            self._progress(done, total)
            with self._summary.refusing(place):
                if items is None:
                    raise InvalidInput(f"the run is over the limit of {MAX_RECORD_SIZE >> 20} MiB")
                run = read(items)
                if isinstance(run, Transcript) and not (run.id or run.turns):
                    self._summary.note("files or lists hold events that belong to no conversation")
                else:
                    yield place, run


def _is_record(value: Json) -> bool:
    if isinstance(value, list):
        return any(map(is_message, value))
    if not isinstance(value, dict) or is_message(value):
        return False
    return is_commit(value) or describes_spans(value) or bool(find_messages(value))


def _wrapped(wrapper: Fields, path: str = "", depth: int = 0) -> Iterator[tuple[str, Json]]:
    """The records inside an object such as `{"runs": [...]}`."""
    for key, value in wrapper.items():
        if isinstance(value, list) and any(map(_is_record, value)):
            yield from ((f"{path}{key}[{index}]", item) for index, item in enumerate(value))
        elif isinstance(value, dict) and depth < _WRAPPER_DEPTH:
            yield from _wrapped(value, f"{path}{key}.", depth + 1)


def _unrecognised(record: Fields) -> str:
    expected = 'expected a list of messages such as {"role": "user", "content": "Hi"}'
    if "messages" in record:
        return f"messages is {brief(record['messages'])}; {expected}"
    return f"{expected} under some key, or spans; found the keys {brief(list(record))}"
