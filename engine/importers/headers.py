"""The header of a CSV file as people save it: below a title, in any case, with any separator."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

SEARCHED_LINES = 20
_SEPARATORS = ",;\t|"
_LONGEST_HEADER = 2**17
_ATTRIBUTES = "attributes."
_HINT = re.compile(r"\ufeff?sep=.\s*")


class Header(NamedTuple):
    """The names of a table's columns, and how its rows are written."""

    line: int
    """From 1."""
    names: list[str]
    separator: str
    is_padded: bool
    """A space follows each separator."""
    row: int = 0
    """Its number in a spreadsheet, where a cell may span lines and a `sep=` line is hidden."""


class Headings:
    """Gives a column the name that the readers know: `Trace ID` and `TRACEID` are `trace_id`."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = {_bare(name): name for name in known}

    def header_in(self, lines: Sequence[str]) -> Header:
        """Return the first row that has the most known names, since a title may have one too."""
        # A line with JSON is a row of data, and so are all below it.
        above_data = takewhile(lambda line: "{" not in line, lines[1:SEARCHED_LINES])
        found = [
            _as_header(number, line)
            for number, line in enumerate([*lines[:1], *above_data], 1)
            if line.strip()
        ]
        header = max(found, key=self._count_known, default=Header(0, [], ",", False))
        # Where two headings would get one name, neither is changed.
        meant = {heading: self._name(heading) for heading in header.names}
        uses = Counter(meant.values())
        names = [meant[each] if uses[meant[each]] == 1 else each for each in header.names]
        names = [name or f"column{n}" for n, name in enumerate(names)]
        shown = [line for line in row_starts(lines[: header.line]) if not _HINT.fullmatch(line)]
        return header._replace(names=names, row=len(shown))

    def _count_known(self, header: Header) -> int:
        return len(self._known.keys() & map(_bare, header.names))

    def _name(self, heading: str) -> str:
        if heading.lower().startswith(_ATTRIBUTES) and not heading.startswith(_ATTRIBUTES):
            heading = heading.lower().replace(" ", "_")
        return self._known.get(_bare(heading), heading)


def row_starts(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines that start a row, and not those that go on with a quoted cell."""
    quotes = 0
    for line in lines:
        if quotes % 2 == 0:
            yield line
        quotes += line.count('"')


def _as_header(number: int, line: str) -> Header:
    separator = max(_SEPARATORS, key=lambda each: len(_cells(line, each)))
    names = _cells(line, separator)
    return Header(number, names, separator, line.count(f"{separator} ") >= len(names) - 1 > 0)


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        text = line[:_LONGEST_HEADER].lstrip("\ufeff")
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]
    return []


def _bare(name: str) -> str:
    return re.sub(r"[\s_]+", "", name).lower()
