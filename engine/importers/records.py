"""The records in a file, which may be gzipped, or be standard input."""

import codecs
import gzip
import io
import json
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

from backtrail.engine.importers.scanner import CHUNK, DAMAGE, Broken, Record, Scanner, Wraps
from backtrail.events import Json

SUFFIXES = (".jsonl", ".json", ".ndjson")
STANDARD_INPUT = Path("-")


def has_json_name(path: Path) -> bool:
    """Tell whether the name ends as a JSON file's does, with or without .gz."""
    return path.name.lower().removesuffix(".gz").endswith(SUFFIXES)


@contextmanager
def open_text(
    path: Path, encoding: str | None, on_progress: Callable[[int], None] = lambda position: None
) -> Iterator[Iterator[str]]:
    """Yield the file's text in pieces. `on_progress` is told how many bytes have been read."""
    with sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb") as file:
        assert isinstance(file, io.BufferedReader)
        data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        encoding = encoding or json.detect_encoding(data.peek(4)[:4])

        def next_block() -> bytes:
            on_progress(file.tell() if file.seekable() else 0)
            return data.read1(CHUNK)  # `read` would lose what comes just before any damage

        yield codecs.iterdecode(iter(next_block, b""), encoding, "surrogateescape")


def read_records(
    path: Path,
    is_record: Callable[[Json], bool],
    encoding: str | None = None,
    on_progress: Callable[[int], None] = lambda position: None,
    wraps: Wraps | None = None,
) -> Generator[Record | Broken, None, None]:
    """Yield the file's records, and a `Broken` for each part that cannot be read."""
    scanner = None
    try:
        with open_text(path, encoding, on_progress) as text:
            scanner = Scanner(text, is_record, wraps)
            yield from scanner.records()
    except DAMAGE as error:
        reason = f"the file is cut short or damaged, and was read no further ({error})"
        yield Broken(reason, scanner.line() if scanner else 1)
