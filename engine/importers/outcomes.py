"""A file of grades, to join to runs by id."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from backtrail.engine.importers.chats import RUN_ID_KEYS
from backtrail.engine.importers.fields import (
    Fields,
    brief,
    label,
    objects_in,
    outcome,
    values_at,
)
from backtrail.engine.importers.headers import Headings
from backtrail.engine.importers.records import open_text, read_records
from backtrail.engine.importers.scanner import DAMAGE, Broken
from backtrail.engine.importers.summary import ImportSummary
from backtrail.errors import InvalidInput
from backtrail.events import Json

_OUTCOME_KEYS = (
    *("success", "task_success", "passed", "pass", "resolved", "correct", "is_correct"),
    *("outcome", "reward", "score", "grade"),
)
_REASON_KEYS = "reason", "comment", "explanation"
_BARE = "the outcome"
_ID_KEYS = (*RUN_ID_KEYS[1:], "run", "id")  # a grade's `id` may be its own


class Grade(NamedTuple):
    """The outcome that a row of the outcomes file gives to a run."""

    run_id: str
    passed: bool | None
    reason: str
    prompt: str
    """For a run that lacks its first message, as a Claude Code stream does."""


def read_grades(
    path: Path,
    success: str | None,
    id_field: str | None,
    encoding: str | None,
    summary: ImportSummary,
) -> Iterator[Grade]:
    """Yield the grades in a JSON or CSV file, and raise if no row has one."""
    names = (*([success] if success else _OUTCOME_KEYS), _BARE)
    graded = False
    example: Fields = {}
    headings = Headings(
        [*_ID_KEYS, *_OUTCOME_KEYS, *_REASON_KEYS, "prompt", *filter(None, (success, id_field))]
    )
    for line, row in _rows(path, headings, encoding, summary):
        example = example or row
        stated = next(((name, value) for name in names for value in values_at(row, name)), None)
        if stated is None:
            summary.note("rows of the outcomes file state no outcome")
            continue
        graded = True
        with summary.refusing(f"{path}:{line}"):
            named = {"id": next(values_at(row, id_field), None)} if id_field else {}
            if not (run_id := label(named, "id") or label(row, *_ID_KEYS)):
                raise InvalidInput(f"expected a run's id, found the keys {brief(list(row))}")
            reason = label(row, *_REASON_KEYS)
            yield Grade(run_id, outcome(*stated), reason, label(row, "prompt"))
    if not graded:
        wanted = f"the field {success!r}" if success else "an outcome; name it with --success"
        found = summary.problems[0] if summary.problems else f"Its fields: {brief(list(example))}"
        raise InvalidInput(f"No row of {path} has {wanted}. {found}. Nothing was imported.")


def outcome_paths(record: Fields) -> Iterator[str]:
    """Yield the fields that may hold a run's outcome, at its top or one level down."""
    inner = ((f"{key}.", value) for key, value in record.items() if isinstance(value, dict))
    for prefix, fields in (("", record), *inner):
        named = filter(fields.__contains__, _OUTCOME_KEYS)
        yield from (prefix + key for key in named if not isinstance(fields[key], dict | list))


def _rows(
    path: Path, headings: Headings, encoding: str | None, summary: ImportSummary
) -> Iterator[tuple[int, Fields]]:
    if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        yield from _table_rows(path, headings, encoding)
        return
    for record in read_records(path, _has_id, encoding):
        if isinstance(record, Broken):
            summary.refuse(f"{path}:{record.line}", record.reason)
        elif isinstance(record.value, dict):
            yield from ((record.line, row) for row in _unwrapped(record.value))
        else:
            summary.refuse(f"{path}:{record.line}", f"expected an object: {brief(record.value)}")


def _has_id(value: Json) -> bool:
    return isinstance(value, dict) and bool(label(value, *_ID_KEYS))


def _unwrapped(record: Fields) -> list[Fields]:
    """A row, `{"results": [rows]}`, `{"r1": {...}}` or `{"r1": true}`."""
    if _has_id(record) or any(key in record for key in _OUTCOME_KEYS):
        return [record]
    if listed := [row for value in record.values() for row in objects_in(value)]:
        return listed
    return [
        {"run_id": key} | (value if isinstance(value, dict) else {_BARE: value})
        for key, value in record.items()
    ]


def _table_rows(
    path: Path, headings: Headings, encoding: str | None
) -> Iterator[tuple[int, Fields]]:
    try:
        with open_text(path, encoding) as text:
            lines = io.StringIO("".join(text), newline="").readlines()
        header = headings.header_in(lines)
        rows = csv.reader(lines[header.line :], delimiter=header.separator, skipinitialspace=True)
        for number, row in enumerate(rows, header.row + 1):
            if any(cells := [cell.strip() for cell in row]):
                yield number, dict(zip(header.names, cells, strict=False))
    except (csv.Error, *DAMAGE) as error:
        raise InvalidInput(f"Cannot read {path}: {error}. Nothing was imported.") from None
