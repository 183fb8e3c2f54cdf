"""The rows of a CSV or Parquet file, read by DuckDB."""

import glob
import io
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from backtrail.engine.importers.dates import TableDates
from backtrail.engine.importers.fields import Fields, as_object, brief, parsed
from backtrail.engine.importers.headers import SEARCHED_LINES, Header, Headings, row_starts
from backtrail.engine.importers.records import open_text
from backtrail.engine.importers.scanner import DAMAGE, MAX_RECORD_SIZE, NOT_DECODED, Broken, Record
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SUFFIXES = (".csv", ".tsv", ".parquet")

_ROWS_AT_ONCE = 64
_PART = 4 * 2**20
_PARQUET = "SELECT to_json(one_row) FROM read_parquet(?, hive_partitioning = false) one_row"
_CSV = """FROM read_csv(?, delim = ?, columns = ?, max_line_size = {0}, buffer_size = {0},
    auto_detect = false, header = false, quote = '"', escape = '"', new_line = '\\n',
    null_padding = true, parallel = false)"""


def read_rows(
    path: Path, headings: Headings, encoding: str | None, date_order: str | None
) -> Iterator[Record | Broken]:
    """Yield each row as a record without its empty cells. Its `line` is a spreadsheet's row."""

    def all_rows() -> Iterator[tuple[int, Fields]]:
        if not path.is_file():
            raise InvalidInput("a pipe's dates cannot be compared first. Add --date-order")
        rows = _rows(path, headings, encoding)
        return (row for row in rows if not isinstance(row, Broken))

    dates = TableDates(date_order, all_rows)
    for row in _rows(path, headings, encoding):
        if isinstance(row, Broken):
            yield row
            continue
        number, cells = row
        try:
            yield Record(dates.rewritten(cells), number)
        except InvalidInput as error:
            yield Broken(str(error), number)


def _rows(
    path: Path, headings: Headings, encoding: str | None
) -> Iterator[tuple[int, Fields] | Broken]:
    import duckdb

    from backtrail.projections.analytics.database import start

    number = 0
    try:
        with closing(start("4GB")) as db:
            db.execute("SET threads = 1; SET enable_external_file_cache = false")
            is_parquet = path.suffix.lower() == ".parquet"
            rows = (
                _parquet_rows(db, path) if is_parquet else _csv_rows(db, path, headings, encoding)
            )
            for number, row in enumerate(rows, 1):
                if row:
                    yield number, row
    except UnicodeError:
        yield Broken(NOT_DECODED, number + 1)
    except (duckdb.Error, InvalidInput, *DAMAGE) as error:
        yield Broken(f"the table was read no further: {_cause(error)}", number + 1)


def _cause(error: Exception) -> str:
    """Return DuckDB's message without its advice, which names options of its own."""
    first, *rest = str(error).partition("Possible ")[0].strip().splitlines() or [""]
    if not (rest and "CSV Error" in first):
        return first
    row = brief(rest[0].removeprefix("Original Line: "))
    return f"{rest[-1][:200].rstrip('.')}, in the row {row}. Correct it, or export as JSON"


def _fetch(db: "DuckDBPyConnection", query: str, path: Path, *more: object) -> Iterator[Any]:
    db.execute(query, [glob.escape(str(path.resolve())), *more])
    return chain.from_iterable(iter(lambda: db.fetchmany(_ROWS_AT_ONCE), []))


def _parquet_rows(db: "DuckDBPyConnection", path: Path) -> Iterator[Fields]:
    for (row,) in _fetch(db, _PARQUET, path):
        cells = as_object(parsed(row)) or {"row": row}  # one that nests too deep stays text
        yield {name: cell for name, cell in cells.items() if cell is not None and cell != ""}


def _csv_rows(
    db: "DuckDBPyConnection", path: Path, headings: Headings, encoding: str | None
) -> Iterator[Fields]:
    """Yield every row that a spreadsheet shows. Those down to the header are empty.

    DuckDB holds thousands of rows at once, and a trace's are large, so it is given parts.
    """
    header: Header | None = None
    with open_text(path, encoding) as text, TemporaryDirectory() as folder:
        for part in _parts(map(io.IncrementalNewlineDecoder(None, True).decode, text)):
            if header is None:
                header = headings.header_in(part.split("\n", SEARCHED_LINES))
                part = "".join(part.split("\n", header.line)[header.line :])
                yield from ({} for _ in range(header.row))
            # DuckDB skips empty lines, unless the table has only one column.
            starts = row_starts(part.removesuffix("\n").split("\n"))
            skipped = (not line and len(header.names) > 1 for line in starts)
            if not part.strip():
                yield from ({} for _ in starts)
                continue
            (file := Path(folder, "part.csv")).write_bytes(data := part.encode())
            columns = {f"c{number}": "VARCHAR" for number in range(len(header.names))}
            for row in _fetch(db, _CSV.format(len(data) + 2**16), file, header.separator, columns):
                while next(skipped, False):
                    yield {}
                if header.is_padded:
                    row = [cell and cell.removeprefix(" ") for cell in row]
                cells = {name: cell for name, cell in zip(header.names, row, strict=True) if cell}
                yield {} if all(map(str.isspace, cells.values())) else cells
            yield from ({} for _ in skipped)


def _parts(text: Iterator[str]) -> Iterator[str]:
    """Yield the text in parts that end where a row does: at a line end outside quotes."""
    held: list[str] = []
    size = quotes = 0
    for piece in text:
        lines = io.StringIO(piece, newline="\n") if size + len(piece) > _PART else [piece]
        for line in lines:
            held.append(line)
            size, quotes = size + len(line), quotes + line.count('"')
            if size > _PART and quotes % 2 == 0 and line.endswith("\n"):
                yield "".join(held)
                held, size = [], 0
        if size > MAX_RECORD_SIZE + _PART:
            raise InvalidInput(f"a row is over the limit of {MAX_RECORD_SIZE >> 20} MiB")
    yield "".join(held)
