"""The rows of a CSV or Parquet file, read by DuckDB."""

import glob
import io
import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from tempfile import NamedTemporaryFile

from backtrail.engine.importers.records import open_text
from backtrail.engine.importers.scanner import DAMAGE, MAX_RECORD_SIZE, Broken, Record

SUFFIXES = (".csv", ".tsv", ".parquet")

_ROWS_AT_ONCE = 64
_LONGEST_ROW = MAX_RECORD_SIZE // 8
_CSV = f"""read_csv(?, header = true, all_varchar = true, quote = '"', escape = '"', comment = '',
    max_line_size = {_LONGEST_ROW}, buffer_size = {_LONGEST_ROW + 1}, sample_size = 2048)"""
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_file_cache": False,
    "threads": 1,
}


def read_rows(path: Path) -> Iterator[Record | Broken]:
    """Yield each row as a record without its empty cells. Its `line` is the row's number."""
    try:
        if path.suffix.lower() == ".parquet":
            yield from _rows("read_parquet(?, hive_partitioning = false)", path)
            return
        with open_text(path) as text, NamedTemporaryFile("w", encoding="utf-8", newline="") as copy:
            copy.writelines(map(io.IncrementalNewlineDecoder(None, True).decode, text))
            copy.flush()
            yield from _rows(_CSV, Path(copy.name))
    except UnicodeError:
        yield Broken("it holds bytes that are not UTF-8; save the file as UTF-8", 1)
    except DAMAGE as error:
        yield Broken(f"the file is cut short or damaged ({error})", 1)


def _rows(source: str, path: Path) -> Iterator[Record | Broken]:
    import duckdb

    numbers = count(1)
    with duckdb.connect(config=_SETTINGS) as db:
        try:
            query = f"SELECT to_json(one_row) FROM {source} one_row"
            db.execute(query, [glob.escape(str(path.absolute()))])
            while rows := db.fetchmany(_ROWS_AT_ONCE):
                for (row,), number in zip(rows, numbers, strict=False):
                    cells = json.loads(row).items()
                    if filled := {k.strip(): v for k, v in cells if v is not None and v != ""}:
                        yield Record(filled, number)
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
            yield Broken(f"the table was read no further: {cause}", next(numbers))
