"""In-memory DuckDB connections. No database file exists, so no process locks another out."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias

import duckdb
from pydantic_core import to_json

Database: TypeAlias = duckdb.DuckDBPyConnection
Row: TypeAlias = dict[str, Any]


def connect(spill: Path | None, memory: str) -> Database:
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": memory,
            "temp_directory": str(spill or ""),
        }
    )
    db.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")
    return db


@cache
def script(name: str) -> str:
    return (files(__package__) / "sql" / f"{name}.sql").read_text("utf-8")


def rows(db: Database, query: str, **parameters: object) -> list[Row]:
    result = db.execute(query, parameters)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def load(db: Database, table: str, columns: Mapping[str, str], values: Iterable[Any]) -> None:
    """Make a table of tuples. One JSON text goes in far faster than a parameter for each value."""
    picks = (f"row[{i}]::{cast} AS {name}" for i, (name, cast) in enumerate(columns.items(), 1))
    db.execute(
        f"CREATE OR REPLACE TABLE {table} AS SELECT {', '.join(picks)} "
        """FROM (SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS row)""",
        [to_json([tuple(row) for row in values]).decode()],
    )


def quoted(text: str | Path) -> str:
    return "'{}'".format(str(text).replace("'", "''"))


def parquet(paths: Iterable[Path]) -> str:
    return f"read_parquet([{', '.join(map(quoted, paths))}], hive_partitioning = false)"
