"""The rows of a CSV or Parquet file, read by DuckDB."""

import glob
import io
import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from backtrail.engine.importers.records import open_text
from backtrail.engine.importers.scanner import DAMAGE, MAX_RECORD_SIZE, Broken, Record
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SUFFIXES = (".csv", ".tsv", ".parquet")

_ROWS_AT_ONCE = 64
_PART = 8 * 2**20
_PARQUET = "read_parquet(?, hive_partitioning = false)"
_CSV = """read_csv(?, header = true, all_varchar = true, quote = '"', escape = '"', comment = '',
    max_line_size = {0}, buffer_size = {0}, parallel = false, sample_size = 100)"""


def read_rows(path: Path) -> Iterator[Record | Broken]:
    """Yield each row as a record without its empty cells. Its `line` is the row's number."""
    import duckdb

    from backtrail.projections.analytics.database import start

    number = 0
    try:
        with closing(start("4GB")) as db:
            db.execute("SET threads = 1; SET enable_external_file_cache = false")
            is_parquet = path.suffix.lower() == ".parquet"
            rows = _rows(db, _PARQUET, path) if is_parquet else _csv_rows(db, path)
            for number, row in enumerate(rows, 1):
                cells = json.loads(row).items()
                if filled := {name.strip(): cell for name, cell in cells if cell not in (None, "")}:
                    yield Record(filled, number)
    except UnicodeError:
        yield Broken("it holds bytes that are not UTF-8; save the file as UTF-8", number + 1)
    except (duckdb.Error, InvalidInput, *DAMAGE) as error:
        cause = str(error).partition("\n")[0]
        yield Broken(f"the table was read no further: {cause}", number + 1)


def _rows(db: "DuckDBPyConnection", source: str, path: Path) -> Iterator[str]:
    db.execute(f"SELECT to_json(one_row) FROM {source} one_row", [glob.escape(str(path.resolve()))])
    while rows := db.fetchmany(_ROWS_AT_ONCE):
        yield from (row for (row,) in rows)


def _csv_rows(db: "DuckDBPyConnection", path: Path) -> Iterator[str]:
    """DuckDB holds thousands of rows at once, and a trace's are large, so it is given parts."""
    header = ""
    with open_text(path) as text, TemporaryDirectory() as folder:
        for part in _parts(map(io.IncrementalNewlineDecoder(None, True).decode, text)):
            (file := Path(folder, "part.csv")).write_bytes(data := (header + part).encode())
            yield from _rows(db, _CSV.format(len(data) + 2**16), file)
            header = header or part.lstrip().partition("\n")[0] + "\n"


def _parts(text: Iterator[str]) -> Iterator[str]:
    """Yield the text in parts that end where a row does: at a line end outside quotes."""
    held: list[str] = []
    size = quotes = 0
    for piece in text:
        for line in io.StringIO(piece, newline="\n"):
            held.append(line)
            size, quotes = size + len(line), quotes + line.count('"')
            if size > _PART and quotes % 2 == 0 and line.endswith("\n"):
                yield "".join(held)
                held, size = [], 0
        if size > MAX_RECORD_SIZE + _PART:
            raise InvalidInput(f"a row is over the limit of {MAX_RECORD_SIZE >> 20} MiB")
    yield "".join(held)
