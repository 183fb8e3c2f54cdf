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
from backtrail.engine.importers.records import open_text, read_records
from backtrail.engine.importers.scanner import DAMAGE, Broken
from backtrail.engine.importers.summary import ImportSummary
from backtrail.errors import InvalidInput
from backtrail.events import Json

_OUTCOME_KEYS = (
    *("success", "task_success", "passed", "pass", "resolved", "correct", "is_correct"),
    *("outcome", "reward", "score", "grade"),
)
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
    path: Path, success: str | None, id_field: str | None, summary: ImportSummary
) -> Iterator[Grade]:
    """Yield the grades in a JSON or CSV file, and raise if no row has one."""
    names = (*([success] if success else _OUTCOME_KEYS), _BARE)
    graded = False
    example: Fields = {}
    for line, row in _rows(path, summary):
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
            reason = label(row, "reason", "comment", "explanation")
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


def _rows(path: Path, summary: ImportSummary) -> Iterator[tuple[int, Fields]]:
    if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        yield from _table_rows(path)
        return
    for record in read_records(path, _has_id):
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


def _table_rows(path: Path) -> Iterator[tuple[int, Fields]]:
    try:
        with open_text(path) as text:
            lines = io.StringIO("".join(text), newline="").readlines() or [""]
        # A title may stand above the header, which is the first line to name a run's id.
        titled = (number for number, line in enumerate(lines[:20]) if _names_an_id(line))
        skipped = next(titled, 0)
        rows = csv.reader(lines[skipped:], delimiter=_delimiter(lines[skipped]))
        names = [name.strip() for name in next(rows, [])]
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                named = dict(zip(names, cells, strict=False))
                yield skipped + rows.line_num, {_as_key(n): c for n, c in named.items()} | named
    except (csv.Error, *DAMAGE) as error:
        raise InvalidInput(f"Cannot read {path}: {error}. Nothing was imported.") from None


def _delimiter(header: str) -> str:
    return max(",;\t|", key=header.count)


def _names_an_id(line: str) -> bool:
    return any(_as_key(name) in _ID_KEYS for name in line.replace('"', "").split(_delimiter(line)))


def _as_key(heading: str) -> str:
    return "_".join(heading.lower().split())
